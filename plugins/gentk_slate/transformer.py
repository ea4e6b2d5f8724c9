"""A pre-norm transformer block that attends to all slots and all earlier tokens."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import dropout

_QUERY_CHUNK_SIZE = 64


@dataclass
class BlockMemory:
    """The inputs of one block that depend only on the slots."""

    slot_keys: Tensor  # (B, heads · K, width)
    slot_values: Tensor
    slot_bias: Tensor  # (B, heads · K, 1): 0, or −∞ for an absent slot


class Block(nn.Module):
    def __init__(
        self, width: int, head_count: int, dropout_probability: float, output_gain: float
    ) -> None:
        super().__init__()
        self.head_count, self.dropout_probability = head_count, dropout_probability
        self.token_norm, self.slot_norm, self.mlp_norm = (nn.LayerNorm(width) for _ in range(3))
        self.token_qkv = _build_linear(width, 3 * width, 2**0.5)
        self.token_out = _build_linear(width, width, output_gain)
        self.slot_query = _build_linear(width, width)
        self.slot_out = _build_linear(width, width, output_gain)
        self.slot_kv = _build_linear(width, 2 * width, 1.5**0.5)
        self.mlp_in = _build_linear(width, 4 * width, 5**0.5, bias=True)
        self.mlp_out = _build_linear(4 * width, width, output_gain, bias=True)

    def build_memory(self, slots: Tensor, present: Tensor) -> BlockMemory:
        """Fold the query and output projections into `slots` (B, K, width), since K ≪ T."""
        keys, values = self._split_heads(self.slot_kv(slots), len(slots), 2)
        query_weight, output_weight = (
            weight.unflatten(0, (self.head_count, -1))
            for weight in (self.slot_query.weight, self.slot_out.weight.T)
        )
        _, head_count, _, head_size = keys.shape
        keys = torch.einsum("bhkd,hdw->bhkw", keys * head_size**-0.5, query_weight).flatten(1, 2)
        values = torch.einsum("bhkd,hdw->bhkw", values, output_weight).flatten(1, 2)
        bias = keys.new_zeros(present.shape).masked_fill_(~present, -math.inf)
        return BlockMemory(keys, values, bias.tile(head_count)[..., None])

    def forward(self, x: Tensor, memory: BlockMemory, *, normalize_input: bool = False) -> Tensor:
        """`x` holds full sequences (B · T, width).

        With `normalize_input`, self-attention is added to the normalized `x`, not to `x`.
        """
        probability = self.dropout_probability if self.training else 0.0
        batch_size = len(memory.slot_bias)
        normalized = self.token_norm(x)
        x = normalized if normalize_input else x
        qkv = self._split_heads(self.token_qkv(normalized), batch_size, 3)
        context = compute_causal_attention(qkv, probability).transpose(1, 2).reshape(x.shape)
        x = x + dropout(self.token_out(context), probability, True)

        queries = self.slot_norm(x).view(batch_size, -1, x.shape[1]).mT
        logits = memory.slot_bias.baddbmm(memory.slot_keys, queries)
        weights = logits.view(batch_size, self.head_count, -1, queries.shape[2]).softmax(2)
        context = dropout(weights.view_as(logits), probability, True).mT.bmm(memory.slot_values)
        x = x + dropout(context.view_as(x), probability, True)
        return x + dropout(self.mlp_out(self.mlp_in(self.mlp_norm(x)).relu_()), probability, True)

    def _split_heads(self, projected: Tensor, batch_size: int, part_count: int) -> Tensor:
        """(B · T, part_count · width) -> (part_count, B, heads, T, width / heads)."""
        head_size = projected.shape[-1] // (part_count * self.head_count)
        split = projected.view(batch_size, -1, part_count, self.head_count, head_size)
        return split.permute(2, 0, 3, 1, 4)


def compute_causal_attention(qkv: Tensor, dropout_probability: float) -> Tensor:
    """Return causal self-attention (B, heads, T, d) for `qkv` (3, B, heads, T, d)."""
    queries, keys, values = qkv.contiguous()
    if queries.device.type != "cpu":
        return functional.scaled_dot_product_attention(
            queries, keys, values, None, dropout_probability, True
        )
    # On the CPU the fused kernel is slow with bf16, with dropout, and on AMD. Here a chunk of
    # queries reads only the keys up to its end, which skips most masked entries.
    outputs, end = [], 0
    for chunk in queries.split(_QUERY_CHUNK_SIZE, 2):
        start, end = end, end + chunk.shape[2]
        logits = (chunk * chunk.shape[3] ** -0.5) @ keys[:, :, :end].mT
        logits += chunk.new_full((end - start, end), -math.inf).triu_(start + 1)
        outputs.append(dropout(logits.softmax(3), dropout_probability, True) @ values[:, :, :end])
    return torch.cat(outputs, 2)


def _build_linear(
    input_size: int, output_size: int, gain: float = 1.0, *, bias: bool = False
) -> nn.Linear:
    layer = nn.Linear(input_size, output_size, bias)
    nn.init.xavier_uniform_(layer.weight, gain)
    return layer
