"""The stored model: T, or its exponential moving average."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk_pan.extensions import LightGenerator
from gentk_pan.layered_generator import LayeredGenerator
from gentk_pan.networks import InpaintingGenerator, UNet
from gentk_pan.options import Options

Generator = UNet | InpaintingGenerator | LightGenerator | LayeredGenerator


class Pan(nn.Module):
    #: The training targets' mean, as a baseline.
    mean_target: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options, self.generator = options, _build_generator(options)
        self.register_buffer("mean_target", torch.zeros(3, options.size, options.size))

    def forward(self, source: Tensor, style: Tensor | None = None) -> Tensor:
        """Map `source` (B, C, H, W) to RGB, both in [0, 1]. `style` defaults to its mean, 0."""
        style = (
            source.new_zeros(source.shape[0], self.options.style_size) if style is None else style
        )
        return restore_known_pixels(source, run_generator(self.generator, source, style)).clamp(
            0, 1
        )

    def sample_styles(self, rngs: Sequence[torch.Generator]) -> Tensor:
        """Return one style code from N(0, I) per generator in `rngs`."""
        codes = [torch.randn(self.options.style_size, generator=rng) for rng in rngs]
        return torch.stack(codes).to(self.mean_target.device)


def run_generator(generator: Generator, source: Tensor, style: Tensor) -> Tensor:
    """Run T on `source` in [0, 1] of any shape, padded to a multiple of `size_multiple`."""
    height, width = source.shape[2:]
    padding = (0, -width % generator.size_multiple, 0, -height % generator.size_multiple)
    padded = functional.pad(source, padding, "replicate") if any(padding) else source
    output: Tensor = generator(
        (padded * 2 - 1).contiguous(memory_format=torch.channels_last), style
    )
    return (output[..., :height, :width] + 1) / 2


def _build_generator(options: Options) -> Generator:
    if options.generator == "light":
        return LightGenerator(options)
    if options.generator == "layered":
        return LayeredGenerator(options)
    return UNet(options) if options.generator == "unet" else InpaintingGenerator(options)


def restore_known_pixels(source: Tensor, output: Tensor) -> Tensor:
    """Return `output`, with the pixels of `source` outside its hole mask, if it has one."""
    return torch.where(source[:, 3:] > 0, output, source[:, :3]) if source.shape[1] == 4 else output
