"""Captions as rows of token IDs. ID 0 is the start token, the end token and the padding."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from gentk.data import CaptionTokenizer


class Vocabulary:
    def __init__(self, words: Sequence[str], max_length: int, tokenizer_version: int = 2) -> None:
        self.words, self.max_length = ["", *words], max_length
        self.tokenizer = CaptionTokenizer(words, max_length, tokenizer_version)
        self._token_ids = {word: token_id for token_id, word in enumerate(words, start=1)}

    def __len__(self) -> int:
        return len(self.words)

    def encode_captions(self, captions: Sequence[str]) -> Tensor:
        """Return IDs (N, max_length + 1), each row with an end token. Unknown words are dropped."""
        rows = []
        for caption in captions:
            words = self.tokenizer.split_known(caption)[: self.max_length]
            padding = [0] * (self.max_length + 1 - len(words))
            rows.append([self._token_ids[word] for word in words] + padding)
        return torch.tensor(rows, dtype=torch.int32)

    def decode_tokens(self, tokens: Tensor) -> list[list[tuple[str, ...]]]:
        """Return the words of `tokens` (images, captions, T)."""
        return [
            [tuple(self.words[token_id] for token_id in row if token_id) for row in rows]
            for rows in tokens.tolist()
        ]


def count_tokens(tokens: Tensor) -> Tensor:
    """Return the length of each caption in `tokens` (..., T), end token included."""
    return (tokens > 0).sum(-1) + 1


class CaptionStore:
    """All training captions, on the CPU. Image i has the `counts[i]` rows from `starts[i]`."""

    def __init__(self, captions: Sequence[Sequence[str]], vocabulary: Vocabulary) -> None:
        self.tokens = vocabulary.encode_captions(list(itertools.chain(*captions)))
        self.counts = torch.tensor([len(image_captions) for image_captions in captions])
        self.starts = self.counts.cumsum(0) - self.counts
        self._vocabulary_size = len(vocabulary)

    def sample_sets(self, rows: Tensor, set_size: int) -> tuple[Tensor, Tensor]:
        """Sample captions of the images `rows` (B,) without replacement.

        Returns:
            Token IDs (B, set_size, T), and a mask (B, set_size) that is false for padding.
        """
        counts = self.counts[rows, None]
        indices = torch.arange(max(set_size, int(counts.max())))
        order = (torch.rand(len(rows), len(indices)) + (indices >= counts)).argsort(1)[:, :set_size]
        mask = order < counts
        return self.tokens[self.starts[rows, None] + order * mask].long(), mask

    def count_words(self) -> Tensor:
        """Return each token ID's count, with add-one smoothing."""
        counts = self.tokens.flatten().bincount(minlength=self._vocabulary_size) + 1.0
        counts[0] = len(self.tokens)  # one end token per caption; the other zeros are padding
        return counts

    def count_words_by_image(self, rows: Tensor) -> Tensor:
        """Return sparse word counts (N, V) in all captions of the distinct images `rows` (N,)."""
        positions = torch.full_like(self.counts, -1).index_copy_(0, rows, torch.arange(len(rows)))
        images = positions.repeat_interleave(self.counts)[:, None].expand_as(self.tokens)
        is_word = (self.tokens > 0) & (images >= 0)
        indices = torch.stack([images[is_word], self.tokens[is_word].long()])
        shape = (len(rows), self._vocabulary_size)
        ones = torch.ones(indices.shape[1])
        return torch.sparse_coo_tensor(indices, ones, shape, check_invariants=True).coalesce()
