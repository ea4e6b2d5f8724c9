"""An extension: a generator with half of AttnGAN's convolutions, each modulated by the code."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import DoublingConv, remove_checkerboard
from gentk_rifegan.attention import WordContext
from gentk_rifegan.baselines import build_word_attention
from gentk_rifegan.encoders import TextFeatures
from gentk_rifegan.networks import (
    Generator,
    StageOutput,
    build_conv3x3,
    list_resolutions,
    unflatten_seed,
)
from gentk_rifegan.options import Options

_STYLE_SIZE, _CONTEXT_SIZE, _ATTENTION_RESOLUTION = 128, 16, 8


class LightGenerator(Generator):
    def __init__(self, options: Options) -> None:
        super().__init__(options, text_code_size=64)
        width, code_size = options.width, self.noise_size + self.text_code_size
        self.text_scale = options.text_scale
        self.augmentation = linear = nn.Linear(options.text_size, 2 * self.text_code_size)
        nn.init.constant_(linear.bias[self.text_code_size :], -3)  # a small initial variance
        self.style = nn.Sequential(nn.Linear(code_size, _STYLE_SIZE), nn.LeakyReLU(0.2))
        self.first_stage = LightFirstStage(code_size, 2 * width, options.size // 4)
        self.next_stages = nn.ModuleList(
            [LightNextStage(2 * width, width), LightNextStage(width, None)]
        )
        self.attention = nn.ModuleList(
            build_word_attention(channels, options, _CONTEXT_SIZE)
            for channels in (2 * width, width)
        )

    def run_stages(
        self, text: TextFeatures, z: Tensor, text_code: Tensor
    ) -> tuple[list[StageOutput], list[WordContext]]:
        # A fixed norm keeps the text from dominating z, for any caption count.
        text_code = functional.normalize(text_code) * self.text_scale * self.text_code_size**0.5
        code = torch.cat([z, text_code], 1)
        code = torch.cat([code, self.style(code).float()], 1)
        stages, contexts = [self.first_stage(code)], []
        for attention, stage in zip(self.attention, self.next_stages, strict=True):
            features = stages[-1].features
            pooled = functional.avg_pool2d(features, features.shape[2] // _ATTENTION_RESOLUTION)
            contexts.append(attention(pooled, text))
            stages.append(stage(stages[-1], contexts[-1].features, code))
        return stages, contexts


class LightFirstStage(nn.Module):
    def __init__(self, code_size: int, width: int, resolution: int) -> None:
        super().__init__()
        widths = [width * min(2, resolution // size) for size in list_resolutions(resolution)]
        seed = nn.Linear(code_size, 16 * widths[0], bias=False)
        nn.init.normal_(seed.weight, std=0.2)  # before BatchNorm, this lowers the effective rate
        norm = nn.BatchNorm1d(16 * widths[0], affine=False)
        self.seed = nn.Sequential(seed, norm, nn.LeakyReLU(0.2))
        self.up_blocks = nn.ModuleList(
            ModulatedBlock(DoublingConv(*channels)) for channels in itertools.pairwise(widths)
        )
        self.to_rgb = _build_rgb_layer(width, 3, 1)

    def forward(self, code: Tensor) -> StageOutput:
        features = unflatten_seed(self.seed(code[:, :-_STYLE_SIZE]))
        for block in self.up_blocks:
            features = block(features, code)
        return StageOutput(features, self.to_rgb(features))


class LightNextStage(nn.Module):
    """Adds detail to the upsampled image of the previous stage.

    Without `out_channels` the features are not upsampled, and the detail is a pixel shuffle.
    """

    def __init__(self, in_channels: int, out_channels: int | None) -> None:
        super().__init__()
        self.shuffles_pixels = out_channels is None
        self.context_projection = nn.Conv2d(_CONTEXT_SIZE, in_channels, 1)
        self.blocks = nn.ModuleList([ModulatedBlock(build_conv3x3(in_channels, in_channels))])
        if out_channels is None:
            self.to_rgb = _build_rgb_layer(in_channels, 3 * 4, 3)
            with torch.no_grad():  # the four sub-pixels start equal
                for parameter in self.to_rgb.parameters():
                    parameter.copy_(parameter[:3].repeat_interleave(4, 0))
        else:
            self.blocks.append(ModulatedBlock(DoublingConv(in_channels, out_channels)))
            self.to_rgb = _build_rgb_layer(out_channels, 3, 1)

    def forward(self, previous: StageOutput, context: Tensor, code: Tensor) -> StageOutput:
        context = self.context_projection(context)
        features = previous.features + functional.interpolate(context, previous.features.shape[2:])
        for block in self.blocks:
            features = block(features, code)
        detail = self.to_rgb(features).float()
        if self.shuffles_pixels:
            detail = remove_checkerboard(functional.pixel_shuffle(detail, 2))
        upsampled = functional.interpolate(previous.rgb.float(), None, 2, "bilinear")
        return StageOutput(features, detail + upsampled)


class ModulatedBlock(nn.Module):
    """`conv`, BatchNorm with a scale and shift from the style, and leaky ReLU."""

    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d, style_size: int = _STYLE_SIZE) -> None:
        super().__init__()
        self.conv = conv
        self.norm = nn.BatchNorm2d(conv.out_channels, affine=False)
        self.modulation = nn.Linear(style_size, 2 * conv.out_channels)
        nn.init.normal_(conv.weight, std=0.03)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)

    def forward(self, features: Tensor, code: Tensor) -> Tensor:
        """The style is the last `style_size` columns of `code`."""
        style = code[:, -self.modulation.in_features :]
        scale, shift = self.modulation(style)[:, :, None, None].chunk(2, 1)
        features = self.norm(self.conv(features))
        return functional.leaky_relu(torch.addcmul(shift, features, 1 + scale), 0.2, True)


def _build_rgb_layer(in_channels: int, out_channels: int, kernel_size: int) -> nn.Conv2d:
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, padding=kernel_size // 2)
    with torch.no_grad():
        conv.weight.mul_(0.3)
    return conv
