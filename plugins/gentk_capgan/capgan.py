"""The paper's adversarial losses and steps. D scores a set of p captions against an image."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import softplus
from torch.optim import Optimizer

from gentk.nn import compute_gan_bce
from gentk.training import Step
from gentk_capgan.batches import BatchLoader, SetBatch
from gentk_capgan.decoding import sample_gumbel
from gentk_capgan.extensions import RarityMatcher, build_anchor_batch, compute_anchor_loss
from gentk_capgan.gates import AccuracyGate
from gentk_capgan.networks import Discriminator, Generator, TeacherBatch
from gentk_capgan.options import Options

type Logs = dict[str, Tensor]

#: Static decoding always runs `max_length` steps, so longer captions are decoded eagerly.
_MAX_STATIC_LENGTH = 64
_GATE_BATCH_COUNT, _GATE_BATCH_SIZE = 10, 50


class GeneratedSets(NamedTuple):
    one_hot: Tensor  # (B, p, T, V), with the straight-through gradient
    lengths: Tensor  # (B, p)


class HumanLogits(NamedTuple):
    matched: Tensor  # (B,): each set with its own image
    mismatched: Tensor  # (B,): each set with another image of the batch


def compute_human_loss(
    logits: HumanLogits, matched_weight: float, matched_probability: float | None
) -> Tensor:
    """Return −matched_weight · log D(matched) − log(1 − D(mismatched)), each a mean over its sets.

    A set is matched with `matched_probability`, else mismatched. With None, it is both.
    """
    if matched_probability is None:
        matched_loss = compute_gan_bce(logits.matched, 1)
        return matched_weight * matched_loss + compute_gan_bce(logits.mismatched, 0)
    is_matched = torch.rand_like(logits.matched) < matched_probability
    matched_loss, mismatched_loss = (
        (softplus(errors) * mask).sum() / mask.sum().clamp(min=1)
        for errors, mask in ((-logits.matched, is_matched), (logits.mismatched, ~is_matched))
    )
    return matched_weight * matched_loss + mismatched_loss


def compute_accuracy(human: HumanLogits, *generated_logits: Tensor) -> Tensor:
    fake_logits = torch.cat([human.mismatched, *generated_logits])
    return torch.cat([human.matched > 0, fake_logits < 0]).float().mean()


@dataclass(eq=False, kw_only=True)
class AdversarialTrainer:
    options: Options
    max_length: int
    loader: BatchLoader
    generator: Generator
    discriminator: Discriminator
    generator_optimizer: Optimizer
    discriminator_optimizer: Optimizer
    gate: AccuracyGate
    rarity_matcher: RarityMatcher

    def run_matching_step(self, step: Step) -> Logs:
        """Pretrain D on matched against mismatched human sets."""
        return self.loader.run_update(step, self._pretrain_discriminator, self._load_sets(step)[0])

    def run_warm_up_step(self, step: Step) -> Logs:
        """Train only D, on generated sets too."""
        logs = self._run_discriminator_step(step)
        self.gate.record_statistics(_reduce_statistics(step, logs))
        return logs | {"lift": self.generator.rarity_weight}

    def run_gan_step(self, step: Step) -> Logs:
        """Run `critic_steps` updates of D and one of G, which reuses the last generated sets."""
        self.gate.begin_step(lambda: self._evaluate_discriminator(step))
        for _ in range(self.options.critic_steps - 1):
            self._run_discriminator_step(step)
        batch, human_tokens = self._load_sets(step)
        anchor_batch = None
        if self.options.anchor:
            anchor_batch = build_anchor_batch(self.loader, batch.features, human_tokens)
        if self._is_captured:  # a graph cannot branch, so the gate lags by one update of D
            is_gate_open = self.gate.is_open(step.index)
            logs, tokens = step.run_captured(self._update_both, batch, anchor_batch, is_gate_open)
        else:
            logs, tokens = self._update_both(step, batch, anchor_batch, None)
        if self.options.rarity_matching:
            self.rarity_matcher.update_weight(step, tokens, human_tokens, batch.mask)
        return logs | {"lift": self.generator.rarity_weight}

    def compute_discriminator_loss(self, batch: SetBatch, generated: GeneratedSets) -> Logs:
        """Return L_D as `critic`, with D's `accuracy` and the `accepted` fraction of `generated`.

        L_D = −2 · log D(matched) − log(1 − D(mismatched)) − log(1 − D(generated))
        """
        discriminator, human = self.discriminator, self._classify_human_sets(batch)
        s = discriminator.encode_captions(generated.one_hot.argmax(3), generated.lengths)
        # The mask gives a generated set as many captions as its image's human set.
        logits = discriminator(s, discriminator.encode_images(batch.features), batch.mask)
        return {
            "critic": compute_human_loss(human, 2, self.options.matched_probability)
            + compute_gan_bce(logits, 0),
            "accuracy": compute_accuracy(human, logits),
            "accepted": (logits > 0).float().mean(),
        }

    def compute_generator_loss(self, batch: SetBatch, generated: GeneratedSets) -> Tensor:
        """L_G = −log D(generated) + mean((f̄_human − f̄_generated)²), with f̄ the batch mean."""
        discriminator = self.discriminator
        x = discriminator.encode_images(batch.features).detach()
        s = discriminator.encode_captions(generated.one_hot, generated.lengths)
        f = discriminator.compute_distances(s, x, batch.mask)
        loss = compute_gan_bce(discriminator.compute_logits(f, batch.mask), 1)
        if self.options.feature_matching:
            with torch.no_grad():
                human_s = discriminator.encode_tokens(batch.tokens)
                human_f = discriminator.compute_distances(human_s, x, batch.mask)
            loss = loss + (human_f.mean(0) - f.mean(0)).square().mean()
        return loss

    def generate_sets(self, batch: SetBatch) -> GeneratedSets:
        features = batch.features.repeat_interleave(self.options.set_size, 0)
        one_hot, lengths = sample_gumbel(
            self.generator, features, self.options.beta, self.max_length, static=self._is_captured
        )
        return GeneratedSets(one_hot.unflatten(0, batch.mask.shape), lengths.view(batch.mask.shape))

    @property
    def _is_captured(self) -> bool:
        return self.loader.has_static_shapes and self.max_length <= _MAX_STATIC_LENGTH

    def _load_sets(self, step: Step) -> tuple[SetBatch, Tensor]:
        return self.loader.load_sets(step.batch("captions")["row"])

    def _classify_human_sets(self, batch: SetBatch) -> HumanLogits:
        discriminator = self.discriminator
        s, x = (
            discriminator.encode_tokens(batch.tokens),
            discriminator.encode_images(batch.features),
        )
        other_x = x.roll(1, 0)
        return HumanLogits(discriminator(s, x, batch.mask), discriminator(s, other_x, batch.mask))

    @torch.no_grad()
    def _evaluate_discriminator(self, step: Step) -> Tensor:
        """Return the gate's statistics on 500 random training images, without dropout."""
        self.discriminator.eval()
        statistics = []
        for indices in torch.randint(len(self.loader.rows), (_GATE_BATCH_COUNT, _GATE_BATCH_SIZE)):
            batch = self.loader.load_sets(indices)[0]
            logs = self.compute_discriminator_loss(batch, self.generate_sets(batch))
            statistics.append(_reduce_statistics(step, logs))
        return torch.stack(statistics).mean(0)

    def _pretrain_discriminator(self, step: Step, batch: SetBatch) -> Logs:
        self.discriminator.train()
        human = self._classify_human_sets(batch)
        loss = compute_human_loss(human, 1, self.options.matched_probability)
        step.update(self.discriminator_optimizer, loss, clip=10)
        return {"loss": loss, "accuracy": compute_accuracy(human)}

    def _run_discriminator_step(self, step: Step) -> Logs:
        batch = self._load_sets(step)[0]
        if self._is_captured:
            return step.run_captured(self._update_discriminator, batch)
        return self._update_discriminator(step, batch)

    def _update_discriminator(
        self, step: Step, batch: SetBatch, generated: GeneratedSets | None = None
    ) -> Logs:
        with torch.no_grad():
            generated = generated or self.generate_sets(batch)
        self.discriminator.train()
        logs = self.compute_discriminator_loss(batch, generated)
        step.update(self.discriminator_optimizer, logs["critic"], clip=1)
        return logs

    def _update_both(
        self,
        step: Step,
        batch: SetBatch,
        anchor_batch: TeacherBatch | None,
        is_gate_open: bool | None,
    ) -> tuple[Logs, Tensor]:
        """Return the logs and the generated tokens. `is_gate_open=None` queries the gate."""
        generated = self.generate_sets(batch)
        logs = self._update_discriminator(step, batch, generated)
        self.gate.record_statistics(_reduce_statistics(step, logs))
        if self.gate.is_open(step.index) if is_gate_open is None else is_gate_open:
            loss = self.compute_generator_loss(batch, generated)
            if anchor_batch:
                anchor_loss = compute_anchor_loss(self.generator, anchor_batch)
                loss = loss + self.options.anchor * anchor_loss
            step.update(self.generator_optimizer, loss, clip=1)
        return logs, generated.one_hot.argmax(3)


def _reduce_statistics(step: Step, logs: Logs) -> Tensor:
    return step.mean(torch.stack([logs["accuracy"], logs["accepted"]]))
