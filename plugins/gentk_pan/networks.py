"""The paper's transformation networks T and discriminator D.

T maps (B, C, H, W) in [−1, 1] to RGB in [−1, 1], and ignores its `style` argument. H and W must be
multiples of its `size_multiple`. D takes a list: images in [0, 1], then any feature maps.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import dropout, initialize_dcgan
from gentk_pan.options import Options


class UNet(nn.Module):
    """T. Each skip connection is taken before its layer's BatchNorm."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        widths = [options.width * min(2**level, 8) for level in range(options.levels)]
        self.size_multiple, self.receptive_radius = 2**options.levels, 3 * 2**options.levels
        self.dropout_probability = 0.5 if options.method == "pix2pix" else 0.0
        inputs = itertools.pairwise([count_input_channels(options), *widths])
        self.down = nn.ModuleList(nn.Conv2d(a, b, 3, 2, 1) for a, b in inputs)
        self.down_norms = nn.ModuleList(nn.BatchNorm2d(width) for width in widths[:-1])
        skip_widths = [2 * width for width in widths[:-1]] + widths[-1:]
        outputs = zip(skip_widths[::-1], [*widths[-2::-1], 3], strict=True)
        self.up = nn.ModuleList(nn.ConvTranspose2d(a, b, 4, 2, 1) for a, b in outputs)
        self.up_norms = nn.ModuleList(nn.BatchNorm2d(width) for width in widths[-2::-1])
        initialize_dcgan(self, first_std=0.05)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        skips = []
        for down, norm in zip(self.down, self.down_norms, strict=False):
            skips.append(down(x))
            x = functional.leaky_relu(norm(skips[-1]), 0.2, inplace=True)
        x = self.down[-1](x).relu()
        for level, (up, norm) in enumerate(zip(self.up, self.up_norms, strict=False)):
            x = dropout(norm(up(x)), self.dropout_probability if level < 3 else 0.0, self.training)
            # With ReLU last, BatchNorm's gradient would be a strided slice, which is slow.
            x = torch.cat([x.relu_(), skips.pop().relu()], 1)
        return torch.tanh(self.up[-1](x).float())


class InpaintingGenerator(nn.Module):
    """T for in-painting: from an image to its central half, without skip connections."""

    size_multiple, receptive_radius = 32, 0

    def __init__(self, options: Options) -> None:
        super().__init__()
        width, resolution = options.width, options.size // 32
        down, up = [3, width, width, 2 * width, 4 * width, 8 * width], [8, 4, 2, 1]
        units, self.body = 4000 * width // 64, nn.Sequential()
        for a, b in itertools.pairwise(down):
            self.body.extend([nn.Conv2d(a, b, 4, 2, 1), nn.BatchNorm2d(b), nn.LeakyReLU(0.2, True)])
        self.body.extend([nn.Conv2d(down[-1], units, resolution), nn.LeakyReLU(0.2, True)])
        self.body.append(nn.ConvTranspose2d(units, down[-1], resolution))
        for a, b in itertools.pairwise([*(width * multiplier for multiplier in up), 3]):
            self.body.extend([nn.BatchNorm2d(a), nn.ReLU(True), nn.ConvTranspose2d(a, b, 4, 2, 1)])
        initialize_dcgan(self, first_std=0.05)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        patch = torch.tanh(self.body(x[:, :3]).float())
        return functional.pad(patch, [x.shape[-1] // 4] * 4)


def count_input_channels(options: Options) -> int:
    """Return 3, or 4 for in-painting, whose last channel is the hole mask."""
    return 4 if options.task == "inpaint" else 3


@dataclass(frozen=True)
class DiscriminatorOutput:
    logits: list[Tensor]  # one tensor per head
    hidden: list[Tensor]  # H₁ to H₄


class PanDiscriminator(nn.Module):
    """D, for inputs of the shape of `example` (B, C, S, S)."""

    def __init__(self, options: Options, example: Tensor) -> None:
        super().__init__()
        width, (channels, resolution) = options.width, example.shape[1:3]
        self.stages = nn.ModuleList([nn.Sequential(nn.Conv2d(channels, width, 3, 1, 1), nn.Tanh())])
        channels = width
        for shapes in (((2, 2), (2, 1), (4, 2)), ((4, 1), (8, 2)), ((8, 1), (8, 2))):
            self.stages.append(stage := nn.Sequential())
            for multiplier, stride in shapes:
                stage.extend(build_conv_block(channels, channels := multiplier * width, 3, stride))
        stride = 1 if options.generator == "bottleneck" else 2
        cell_count = (-(-resolution // (16 * stride))) ** 2
        self.logit = nn.Sequential(
            nn.Conv2d(channels, 8, 3, stride, 1), nn.Flatten(), nn.Linear(8 * cell_count, 1)
        )
        initialize_dcgan(self, first_std=0.5)

    def forward(self, inputs: Sequence[Tensor]) -> DiscriminatorOutput:
        x, hidden = inputs[0] * 2 - 1, []
        for stage in self.stages:
            hidden.append(x := stage(x))
        return DiscriminatorOutput([self.logit(x).float()], hidden)


def build_conv_block(inputs: int, outputs: int, kernel: int, stride: int) -> list[nn.Module]:
    norm = nn.BatchNorm2d(outputs, track_running_stats=False)  # D is used only in training
    return [nn.Conv2d(inputs, outputs, kernel, stride, 1), norm, nn.LeakyReLU(0.2, True)]
