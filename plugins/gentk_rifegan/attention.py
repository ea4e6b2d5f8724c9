"""Word attention, and self-attentional embedding mixtures (SAEM) over captions."""

from dataclasses import dataclass

from torch import Tensor, nn

from gentk_rifegan.encoders import TextFeatures
from gentk_rifegan.options import Options

_HEAD_COUNT = 4


@dataclass(frozen=True)
class WordContext:
    features: Tensor  # (B, C, g, g)
    attention: Tensor  # (B, N, T, g, g)


class EmbeddingMixture(nn.Module):
    """SAEM: self-attention across captions, without positions, then their masked maximum."""

    def __init__(self, width: int, self_attention: bool) -> None:
        super().__init__()
        self.self_attention = self_attention
        if self_attention:
            self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
            self.expand, self.contract = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
            for parameter in (*self.out.parameters(), *self.contract.parameters()):
                nn.init.zeros_(parameter)  # the mixture starts as the plain maximum

    def forward(self, x: Tensor, caption_mask: Tensor) -> Tensor:
        """Mix `x` (B, P, N, D) at P positions under `caption_mask` (B, N), into (B, P, D)."""
        is_empty = ~caption_mask[:, None, :, None]
        if self.self_attention:
            q, k, v = self.qkv(x).unflatten(3, (3, _HEAD_COUNT, -1)).permute(3, 0, 1, 4, 2, 5)
            logits = (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(is_empty.mT[:, None], -1e4)
            x = x + self.out((logits.softmax(4) @ v).transpose(2, 3).flatten(3))
            x = x + self.contract(self.expand(x).relu())
        return x.masked_fill(is_empty, -1e4).amax(2)


class WordAttention(nn.Module):
    """F_attn: each position takes a weighted sum of each caption's words, and SAEM mixes them.

    With `projected_size`, queries and values have their own projections to that width.
    """

    def __init__(self, channels: int, options: Options, projected_size: int | None = None) -> None:
        super().__init__()
        width = projected_size or channels
        self.query = nn.Linear(channels, width) if projected_size else nn.Identity()
        self.key = nn.Linear(options.text_size, width, bias=False)
        self.value = nn.Linear(options.text_size, width) if projected_size else None
        self.mixture = EmbeddingMixture(width, options.uses_self_attention)

    def forward(self, features: Tensor, text: TextFeatures) -> WordContext:
        batch_size, _, height, width = features.shape
        queries, keys = self.query(features.flatten(2).mT), self.key(text.words)
        logits = (keys.flatten(1, 2) @ queries.mT).view(*text.mask.shape, -1)
        attention = logits.masked_fill(~text.mask[..., None], -1e4).softmax(2)
        contexts = attention.mT @ (self.value(text.words) if self.value else keys)
        mixed = text.interpolate_pairs(self.mixture(contexts.transpose(1, 2), text.caption_mask))
        mixed = mixed.view(batch_size, height, width, -1).permute(0, 3, 1, 2)
        return WordContext(mixed, attention.unflatten(3, (height, width)))
