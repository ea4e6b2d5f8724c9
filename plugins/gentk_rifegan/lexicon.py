"""An extension: an open vocabulary from a frozen pretrained text encoder.

The model stores that encoder's vectors of the vocabulary and of some training captions, but not
the encoder. Only a word outside the vocabulary needs it again.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import TEXT_ENCODERS, PretrainedTextEncoder, solve_ridge
from gentk_rifegan.captions import UNKNOWN_ID, CaptionTable, Vocabulary

#: A substitute's score is its cosine plus this weight times its log frequency. The frequency is
#: capped, so that function words do not outrank content words.
_LOG_FREQUENCY_WEIGHT, _MAX_FREQUENCY = 0.05, 0.003
_MIN_TYPO_LENGTH, _MAX_TYPO_LENGTH = 3, 30
#: Encoding a caption with CLIP costs as much as a training step on one image.
_MAX_INDEXED_CAPTIONS = 512
_RIDGE_PENALTY = 0.3


@dataclass(frozen=True)
class _Thresholds:
    #: The minimum centered cosine between a word and its substitute.
    word: float
    #: The centered cosine to the nearest indexed caption below which a prompt is out of domain.
    sentence: float


_THRESHOLDS = {"clip": _Thresholds(0.3, 0.48), "multilingual": _Thresholds(0.45, 0.48)}


@dataclass(frozen=True)
class SentenceMatch:
    #: A unit vector in the space of the generator's conditions.
    direction: Tensor
    nearest_tokens: Tensor
    is_out_of_domain: bool


class Lexicon(nn.Module):
    word_mean: Tensor  # (E,)
    word_vectors: Tensor  # (V, E), centered and normalized
    word_frequencies: Tensor  # (V,)
    caption_tokens: Tensor  # (K, max_length)
    caption_vectors: Tensor  # (K, E)
    condition_weights: Tensor  # (E, D)

    def __init__(self, vocabulary: Vocabulary, encoder_name: str) -> None:
        super().__init__()
        self._vocabulary, self._encoder_type = vocabulary, TEXT_ENCODERS[encoder_name]
        self._thresholds = _THRESHOLDS[encoder_name]
        width = self._encoder_type.width
        self.register_buffer("word_mean", torch.zeros(width))
        self.register_buffer("word_vectors", torch.zeros(len(vocabulary), width).half())
        self.register_buffer("word_frequencies", torch.zeros(len(vocabulary)))
        self.register_buffer("caption_tokens", torch.empty(0, dtype=torch.int32))
        self.register_buffer("caption_vectors", torch.empty(0, dtype=torch.float16))
        self.register_buffer("condition_weights", torch.empty(0))

    def load_encoder(self) -> PretrainedTextEncoder:
        """Open the encoder, and download it if necessary. The model keeps no reference to it."""
        return self._encoder_type()

    def embed_vocabulary(self, encoder: PretrainedTextEncoder, table: CaptionTable) -> None:
        vectors = encoder.embed_texts(self._vocabulary.words[UNKNOWN_ID + 1 :])
        self.word_mean.copy_(vectors.mean(0))
        self.word_vectors[UNKNOWN_ID + 1 :] = functional.normalize(vectors - vectors.mean(0))
        counts = table.tokens.flatten().bincount(minlength=len(self._vocabulary))
        counts[: UNKNOWN_ID + 1] = 0
        self.word_frequencies.copy_(counts / counts.sum())

    def index_captions(
        self, encoder: PretrainedTextEncoder, table: CaptionTable, conditions: Tensor
    ) -> None:
        """Embed some captions, and regress their `conditions` (C, D) on those embeddings."""
        indices = (table.tokens[:, 0] > UNKNOWN_ID).nonzero()[:, 0]
        indices = indices[torch.randperm(len(indices))[:_MAX_INDEXED_CAPTIONS]]
        tokens, device = table.tokens[indices], conditions.device
        vectors = encoder.embed_texts([*map(self._vocabulary.decode_caption, tokens)]).to(device)
        self.caption_tokens, self.caption_vectors = tokens.to(device), vectors.half()
        x = vectors - vectors.mean(0)
        targets = functional.normalize(conditions[indices])
        self.condition_weights = solve_ridge(x.T @ x, x.T @ targets, _RIDGE_PENALTY)

    def find_substitutes(
        self, encoder: PretrainedTextEncoder, words: Sequence[str]
    ) -> dict[str, str | None]:
        """Map each of `words` to a vocabulary word: its correction, a synonym, or None."""
        vectors = functional.normalize(encoder.embed_texts(words) - self.word_mean.cpu())
        known_vectors, frequencies = self.word_vectors.cpu().float(), self.word_frequencies.cpu()
        prior = _LOG_FREQUENCY_WEIGHT * frequencies.clamp(1e-9, _MAX_FREQUENCY).log()
        substitutes: dict[str, str | None] = {}
        for word, vector in zip(words, vectors, strict=True):
            cosines = known_vectors @ vector
            # A word that is one token of the encoder is common, so it is not a typo.
            candidates = self._find_corrections(word) if encoder.count_tokens(word) > 1 else []
            candidates = candidates or (cosines >= self._thresholds.word).nonzero()[:, 0].tolist()
            substitutes[word] = None
            if candidates:
                best = candidates[int((cosines + prior)[candidates].argmax())]
                substitutes[word] = self._vocabulary.words[best]
        return substitutes

    def match_sentence(self, encoder: PretrainedTextEncoder, caption: str) -> SentenceMatch:
        indexed = self.caption_vectors.cpu().float()
        vector = encoder.embed_texts([caption])[0]
        word_mean = self.word_mean.cpu()
        cosine, index = functional.cosine_similarity(indexed - word_mean, vector - word_mean).max(0)
        direction = (vector - indexed.mean(0)) @ self.condition_weights.cpu()
        return SentenceMatch(
            direction=functional.normalize(direction, dim=0).to(self.word_mean.device),
            nearest_tokens=self.caption_tokens[index].cpu(),
            is_out_of_domain=float(cosine) < self._thresholds.sentence,
        )

    def _find_corrections(self, word: str) -> list[int]:
        if not _MIN_TYPO_LENGTH <= len(word) <= _MAX_TYPO_LENGTH:
            return []
        token_ids, edits = self._vocabulary.token_ids, generate_edits(word, self._alphabet)
        return sorted(
            {
                token_ids[edit]
                for edit in edits
                if edit in token_ids and len(edit) >= _MIN_TYPO_LENGTH
            }
        )

    @functools.cached_property
    def _alphabet(self) -> set[str]:
        return set("".join(word for word in self._vocabulary.words if len(word) > 1))


def generate_edits(word: str, alphabet: set[str]) -> Iterator[str]:
    """Yield the results of one deletion, transposition, insertion or replacement in `word`."""
    for index in range(len(word) + 1):
        prefix, suffix = word[:index], word[index:]
        yield prefix + suffix[1:]
        yield prefix + suffix[:2][::-1] + suffix[2:]
        for letter in alphabet:
            yield prefix + letter + suffix
            yield prefix + letter + suffix[1:]
