"""A transformer block that decodes one position at a time, with a key-value cache."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import repeated_linear
from gentk_slate.transformer import Block, BlockMemory

#: Selects one position of a sequence. A tensor (1,) does so without changing any shape.
type PositionIndex = slice | Tensor


class CachedBlock:
    """Computes `block` without dropout or gradients, for sequences of up to `length` tokens.

    Operator calls cost more than their arithmetic here. So weights and layouts are prepared
    once, and the residual stream is updated in place.
    """

    def __init__(
        self, block: Block, memory: BlockMemory, length: int, *, normalize_input: bool
    ) -> None:
        batch_size, _, width = memory.slot_keys.shape
        self._normalize_input = normalize_input
        self._norms = [*map(_bind_norm, (block.token_norm, block.slot_norm, block.mlp_norm))]
        self._linears = [
            repeated_linear(layer, batch_size)
            for layer in (block.token_qkv, block.token_out, block.mlp_in, block.mlp_out)
        ]
        self._slot_keys, self._slot_bias = memory.slot_keys.mT.contiguous(), memory.slot_bias.mT
        self._slot_values = memory.slot_values.contiguous()
        self._cache = memory.slot_keys.new_zeros(
            batch_size, 2, block.head_count, length, width // block.head_count
        )
        self._keys, self._values = self._cache.unbind(1)

    def decode_position(self, x: Tensor, index: PositionIndex) -> Tensor:
        """Return the output (B, width) for the input `x` at `index`. `x` is overwritten."""
        token_norm, slot_norm, mlp_norm = self._norms
        token_qkv, token_out, mlp_in, mlp_out = self._linears
        batch_size, head_count, _, head_size = self._keys.shape
        normalized = token_norm(x)
        x = normalized if self._normalize_input else x
        qkv = token_qkv(normalized).view(batch_size, 3, head_count, 1, head_size)
        context = self._attend_to_cache(qkv, index)
        x += token_out(context.reshape(batch_size, -1))

        row = x.unsqueeze(1)
        logits = self._slot_bias.baddbmm(slot_norm(row), self._slot_keys)
        weights = logits.view(batch_size, head_count, -1).softmax(2).view_as(logits)
        row.baddbmm_(weights, self._slot_values)
        return x.add_(mlp_out(mlp_in(mlp_norm(x)).relu_()))

    def _attend_to_cache(self, qkv: Tensor, index: PositionIndex) -> Tensor:
        """Store the key and value of `qkv` at `index`, and attend to the positions up to it."""
        self._cache[:, :, :, index] = qkv.narrow(1, 1, 2)
        keys, values, is_visible = self._keys, self._values, None
        if isinstance(index, slice):
            keys, values = keys.narrow(2, 0, index.stop), values.narrow(2, 0, index.stop)
        else:
            is_visible = torch.arange(keys.shape[2], device=index.device)[None] <= index
        return functional.scaled_dot_product_attention(qkv.select(1, 0), keys, values, is_visible)


def _bind_norm(norm: nn.LayerNorm) -> Callable[[Tensor], Tensor]:
    return functools.partial(
        torch.layer_norm,
        normalized_shape=norm.normalized_shape,
        weight=norm.weight,
        bias=norm.bias,
        eps=norm.eps,
    )
