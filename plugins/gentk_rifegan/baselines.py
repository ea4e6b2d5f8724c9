"""DM-GAN (Zhu et al. 2019). AttnGAN needs no code: it is RiFeGAN with one caption."""

import torch
from torch import Tensor, nn

from gentk_rifegan.attention import WordAttention, WordContext
from gentk_rifegan.encoders import TextFeatures
from gentk_rifegan.options import Options


class DynamicMemory(nn.Module):
    """Replaces word attention. It reads one caption, and its result replaces the features r."""

    def __init__(self, channels: int, text_size: int, projected_size: int | None = None) -> None:
        super().__init__()
        width = projected_size or channels
        self.query = nn.Linear(channels, width) if projected_size else nn.Identity()
        self.word_gate = nn.Linear(text_size, 1, bias=False)
        self.image_gate = nn.Linear(width, 1, bias=False)
        self.word_memory = nn.Linear(text_size, 2 * width)
        self.image_memory = nn.Linear(width, 2 * width)
        self.key, self.value = nn.Linear(2 * width, width), nn.Linear(2 * width, width)
        self.response_gate = nn.Linear(2 * width, 1)

    def forward(self, features: Tensor, text: TextFeatures) -> WordContext:
        r, words, mask = self.query(features.flatten(2).mT), text.words[:, 0], text.mask[:, 0]
        # Write: gᵢ = σ(a·wᵢ + b·r̄), and mᵢ = gᵢ ReLU(W wᵢ) + (1 − gᵢ) ReLU(V r̄)
        r_mean = r.detach().mean(1, keepdim=True)
        g = (self.word_gate(words) + self.image_gate(r_mean)).sigmoid()
        memory = g * self.word_memory(words).relu() + (1 - g) * self.image_memory(r_mean).relu()
        # Read: oⱼ = Σᵢ softmaxᵢ(rⱼ·ReLU(K mᵢ)) ReLU(U mᵢ)
        logits = self.key(memory).relu() @ r.mT
        attention = logits.masked_fill(~mask[..., None], -1e4).softmax(1)
        o = text.interpolate_pairs(attention.mT @ self.value(memory).relu())
        # Respond: hⱼ = σ(c·[rⱼ, oⱼ] + d), and rⱼ ← hⱼ oⱼ + (1 − hⱼ) rⱼ
        h = self.response_gate(torch.cat([r, o], 2)).sigmoid()
        response = (h * o + (1 - h) * r).unflatten(1, features.shape[2:]).permute(0, 3, 1, 2)
        return WordContext(response, attention[:, None].unflatten(3, features.shape[2:]))


def build_word_attention(
    channels: int, options: Options, projected_size: int | None = None
) -> nn.Module:
    if options.method == "dmgan":
        return DynamicMemory(channels, options.text_size, projected_size)
    return WordAttention(channels, options, projected_size)
