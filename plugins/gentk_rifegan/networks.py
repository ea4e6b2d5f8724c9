"""The attentional generator."""

import itertools
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import DoublingConv
from gentk_rifegan.attention import EmbeddingMixture, WordContext
from gentk_rifegan.baselines import build_word_attention
from gentk_rifegan.encoders import TextFeatures
from gentk_rifegan.options import Options


@dataclass(frozen=True)
class GeneratorOutput:
    images: list[Tensor]  # one (B, 3, s, s) in [0, 1] per stage
    attention: list[Tensor]  # one (B, N, T, g, g) for F₁ and for F₂, normalized over words
    kl: Tensor


@dataclass(frozen=True)
class StageOutput:
    features: Tensor
    rgb: Tensor  # before the tanh


class Generator(nn.Module):
    """Conditioning augmentation and SAEM, before the stages F₀, F₁ and F₂ of a subclass."""

    augmentation: nn.Module
    first_stage: nn.Module
    next_stages: nn.ModuleList

    def __init__(self, options: Options, text_code_size: int) -> None:
        super().__init__()
        self.noise_size, self.text_code_size = options.noise_size, text_code_size
        self.mixture = EmbeddingMixture(text_code_size, options.uses_self_attention)

    def forward(
        self, text: TextFeatures, z: Tensor, epsilon: Tensor | None = None
    ) -> GeneratorOutput:
        """An image's captions share `z` (B, noise_size), but not `epsilon` (B, N, code size)."""
        # cⱼ = μ(sⱼ) + σ(sⱼ) ⊙ εⱼ, and c = SAEM(c₁, …, c_N)
        mean, log_variance = self.augmentation(text.conditions).float().chunk(2, 2)
        epsilon = torch.randn_like(mean) if epsilon is None else epsilon
        codes = mean + epsilon * (log_variance / 2).exp()
        text_code = self.mixture(codes[:, None], text.caption_mask)[:, 0].float()

        stages, contexts = self.run_stages(text, z, text.interpolate_pairs(text_code))
        kl = compute_kl(mean, log_variance).mean(2).masked_fill(~text.caption_mask, 0)
        return GeneratorOutput(
            images=[(stage.rgb.float().tanh() + 1) / 2 for stage in stages],
            attention=[context.attention for context in contexts],
            kl=kl.sum() / text.caption_mask.sum(),
        )

    def transform_noise(self, noise: Tensor, uniform: Tensor) -> Tensor:
        """Return z of the prior, from Gaussian `noise` (B, noise_size) and `uniform` (B,)."""
        return noise

    def run_stages(
        self, text: TextFeatures, z: Tensor, text_code: Tensor
    ) -> tuple[list[StageOutput], list[WordContext]]:
        """Return the output of every stage, and the word context of F₁ and F₂."""
        raise NotImplementedError


class AttnGenerator(Generator):
    """The paper's generator, in AttnGAN's blocks."""

    def __init__(self, options: Options) -> None:
        super().__init__(options, text_code_size=100)
        width, code_size = options.width, self.noise_size + self.text_code_size
        linear = nn.Linear(options.text_size, 4 * self.text_code_size)
        self.augmentation = nn.Sequential(linear, nn.GLU())
        self.first_stage = FirstStage(code_size, width, options.size // 4)
        self.next_stages = nn.ModuleList(NextStage(width) for _ in range(2))
        for module in (self.augmentation, self.first_stage, self.next_stages):
            initialize_orthogonal(module)
        self.attention = nn.ModuleList(build_word_attention(width, options) for _ in range(2))
        self.context_replaces_features = options.method == "dmgan"

    def run_stages(
        self, text: TextFeatures, z: Tensor, text_code: Tensor
    ) -> tuple[list[StageOutput], list[WordContext]]:
        # h₀ = F₀(z, c), and hᵢ = Fᵢ(hᵢ₋₁, SAEM(F_attn(w₁, hᵢ₋₁), …, F_attn(w_N, hᵢ₋₁)))
        stages, contexts = [self.first_stage(torch.cat([z, text_code], 1))], []
        for attention, stage in zip(self.attention, self.next_stages, strict=True):
            contexts.append(attention(stages[-1].features, text))
            context = contexts[-1].features
            features = context if self.context_replaces_features else stages[-1].features
            stages.append(stage(features, context))
        return stages, contexts


class FirstStage(nn.Module):
    def __init__(self, code_size: int, width: int, resolution: int) -> None:
        super().__init__()
        widths = [width * resolution // size for size in list_resolutions(resolution)]
        seed_size = 2 * 16 * widths[0]
        self.seed = nn.Sequential(
            nn.Linear(code_size, seed_size, bias=False), nn.BatchNorm1d(seed_size), nn.GLU()
        )
        self.up_blocks = nn.Sequential(
            *itertools.starmap(_build_up_block, itertools.pairwise(widths))
        )
        self.to_rgb = build_conv3x3(width, 3)

    def forward(self, code: Tensor) -> StageOutput:
        features = self.up_blocks(unflatten_seed(self.seed(code)))
        return StageOutput(features, self.to_rgb(features))


class NextStage(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.residuals = nn.ModuleList(_build_residual_branch(2 * width) for _ in range(2))
        self.up_block = _build_up_block(2 * width, width)
        self.to_rgb = build_conv3x3(width, 3)

    def forward(self, features: Tensor, context: Tensor) -> StageOutput:
        features = torch.cat([features, context.to(features.dtype)], 1)
        for residual in self.residuals:
            features = features + residual(features)
        features = self.up_block(features)
        return StageOutput(features, self.to_rgb(features))


class GatedBatchNorm(nn.BatchNorm2d):
    """BatchNorm, then a GLU along the last axis, so that the result stays channels-last."""

    def forward(self, input: Tensor) -> Tensor:
        return functional.glu(super().forward(input).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def compute_kl(mean: Tensor, log_variance: Tensor) -> Tensor:
    """Return the KL divergence of N(mean, variance) from N(0, 1), per element."""
    return (mean.square() + log_variance.exp() - 1 - log_variance) / 2


def initialize_orthogonal(network: nn.Module) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.orthogonal_(layer.weight)


def list_resolutions(max_resolution: int) -> list[int]:
    """Return 4, 8, …, `max_resolution`."""
    return [1 << power for power in range(2, max_resolution.bit_length())]


def unflatten_seed(seed: Tensor) -> Tensor:
    """View (B, 16·C) as channels-last (B, C, 4, 4)."""
    return seed.view(len(seed), 4, 4, -1).permute(0, 3, 1, 2)


def build_conv3x3(in_channels: int, out_channels: int) -> nn.Conv2d:
    return nn.Conv2d(in_channels, out_channels, 3, padding=1, bias=False)


def _build_residual_branch(width: int) -> nn.Sequential:
    gated = (build_conv3x3(width, 2 * width), GatedBatchNorm(2 * width))
    return nn.Sequential(*gated, build_conv3x3(width, width), nn.BatchNorm2d(width))


def _build_up_block(in_channels: int, out_channels: int) -> nn.Sequential:
    conv = DoublingConv(in_channels, 2 * out_channels)
    return nn.Sequential(conv, GatedBatchNorm(2 * out_channels))
