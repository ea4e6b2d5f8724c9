"""An extension: a modulated residual generator that starts from a layout.

F₀, F₁ and F₂ give 16, 32 and 64 px at every `--size`. Each doubling beyond that appends a stage
that starts as plain upsampling, so that `--init` can grow a smaller model.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import remove_checkerboard
from gentk_rifegan.attention import WordContext
from gentk_rifegan.baselines import build_word_attention
from gentk_rifegan.encoders import TextFeatures
from gentk_rifegan.layout import LAYOUT_CHANNELS, LayoutLatents
from gentk_rifegan.light_generator import ModulatedBlock
from gentk_rifegan.networks import (
    Generator,
    StageOutput,
    build_conv3x3,
    unflatten_seed,
)
from gentk_rifegan.options import Options

_STYLE_SIZE, _CONTEXT_SIZE, _ATTENTION_RESOLUTION = 256, 16, 8
#: The leading components of z that also enter the style and the seed.
_MAX_GLOBAL_SIZE = 32


class LayoutGenerator(Generator):
    def __init__(self, options: Options) -> None:
        super().__init__(options, text_code_size=64)
        width, self.size, self.text_scale = options.width, options.size, options.text_scale
        self.global_size = min(self.noise_size, _MAX_GLOBAL_SIZE)
        self.latents = LayoutLatents(self.noise_size, options.text_size)
        self.augmentation = linear = nn.Linear(options.text_size, 2 * self.text_code_size)
        nn.init.constant_(linear.bias[self.text_code_size :], -3)  # a small initial variance
        self.style = nn.Sequential(
            nn.Linear(self.global_size + self.text_code_size, _STYLE_SIZE),
            nn.LeakyReLU(0.2),
            nn.Linear(_STYLE_SIZE, _STYLE_SIZE),
            nn.LeakyReLU(0.2),
        )
        self.first_stage = _SeedStage(self.global_size + _STYLE_SIZE, 3 * width)
        channel_counts = (3 * width, 2 * width)
        self.next_stages = nn.ModuleList(_Stage(count, count - width) for count in channel_counts)
        self.attention = nn.ModuleList(
            build_word_attention(count, options, _CONTEXT_SIZE) for count in channel_counts
        )
        self.context_projections = nn.ModuleList(
            nn.Conv2d(_CONTEXT_SIZE, count, 1) for count in channel_counts
        )
        self.refiners = nn.ModuleList(
            _Stage(width >> level, width >> level + 1, rgb_gain=0)
            for level in range(options.size.bit_length() - 7)
        )

    def transform_noise(self, noise: Tensor, uniform: Tensor) -> Tensor:
        return self.latents.transform_noise(noise, uniform)

    def run_stages(
        self, text: TextFeatures, z: Tensor, text_code: Tensor
    ) -> tuple[list[StageOutput], list[WordContext]]:
        # A fixed norm keeps the text from dominating z, for any caption count.
        text_code = functional.normalize(text_code) * self.text_scale * self.text_code_size**0.5
        global_z = z[:, : self.global_size]
        style = self.style(torch.cat([global_z, text_code], 1)).float()
        layout = self.latents.decode_latents(z, text.interpolate_pairs(text.average_conditions()))
        stages, contexts = [self.first_stage(torch.cat([global_z, style], 1), layout, style)], []
        for attention, projection, stage in zip(
            self.attention, self.context_projections, self.next_stages, strict=True
        ):
            features = stages[-1].features
            pooled = functional.avg_pool2d(features, features.shape[2] // _ATTENTION_RESOLUTION)
            contexts.append(attention(pooled, text))
            context = functional.interpolate(projection(contexts[-1].features), features.shape[2:])
            stages.append(stage(features + context, stages[-1].rgb, style))
        for stage in self.refiners:
            stages.append(stage(stages[-1].features, stages[-1].rgb, style))
        if self.size == 32:
            stages = [StageOutput(x.features, functional.avg_pool2d(x.rgb, 2)) for x in stages]
        return stages[-3:], contexts


class _SeedStage(nn.Module):
    def __init__(self, code_size: int, channels: int) -> None:
        super().__init__()
        self.seed = nn.Linear(code_size, 16 * channels, bias=False)
        nn.init.normal_(self.seed.weight, std=0.2)  # before BatchNorm, this lowers the step size
        self.norm = nn.BatchNorm2d(channels)
        self.layout_projection = nn.Conv2d(LAYOUT_CHANNELS, channels, 3, padding=1)
        self.up_block = ModulatedBlock(
            nn.ConvTranspose2d(channels, channels, 4, 2, 1, bias=False), _STYLE_SIZE
        )
        self.residual = ModulatedBlock(build_conv3x3(channels, channels), _STYLE_SIZE)
        self.to_rgb = _SubpixelRgb(channels, gain=0.3)

    def forward(self, code: Tensor, layout: Tensor, style: Tensor) -> StageOutput:
        features = functional.leaky_relu(self.norm(unflatten_seed(self.seed(code))), 0.2)
        features = 0.5 * self.up_block(features, style) + self.layout_projection(layout)
        features = 0.7 * (features + self.residual(features, style))
        return StageOutput(features, self.to_rgb(features))


class _Stage(nn.Module):
    """Doubles the resolution, and adds detail to the upsampled image of the previous stage."""

    def __init__(self, in_channels: int, out_channels: int, rgb_gain: float = 0.3) -> None:
        super().__init__()
        conv = nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1, bias=False)
        self.up_block = ModulatedBlock(conv, _STYLE_SIZE)
        self.residual = ModulatedBlock(build_conv3x3(out_channels, out_channels), _STYLE_SIZE)
        self.to_rgb = _SubpixelRgb(out_channels, rgb_gain)

    def forward(self, features: Tensor, rgb: Tensor, style: Tensor) -> StageOutput:
        features = self.up_block(features, style)
        features = 0.7 * (features + self.residual(features, style))
        upsampled = functional.interpolate(rgb, scale_factor=2, mode="bilinear")
        return StageOutput(features, upsampled + self.to_rgb(features))


class _SubpixelRgb(nn.Module):
    """RGB at twice the resolution of the features. The four sub-pixels start equal."""

    def __init__(self, channels: int, gain: float) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels, 3 * 4, 3, padding=1)
        with torch.no_grad():
            for parameter in self.conv.parameters():
                parameter.copy_(gain * parameter[:3].repeat_interleave(4, 0))

    def forward(self, features: Tensor) -> Tensor:
        return remove_checkerboard(functional.pixel_shuffle(self.conv(features).float(), 2))
