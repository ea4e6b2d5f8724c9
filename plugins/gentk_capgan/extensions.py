"""What `fast` and `demo` add to the paper: a trained encoder, an anchor loss, rarity matching."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.training import Step, TrainJob, adam, to_device
from gentk_capgan.batches import BatchLoader
from gentk_capgan.decoding import CAPTION_COUNT
from gentk_capgan.model import CapGan
from gentk_capgan.networks import Generator, TeacherBatch
from gentk_capgan.options import Options

_RARE_FRACTION = 0.2  # the least frequent words that make up this fraction of all tokens are rare
_ANCHOR_CAPTION_COUNT = 2


class EncoderTrainer:
    """For `--backbone none`: train the encoder to predict the words of an image's captions."""

    def __init__(self, job: TrainJob[CapGan, Options], loader: BatchLoader) -> None:
        self._features, self._loader = job.model.features, loader
        self.word_head = job.place(nn.Linear(self._features.size, len(job.model.vocabulary)))
        self.optimizer = adam([*self._features.parameters(), *self.word_head.parameters()], 3e-3)

    def run_step(self, step: Step) -> dict[str, Tensor]:
        batch = step.batch("image")
        tokens = self._loader.captions.sample_sets(batch["row"], CAPTION_COUNT)[0].flatten(1)
        tokens = to_device(tokens, self._loader.device)
        return step.run_captured(self._update_encoder, batch["image"], tokens)

    def _update_encoder(self, step: Step, images: Tensor, tokens: Tensor) -> dict[str, Tensor]:
        logits = self.word_head(self._features.train().extract_batch(images)).float()
        targets = torch.zeros_like(logits).scatter_(1, tokens, 1.0)
        loss = functional.binary_cross_entropy_with_logits(logits, targets)
        step.update(self.optimizer, loss)
        return {"words": loss}


def build_anchor_batch(loader: BatchLoader, features: Tensor, human_tokens: Tensor) -> TeacherBatch:
    """Select the captions of the CPU `human_tokens` (B, p, T) for the anchor loss."""
    tokens = human_tokens[:, :_ANCHOR_CAPTION_COUNT]
    repeated_features = features.repeat_interleave(tokens.shape[1], 0)
    return loader.build_teacher_batch(repeated_features, tokens.flatten(0, 1))


def compute_anchor_loss(generator: Generator, batch: TeacherBatch) -> Tensor:
    """Return the negative log-likelihood per token."""
    return generator.train().compute_nll(batch) / batch.target_count


def compute_rarity(counts: Tensor) -> Tensor:
    """Return max(0, log(threshold / count)) for the smoothed word `counts` (V,)."""
    ascending = counts.sort().values
    threshold = ascending[torch.searchsorted(ascending.cumsum(0), _RARE_FRACTION * counts.sum())]
    # A count of 1 marks a word that occurs only in an earlier run's data.
    return (threshold / counts).log().relu() * (counts > 1)


class RarityMatcher:
    """Tunes `rarity_weight` until generated rarity is `target_ratio` times the human rarity."""

    def __init__(self, generator: Generator, target_ratio: float) -> None:
        self._generator, self._target_ratio = generator, target_ratio
        self.optimizer = adam([generator.rarity_weight], 0.03, (0.5, 0.9))

    def update_weight(self, step: Step, generated: Tensor, human: Tensor, mask: Tensor) -> None:
        """Rarity increases with the weight, so its excess serves as the weight's gradient."""
        rarity, weight = self._generator.rarity, self._generator.rarity_weight
        generated_rarity = rarity[generated][mask].sum()
        human_rarity = rarity[to_device(human, rarity.device)][mask].sum()
        excess = (generated_rarity - self._target_ratio * human_rarity) / mask.sum()
        step.update(self.optimizer, weight * excess)
        weight.detach().clamp_(0, 1)
