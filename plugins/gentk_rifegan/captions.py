"""Captions as zero-padded token IDs. These tensors stay on the CPU."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from gentk.data import CaptionTokenizer, Rows

#: The only token of a caption that has no word in the vocabulary. 0 is padding.
UNKNOWN_ID = 1


class Vocabulary:
    def __init__(self, words: Sequence[str], max_length: int, tokenizer_version: int) -> None:
        self.tokenizer = CaptionTokenizer(words, max_length, tokenizer_version)
        self.words = ["", "", *words]
        self.token_ids = {word: token_id for token_id, word in enumerate(words, start=2)}

    def __len__(self) -> int:
        return len(self.words)

    def encode_captions(self, captions: Sequence[str]) -> Tensor:
        """Return token IDs (N, max_length), without the out-of-vocabulary words."""
        length, rows = self.tokenizer.max_length, []
        for caption in captions:
            words = self.tokenizer.split_known(caption)[:length]
            row = [self.token_ids[word] for word in words] or [UNKNOWN_ID]
            rows.append(row + [0] * (length - len(row)))
        return torch.tensor(rows, dtype=torch.int32)

    def decode_caption(self, tokens: Tensor) -> str:
        return self.tokenizer.join(self.get_words(tokens))

    def get_words(self, tokens: Tensor) -> list[str]:
        return [self.words[token_id] for token_id in tokens.tolist() if token_id > UNKNOWN_ID]


@dataclass(frozen=True)
class CaptionTable:
    """The C captions of N images. Those of image i are at `starts[i]` to `starts[i + 1]`."""

    tokens: Tensor  # (C, max_length)
    starts: Tensor  # (N + 1,)

    @classmethod
    def from_rows(cls, rows: Rows, vocabulary: Vocabulary) -> Self:
        captions = rows.values("captions")
        starts = torch.tensor([0, *itertools.accumulate(map(len, captions))])
        return cls(vocabulary.encode_captions([text for row in captions for text in row]), starts)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def select_first(self, image_indices: Tensor, max_count: int) -> Tensor:
        """Return the indices (B, ≤ max_count) of each image's first captions, padded with -1."""
        start, end = self.starts[image_indices, None], self.starts[image_indices + 1, None]
        indices = start + torch.arange(min(max_count, int((end - start).max())))
        return indices.masked_fill(indices >= end, -1)

    def select_random(
        self, image_indices: Tensor, max_count: int, rng: torch.Generator | None = None
    ) -> Tensor:
        """As `select_first`, but sampled without replacement."""
        indices = self.select_first(image_indices, len(self.tokens))
        order = (torch.rand(indices.shape, generator=rng) + (indices < 0)).argsort(1)
        return indices.gather(1, order[:, :max_count])

    def get_tokens(self, caption_indices: Tensor) -> Tensor:
        """Return token IDs (..., max_length), which are all padding for index -1."""
        return self.tokens[caption_indices].masked_fill(caption_indices[..., None] < 0, 0)

    def average_by_image(self, values: Tensor) -> Tensor:
        """Return each image's mean (N, D) of its captions' `values` (C, D)."""
        counts = self.starts.diff().to(values.device)
        sums = values.new_zeros(len(self), values.shape[1])
        return sums.index_add_(0, torch.repeat_interleave(counts), values) / counts[:, None]


def get_class_ids(rows: Rows) -> Tensor:
    """Return (N,). An unlabeled image, or any image of a one-class dataset, is its own class."""
    labels = rows.values("label") if "label" in rows.columns else [None] * len(rows)
    class_ids = {label: i for i, label in enumerate(dict.fromkeys(labels)) if label is not None}
    if len(class_ids) < 2:
        class_ids = {}
    return torch.tensor([class_ids.get(label, -1 - row) for row, label in enumerate(labels)])


def sample_negatives(
    class_ids: Tensor, image_indices: Tensor, count: int, rng: torch.Generator | None = None
) -> Tensor:
    """Return image indices (B, count), uniform over the classes other than each image's."""
    sorted_ids, order = class_ids.sort(stable=True)
    start = torch.searchsorted(sorted_ids, class_ids[image_indices])[:, None]
    size = torch.searchsorted(sorted_ids, class_ids[image_indices], right=True)[:, None] - start
    uniform = torch.rand(len(image_indices), count, generator=rng).double()
    positions = (uniform * (len(class_ids) - size)).long()
    return order[torch.where(positions >= start, positions + size, positions)]


def concatenate_captions(tokens: Tensor) -> Tensor:
    """Join each row's captions (B, N, T) into (B, ≤ N·T), with all padding at the end."""
    flat = tokens.flatten(1)
    flat = flat.gather(1, (flat == 0).byte().argsort(dim=1, stable=True))
    return flat[:, : int((flat > 0).sum(1).max())]


def pad_for_cuda_graph(tensor: Tensor, dim: int, multiple: int) -> Tensor:
    """Zero-pad `dim` of a CUDA tensor to a `multiple`, so that few graphs cover all lengths."""
    if not tensor.is_cuda:
        return tensor
    padding = [0, 0] * (tensor.ndim - 1 - dim) + [0, -tensor.shape[dim] % multiple]
    return functional.pad(tensor, padding)
