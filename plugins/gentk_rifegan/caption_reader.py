"""From a user's text to token IDs, with substitutes for words outside the vocabulary."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from gentk.nn import PretrainedTextEncoder
from gentk_rifegan.captions import UNKNOWN_ID, Vocabulary
from gentk_rifegan.knowledge import RetrievedCaption
from gentk_rifegan.lexicon import SentenceMatch
from gentk_rifegan.model import RiFeGan
from gentk_rifegan.options import MAX_LENGTH


@dataclass(frozen=True)
class EncodedPrompt:
    tokens: Tensor  # (n, max_length)
    retrieved: list[RetrievedCaption]

    @property
    def enriched_tokens(self) -> Tensor:
        return pad_sequence([*self.tokens, *(caption.tokens for caption in self.retrieved)], True)


class CaptionReader:
    """Caches the pretrained encoder's results for one command. Without a lexicon it has none."""

    def __init__(self, model: RiFeGan) -> None:
        self._model, self._vocabulary = model, model.vocabulary
        if model.lexicon and not model.options.length:  # a prompt may exceed the training captions
            words, version = (
                model.vocabulary.words[UNKNOWN_ID + 1 :],
                model.vocabulary.tokenizer.version,
            )
            self._vocabulary = Vocabulary(words, MAX_LENGTH, version)
        self.tokenizer = self._vocabulary.tokenizer
        self._substitutes: dict[str, str | None] = {}
        self._matches: dict[str, SentenceMatch] = {}

    def find_substitutes(self, captions: Iterable[str]) -> dict[str, str | None]:
        """Map the out-of-vocabulary words of `captions` to their substitutes, or to None."""
        words = [word for caption in captions for word in self.tokenizer.find_unknown(caption)]
        new_words = [word for word in dict.fromkeys(words) if word not in self._substitutes]
        if new_words and self._model.lexicon:
            self._substitutes |= self._model.lexicon.find_substitutes(self._encoder, new_words)
        return {word: self._substitutes.get(word) for word in words}

    def match_sentence(self, caption: str) -> SentenceMatch | None:
        """Return None unless `caption` has an out-of-vocabulary word and the model a lexicon."""
        if not (self._model.lexicon and self.tokenizer.find_unknown(caption)):
            return None
        if caption not in self._matches:
            self._matches[caption] = self._model.lexicon.match_sentence(self._encoder, caption)
        return self._matches[caption]

    def is_readable(self, caption: str) -> bool:
        has_substitutes = self._model.lexicon and self.tokenizer.find_unknown(caption)
        return bool(has_substitutes or self.tokenizer.split_known(caption))

    def rewrite_caption(self, caption: str) -> str:
        """Return `caption` with the substitutes in place of its out-of-vocabulary words."""
        substitutes = self.find_substitutes([caption])
        if not any(substitutes.values()):
            return caption
        words = self.tokenizer.split_tokens(caption)
        return self.tokenizer.join([substitutes.get(word) or word for word in words])

    def encode_prompt(
        self, captions: Sequence[str], total_count: int = 0, *, greedy: bool = False
    ) -> EncodedPrompt:
        """Encode `captions`, and enrich them to `total_count`.

        A caption without any substitute or known word becomes the nearest training caption.
        """
        tokens = self._vocabulary.encode_captions([*map(self.rewrite_caption, captions)])
        directions = []
        for row, caption in zip(tokens, captions, strict=True):
            is_needed = total_count > len(captions) or row[0] == UNKNOWN_ID
            if is_needed and (match := self.match_sentence(caption)):
                directions.append(match.direction)
                if row[0] == UNKNOWN_ID:
                    row[: len(match.nearest_tokens)] = match.nearest_tokens
        retrieved = self._model.retrieve_captions(tokens, total_count, directions, greedy=greedy)
        return EncodedPrompt(tokens, retrieved)

    @functools.cached_property
    def _encoder(self) -> PretrainedTextEncoder:
        assert self._model.lexicon
        return self._model.lexicon.load_encoder()
