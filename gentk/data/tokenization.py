"""Caption tokenization for models: splitting, joining, the vocabulary and the length limit."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import regex

from gentk.errors import GentkError

MAX_CAPTION_LENGTH = 200
MAX_VOCABULARY_SIZE = 30_000
TOKENIZER_VERSION = 2

# Chinese and Japanese put no spaces between words, so each of their characters stands alone.
_WORD = regex.compile(r"(?V1)[\p{Han}\p{Hiragana}]|[[\p{L}\p{M}\p{N}]--[\p{Han}\p{Hiragana}]]+")
# These scripts separate phrases with spaces, but not words.
_THAI_LIKE = r"[[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]&&[\p{L}\p{M}]]"
_ALPHANUMERIC = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[\p{{Han}}\p{{Hiragana}}{_THAI_LIKE}]]"
_POSSESSIVE = "'s"
_POSSESSIVE_PATTERN = rf"'s(?!{_ALPHANUMERIC})"
_TOKEN = regex.compile(
    rf"""(?V1x)
    [\p{{Han}}\p{{Hiragana}}]
    | {_THAI_LIKE}\p{{M}}* | (?<={_THAI_LIKE})[ ](?={_THAI_LIKE})
    | (?<={_ALPHANUMERIC}){_POSSESSIVE_PATTERN}
    | (?:\p{{Sc}}(?=\d))? {_ALPHANUMERIC}+
      (?: (?: (?!{_POSSESSIVE_PATTERN})[\-'&/·\u200c\u200d\u05be\u05f3\u05f4] | (?<=\d)[.,:](?=\d) )
          {_ALPHANUMERIC}+ )*
      (?:(?<=\d)%)?
    | (?<=[ ])&(?=[ ])
    """
)
# Flickr8k and Flickr30k are distributed as "a horse 's lead" and "is n't".
_DETACHED_CLITIC = regex.compile(r" (?=(?:'(?:s|re|ve|ll|d|m)|n't)\b)")
_PUNCTUATION_VARIANTS = str.maketrans("’\u2010", "'-")
_CJK_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー]")
_THAI_LIKE_CHARACTER = regex.compile(f"(?V1){_THAI_LIKE}")


def tokenize(text: str) -> list[str]:
    """Return the lowercase words of `text` in any script, without punctuation."""
    return list(_WORD.findall(unicodedata.normalize("NFKC", text).lower()))


def split_caption(caption: str, version: int = TOKENIZER_VERSION) -> list[str]:
    """Return lowercase tokens from which `join_tokens` restores the words of `caption`.

    `t-shirt`, `isn't` and `3:30` are one token each. Thai, Lao, Khmer and Burmese have a token per
    letter with its marks, and one per space. `version` 1 is `tokenize`.
    """
    if version == 1:
        return tokenize(caption)
    text = unicodedata.normalize("NFKC", caption).lower().translate(_PUNCTUATION_VARIANTS)
    return list(_TOKEN.findall(_DETACHED_CLITIC.sub("", " ".join(text.split()))))


def join_tokens(tokens: Sequence[str], version: int = TOKENIZER_VERSION) -> str:
    """Join the tokens of `split_caption`, with spaces only where their scripts use them."""

    def get_separator(previous: str, token: str) -> str:
        boundary = previous[-1] + token[0]
        if token == _POSSESSIVE or _CJK_CHARACTER.search(boundary):
            return ""
        return "" if version > 1 and len(_THAI_LIKE_CHARACTER.findall(boundary)) == 2 else " "

    suffixes = (get_separator(*pair) + pair[1] for pair in itertools.pairwise(tokens))
    text = " ".join("".join([*tokens[:1], *suffixes]).split())
    # NFKC decomposes the Thai and Lao vowel AM, and NFC does not recompose it.
    return text.replace("\u0e4d\u0e32", "\u0e33").replace("\u0ecd\u0eb2", "\u0eb3")


class CaptionTokenizer:
    """Splits captions into the tokens of a model's vocabulary."""

    def __init__(
        self, words: Iterable[str], max_length: int, version: int = TOKENIZER_VERSION
    ) -> None:
        self.max_length, self.version, self._words = max_length, version, frozenset(words)

    def split_known(self, caption: str) -> list[str]:
        """Return the in-vocabulary tokens of `caption`, not truncated to `max_length`."""
        tokens = [token for token in self.split_tokens(caption) if token in self._words]
        return tokens if any(map(tokenize, tokens)) else []

    def find_unknown(self, caption: str) -> list[str]:
        """Return the distinct out-of-vocabulary tokens of `caption`."""
        tokens = dict.fromkeys(self.split_tokens(caption))
        return [token for token in tokens if token not in self._words and token != " "]

    def join(self, tokens: Sequence[str]) -> str:
        return join_tokens(tokens, self.version)

    def count_truncated(self, captions: Iterable[str]) -> int:
        # NFKC aside, a token has at least one character, so short captions need no splitting.
        candidates = (
            text for text in captions if len(text) > self.max_length or not text.isascii()
        )
        return sum(len(self.split_known(text)) > self.max_length for text in candidates)

    def format_truncation(self, truncated_count: int, caption_count: int) -> str:
        return (
            f"Truncated {truncated_count:,} of {caption_count:,} captions to the model's limit of"
            f" {self.max_length} tokens (train --length, at most {MAX_CAPTION_LENGTH})."
        )

    def format_coverage(self, rows: Sequence[Sequence[str]]) -> str:
        """Report the limits, and what they remove from the training captions `rows`."""
        captions = list(itertools.chain.from_iterable(rows))
        message = f"Vocabulary: {len(self._words):,} words"
        if unknown := {token for caption in captions for token in self.find_unknown(caption)}:
            message += f"; {len(unknown):,} rarer words are omitted"
        if truncated_count := self.count_truncated(captions):
            return f"{message}. {self.format_truncation(truncated_count, len(captions))}"
        return f"{message}. Caption length limit: {self.max_length} tokens (--length)."

    def split_tokens(self, caption: str) -> list[str]:
        """Split an out-of-vocabulary compound further, so that `red-winged` keeps `red`."""
        tokens: list[str] = []
        for token in split_caption(caption, self.version):
            if token == _POSSESSIVE:
                tokens += [token] if tokens and tokens[-1] in self._words else []
            elif token in self._words or token.endswith("n't"):  # `can't` must not become `can`
                tokens.append(token)
            else:
                parts = [part for part in tokenize(token) if len(part) > 1]
                is_compound = not any(map(str.isdigit, parts)) and self._words.intersection(parts)
                tokens += parts if is_compound else [token]
        return tokens


def build_caption_assets(
    rows: Sequence[Sequence[str]],
    *,
    min_count: int | None,
    default_min_count: int,
    max_length: int | None,
    min_default_length: int,
) -> dict[str, Any]:
    """Return the `words`, `max_length` and `tokenizer_version` for the training captions `rows`.

    `max_length` defaults to the longest caption's length, clamped to the range from
    `min_default_length` to `MAX_CAPTION_LENGTH`.
    """
    captions = list(itertools.chain.from_iterable(rows))
    counts = Counter(itertools.chain.from_iterable(map(split_caption, captions)))
    words = _select_words(counts, min_count, default_min_count)
    if max_length is None:
        tokenizer = CaptionTokenizer(words, MAX_CAPTION_LENGTH)
        longest = max(len(tokenizer.split_known(caption)) for caption in captions)
        max_length = min(max(longest, min_default_length), MAX_CAPTION_LENGTH)
    return {"words": words, "max_length": max_length, "tokenizer_version": TOKENIZER_VERSION}


def frequent_words(rows: Sequence[Sequence[str]], least: int | None, usual: int) -> list[str]:
    """Return the words of the caption lists `rows` that occur at least `least` times.

    If `least` is None, it ranges from 1 to `usual` with the amount of text.
    """
    counts = Counter(word for row in rows for caption in row for word in tokenize(caption))
    return _select_words(counts, least, usual)


def _select_words(counts: Counter[str], min_count: int | None, default_min_count: int) -> list[str]:
    if not counts:
        raise GentkError(
            "The captions hold no words. Name their column with --column captions=NAME."
        )
    min_count = min_count or min(
        default_min_count, 1 + counts.total() // 50_000, max(counts.values())
    )
    return [word for word, count in counts.most_common(MAX_VOCABULARY_SIZE) if count >= min_count]
