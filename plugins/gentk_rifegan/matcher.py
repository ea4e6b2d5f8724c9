"""The caption matcher S(t, ω): RE2 (Yang et al. 2019) between a caption and several others."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import dropout
from gentk.training import to_device
from gentk_rifegan.captions import CaptionTable, concatenate_captions, pad_for_cuda_graph
from gentk_rifegan.options import MIN_DEFAULT_LENGTH, Options

#: The maximum count of one image's captions in a context ω.
MAX_CONTEXT_CAPTIONS = 10
_DROPOUT_PROBABILITY = 0.2


class Matcher(nn.Module):
    def __init__(self, vocabulary_size: int, options: Options) -> None:
        super().__init__()
        width = options.matcher_width
        embedding_size = min(options.embedding_size, 2 * width)
        self.embedding = nn.Embedding(vocabulary_size, embedding_size)
        input_sizes = [embedding_size] + [embedding_size + width] * (options.matcher_blocks - 1)
        self.blocks = nn.ModuleList(_MatcherBlock(size, width) for size in input_sizes)
        self.score = nn.Sequential(nn.Linear(4 * width, width), nn.GELU(), nn.Linear(width, 1))
        self.prior_scale = nn.Parameter(torch.ones(())) if options.matcher_prior else None

    def forward(self, query: Tensor, context: Tensor, cosine: Tensor) -> Tensor:
        """Return scores (B,) of token IDs (B, T) and (B, U), with their sentence cosine (B,)."""
        tokens = [to_device(ids, cosine.device) for ids in (query, context)]
        masks = [(ids > 0)[..., None] for ids in tokens]
        embedded = [
            dropout(self.embedding(ids), _DROPOUT_PROBABILITY, self.training) for ids in tokens
        ]
        hidden = self.blocks[0](embedded, masks)
        for block in list(self.blocks)[1:]:
            inputs = [torch.cat(pair, 2) for pair in zip(hidden, embedded, strict=True)]
            hidden = block(inputs, masks)
        a, b = (x.masked_fill(~mask, -1e4).amax(1) for x, mask in zip(hidden, masks, strict=True))
        score: Tensor = self.score(torch.cat([a, b, a - b, a * b], 1)).float()[:, 0]
        return score if self.prior_scale is None else score + 10 * self.prior_scale * cosine


class _MatcherBlock(nn.Module):
    """Encodes, aligns and fuses two sequences with shared weights."""

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__()
        encoded_size = input_size + width
        # Width-3 convolutions, as one matrix product over each word and its two neighbors.
        self.encode = nn.ModuleList([nn.Linear(3 * input_size, width), nn.Linear(3 * width, width)])
        self.project = nn.Linear(encoded_size, width)
        self.scale = nn.Parameter(torch.tensor(width**-0.5))
        self.compare = nn.ModuleList(nn.Linear(2 * encoded_size, width) for _ in range(3))
        self.fuse = nn.Linear(3 * width, width)

    def forward(self, sequences: list[Tensor], masks: list[Tensor]) -> list[Tensor]:
        a, b = map(self._encode_sequence, sequences, masks)
        affinity = (
            functional.gelu(self.project(a)) @ functional.gelu(self.project(b)).mT * self.scale
        )
        aligned_b = affinity.masked_fill(~masks[1].mT, -1e4).softmax(2) @ b
        aligned_a = affinity.mT.masked_fill(~masks[0].mT, -1e4).softmax(2) @ a
        return [self._fuse_aligned(a, aligned_b), self._fuse_aligned(b, aligned_a)]

    def _encode_sequence(self, inputs: Tensor, mask: Tensor) -> Tensor:
        x = inputs
        for layer in self.encode:
            padded = functional.pad(x * mask, (0, 0, 1, 1))
            windows = torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], 2)
            x = functional.gelu(layer(windows))
        return torch.cat([inputs.to(x.dtype), x], 2)

    def _fuse_aligned(self, x: Tensor, aligned: Tensor) -> Tensor:
        views = zip(self.compare, (aligned, x - aligned, x * aligned), strict=True)
        compared = torch.cat([layer(torch.cat([x, view], 2)) for layer, view in views], 2)
        compared = dropout(functional.gelu(compared), _DROPOUT_PROBABILITY, self.training)
        return functional.gelu(self.fuse(compared))


@dataclass(frozen=True)
class MatcherPairs:
    """The matcher's inputs for B positive queries, followed by B negatives in the same contexts."""

    queries: Tensor
    contexts: Tensor
    cosines: Tensor

    def compute_margins(self, matcher: Matcher) -> Tensor:
        """Return S⁺ − S⁻ (B,)."""
        scores: Tensor = matcher(self.queries, self.contexts, self.cosines)
        positive, negative = scores.chunk(2)
        return positive - negative


def build_matcher_pairs(
    table: CaptionTable, sentences: Tensor, caption_indices: Tensor, negative_indices: Tensor
) -> MatcherPairs:
    """Pair each image's first caption, and a negative, with its other captions as the context.

    Args:
        table: The captions.
        sentences: Their vectors (C, D).
        caption_indices: (B, N), padded with -1. A single caption is its own context.
        negative_indices: (B,), captions of other classes.
    """
    device, positive_indices = sentences.device, caption_indices[:, 0]
    context = (caption_indices[:, 1:] if caption_indices.shape[1] > 1 else caption_indices).clone()
    context[:, 0] = torch.where(context[:, 0] < 0, positive_indices, context[:, 0])
    query_indices = torch.cat([positive_indices, negative_indices])
    directions = average_directions(sentences[context].float(), (context >= 0).to(device))
    query_vectors = functional.normalize(sentences[query_indices].float())
    cosines = (query_vectors * directions.repeat(2, 1)).sum(1)
    # Trim the padding that one long caption adds to the table. The lower bound keeps the shape of
    # the dropout masks of format-1 runs.
    queries = table.get_tokens(query_indices)
    queries = queries[:, : max(MIN_DEFAULT_LENGTH, int((queries > 0).sum(1).max()))]
    contexts = concatenate_captions(table.get_tokens(context)).repeat(2, 1)
    return MatcherPairs(
        pad_for_cuda_graph(to_device(queries, device), 1, 16),
        pad_for_cuda_graph(to_device(contexts, device), 1, 64),
        cosines,
    )


def average_directions(vectors: Tensor, mask: Tensor | None = None) -> Tensor:
    """Return the normalized mean (..., D) of normalized `vectors` (..., N, D) under `mask`."""
    directions = functional.normalize(vectors, dim=-1)
    if mask is not None:
        directions = directions.masked_fill(~mask[..., None], 0)
    return functional.normalize(directions.sum(-2), dim=-1)
