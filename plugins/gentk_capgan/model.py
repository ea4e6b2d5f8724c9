"""The stored model: image features, the novelty detector, both captioners and D."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gentk.errors import GentkError
from gentk_capgan.decoding import (
    CAPTION_COUNT,
    run_beam_search,
    sample_distinct_tokens,
    sample_tokens,
)
from gentk_capgan.features import Features
from gentk_capgan.networks import Discriminator, Generator
from gentk_capgan.novelty import NoveltyDetector
from gentk_capgan.options import Captioner, Decoding, Options
from gentk_capgan.vocabulary import Vocabulary


class CapGan(nn.Module):
    #: Whether likelihood training has ended, and `adversarial` was initialized from its result.
    branched: Tensor

    def __init__(
        self, options: Options, words: Sequence[str], max_length: int, tokenizer_version: int
    ) -> None:
        super().__init__()
        self.options, self.vocabulary = options, Vocabulary(words, max_length, tokenizer_version)
        self.features, self.novelty = Features(options), NoveltyDetector()
        sizes = (options, len(self.vocabulary), self.features.output_size)
        self.likelihood = Generator(*sizes)
        self.adversarial = Generator(*sizes) if options.method == "adversarial" else None
        self.discriminator = Discriminator(*sizes) if self.adversarial else None
        self.register_buffer("branched", torch.tensor(False))

    def get_captioners(self) -> dict[Captioner, Generator]:
        """Return the trained generators, the default first."""
        if self.adversarial and self.branched:
            return {"adversarial": self.adversarial, "likelihood": self.likelihood}
        return {"likelihood": self.likelihood}

    def get_captioner(self, name: Captioner | None) -> Generator:
        trained = self.get_captioners()
        if name and name not in trained:
            raise GentkError(
                f"--captioner {name}: this run has had no {name} training. Omit the flag."
            )
        return trained[name or next(iter(trained))]

    def generate_captions(
        self,
        generator: Generator,
        features: Tensor,
        decoding: Decoding,
        beta: float,
        count: int,
        rngs: Sequence[torch.Generator],
        repetition_penalty: float | None = None,
    ) -> tuple[list[list[tuple[str, ...]]], list[list[float]]]:
        """Return `count` captions per image and their log-probabilities, descending.

        `rngs` holds one CPU generator per row of `features`. `repetition_penalty` applies to
        `sample` decoding, and defaults to the run's.
        """
        max_length = self.vocabulary.max_length
        if repetition_penalty is None:
            repetition_penalty = self.options.repetition_penalty
        if decoding == "beam":
            tokens, scores = run_beam_search(
                generator, features, beta, max(count, CAPTION_COUNT), max_length
            )
        elif decoding == "greedy":
            tokens, scores = sample_tokens(generator, features, beta, None, max_length)
        else:
            rows = [torch.rand(count, max_length + 1, generator=rng) for rng in rngs]
            arguments = (
                generator,
                features,
                beta,
                torch.stack(rows).to(features.device),
                max_length,
            )
            tokens, scores = (
                sample_distinct_tokens(*arguments, repetition_penalty)
                if repetition_penalty
                else sample_tokens(*arguments)
            )
        captions = [
            list(filter(None, caption_set))
            for caption_set in self.vocabulary.decode_tokens(tokens[:, :count])
        ]
        return captions, [
            row[: len(caption_set)]
            for row, caption_set in zip(scores.tolist(), captions, strict=True)
        ]
