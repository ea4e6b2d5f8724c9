"""The paper's networks. Images are in [0, 1], and latents in [−1, 1].

The layers follow its tables, with their widths at `--width 64`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gentk.nn import initialize_dcgan
from gentk_s2gan.options import Options

CLASS_COUNT = 40
#: A width, then a kernel and a stride. A stride of ½ is a 4 × 4 transposed convolution.
Layer = tuple[int, int, float]


def upsample_layer(width: int) -> Layer:
    return (width, 4, 0.5)


class PaperGenerator(nn.Module):
    """The structure generator. With other output channels, also the baselines' generator."""

    def __init__(self, options: Options, resolution: int, channels: int) -> None:
        super().__init__()
        self.seed = _LatentProjection(options.noise_size, options.width, resolution // 8)
        early: list[Layer] = [upsample_layer(128), (128, 3, 1), (256, 3, 1), (512, 3, 1)]
        late: list[Layer] = [(512, 3, 1), upsample_layer(256), (128, 3, 1), upsample_layer(64)]
        self.body = build_conv_stack(options, 64, early) + build_conv_stack(
            options, 512, late, leaky=True
        )
        self.body.append(nn.Conv2d(options.width, channels, 5, 1, 2))
        initialize_dcgan(self, include_linear=False)

    def forward(self, z: Tensor) -> Tensor:
        output: Tensor = self.body(self.seed(z))
        return output.float()


class PaperStyle(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.geometry = build_conv_stack(options, None, [(64, 5, 2), (128, 5, 2)])
        self.noise = build_conv_stack(options, 64, [upsample_layer(64), upsample_layer(64)])
        self.noise.insert(
            0, _LatentProjection(options.noise_size, options.width, options.size // 16)
        )
        late: list[Layer] = [
            (512, 3, 1),
            upsample_layer(256),
            upsample_layer(128),
            upsample_layer(64),
        ]
        self.body = build_conv_stack(options, 192, [(256, 3, 1), (512, 3, 2)])
        self.body += build_conv_stack(options, 512, late, leaky=True).append(
            nn.Conv2d(options.width, 3, 5, 1, 2)
        )
        initialize_dcgan(self, include_linear=False)

    def forward(self, normals: Tensor, z: Tensor) -> Tensor:
        return to_unit_range(self.body(torch.cat([self.geometry(normals), self.noise(z)], 1)))


@dataclass(frozen=True)
class DiscriminatorOutput:
    logits: Tensor
    hidden: list[Tensor]


class PaperDiscriminator(nn.Module):
    """For images or normals in [0, 1], or both concatenated."""

    def __init__(
        self, options: Options, channels: int, resolution: int, *, is_structure: bool = False
    ) -> None:
        super().__init__()
        shapes = [
            (64, 5, 2),
            (128, 5, 1 if is_structure else 2),
            (256, 3, 2),
            (512, 3, 2),
            (128, 3, 1),
        ]
        self.layers = nn.ModuleList()
        for depth, (width, kernel, stride) in enumerate(shapes):
            layer = nn.Conv2d(
                channels, channels := width * options.width // 64, kernel, stride, kernel // 2
            )
            self.layers.append(
                nn.Sequential(layer, nn.LeakyReLU(0.2), nn.Dropout2d(0.2 if depth in (2, 3) else 0))
            )
            resolution = -(-resolution // stride)
        self.logit = nn.Sequential(
            nn.Flatten(), nn.Dropout(0.5), nn.Linear(channels * resolution**2, 1)
        )
        initialize_dcgan(self, include_linear=False)

    def forward(self, x: Tensor) -> DiscriminatorOutput:
        x, hidden = x * 2 - 1, []
        for layer in self.layers:
            hidden.append(x := layer(x))
        return DiscriminatorOutput(self.logit(x).float(), hidden)


class Fcn(nn.Module):
    """Maps images (B, 3, S, S) to logits (B, 40, S/4, S/4) of the codebook's classes."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        if options.architecture == "paper":
            # The paper's 11 × 11, stride 4 layer on an image enlarged fourfold is this 3 × 3 one.
            first = build_conv_stack(options, None, [(96, 3, 1)])
            first[0] = nn.Conv2d(3, 96 * options.width // 64, 3, 1, 17, bias=False)
            self.body = first.append(nn.MaxPool2d(3, 2))
            self.body += build_conv_stack(options, 96, [(256, 5, 1)]).append(nn.MaxPool2d(3, 2))
            middle: list[Layer] = [(384, 3, 1), (384, 3, 1), (256, 3, 1)]
            self.body += build_conv_stack(options, 256, middle).append(nn.MaxPool2d(3, 2))
            self.body += build_conv_stack(options, 256, [(1024, 6, 1), upsample_layer(512)])
            last = 512
        else:
            down: list[Layer] = [
                (32, 4, 2),
                (64, 4, 2),
                (128, 4, 2),
                (128, 3, 1),
                (128, 3, 1),
                upsample_layer(64),
            ]
            self.body, last = build_conv_stack(options, None, down), 64
        self.body.append(nn.Conv2d(last * options.width // 64, CLASS_COUNT, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.body(images * 2 - 1).float()
        resolution = images.shape[-1] // 4
        margin = (logits.shape[-1] - resolution) // 2  # the paper's padding reaches past the image
        return logits[..., margin : margin + resolution, margin : margin + resolution]


def get_structure_size(options: Options) -> int:
    """Return the structure generator's resolution. The paper's is 72 for images of 128."""
    return (
        8 * -(-9 * options.size // 128)
        if options.architecture == "paper"
        else max(options.size // 2, 32)
    )


def to_unit_range(output: Tensor) -> Tensor:
    return (output.float().tanh() + 1) / 2


def to_unit_normals(output: Tensor) -> Tensor:
    return nn.functional.normalize(output.float().tanh())


class _LatentProjection(nn.Module):
    def __init__(self, noise_size: int, channels: int, resolution: int) -> None:
        super().__init__()
        self.dense, self.resolution = nn.Linear(noise_size, channels * resolution**2), resolution
        self.norm = nn.BatchNorm2d(channels)

    def forward(self, z: Tensor) -> Tensor:
        return torch.relu(
            self.norm(
                self.dense(z)
                .view(z.shape[0], self.resolution, self.resolution, -1)
                .permute(0, 3, 1, 2)
            )
        )


def build_conv_stack(
    options: Options, input_width: int | None, layers: Sequence[Layer], *, leaky: bool = False
) -> nn.Sequential:
    """Return convolutions with BatchNorm. An `input_width` of None means 3 channels."""
    stack, channels = nn.Sequential(), input_width * options.width // 64 if input_width else 3
    for width, kernel, stride in layers:
        output_channels = width * options.width // 64
        stack.append(
            nn.ConvTranspose2d(channels, output_channels, kernel, 2, 1, bias=False)
            if stride < 1
            else nn.Conv2d(
                channels, output_channels, kernel, int(stride), (kernel - 1) // 2, bias=False
            )
        )
        stack.extend(
            [nn.BatchNorm2d(channels := output_channels), nn.LeakyReLU(0.2 if leaky else 0.0, True)]
        )
    return stack
