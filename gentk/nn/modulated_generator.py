"""A narrow generator whose every level is modulated by z, after StyleGAN (Karras et al. 2019)."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

_STYLE_SIZE = 256
_RESIDUAL_GAIN = 0.7
_MIN_WIDTH = 12
#: Feature maps below this resolution do not contribute to the output directly.
_MIN_OUTPUT_RESOLUTION = 16


class ModulatedGenerator(nn.Module):
    """z (B, latent_size) -> (B, channels, size, size), before the last activation.

    `size` is a power of two from 32, and `width` is the channel count at 16 × 16. The layers for
    one `size` are a subset of those for a larger one, whose further outputs start at zero: given a
    smaller generator's weights, it generates that one's images, upsampled.
    """

    def __init__(self, latent_size: int, width: int, size: int, channels: int = 3) -> None:
        super().__init__()
        widths = [max(4 * width >> level, _MIN_WIDTH) for level in range(size.bit_length() - 3)]
        self.mapping = nn.Sequential(
            nn.Linear(latent_size, _STYLE_SIZE),
            nn.LeakyReLU(0.2, True),
            nn.Linear(_STYLE_SIZE, _STYLE_SIZE),
            nn.LeakyReLU(0.2, True),
        )
        self.input = nn.Linear(latent_size + _STYLE_SIZE, 16 * widths[0], bias=False)
        nn.init.normal_(self.input.weight, std=0.3)  # BatchNorm follows: this slows its drift
        self.input_norm = nn.BatchNorm2d(widths[0])
        self.levels = nn.ModuleDict()
        for index, (inputs, outputs) in enumerate(itertools.pairwise(widths)):
            resolution = 8 << index
            self.levels[str(resolution)] = _Level(
                latent_size, inputs, outputs, resolution, channels
            )

    def forward(self, z: Tensor) -> Tensor:
        style = self.mapping(z)
        hidden = self.input(torch.cat([z, style], 1)).view(z.shape[0], 4, 4, -1).permute(0, 3, 1, 2)
        hidden = functional.leaky_relu(self.input_norm(hidden), 0.2, True)
        direction = functional.normalize(z)
        images: Tensor | None = None
        for level in self.levels.values():
            hidden, output = level(hidden, style, direction)
            if images is not None:
                output = output + functional.interpolate(images, scale_factor=2, mode="bilinear")
            images = output
        assert images is not None
        return images


class _Level(nn.Module):
    """Doubles the resolution of the feature map, and outputs an image term at twice that."""

    #: z -> per-pixel noise, so that an image is a continuous function of z alone.
    noise_basis: Tensor

    def __init__(
        self, latent_size: int, inputs: int, outputs: int, resolution: int, channels: int
    ) -> None:
        super().__init__()
        self.upsample = _ModulatedConv(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False))
        self.residual = _ModulatedConv(nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False))
        self.output = None
        if resolution >= _MIN_OUTPUT_RESOLUTION:
            self.output = nn.ConvTranspose2d(outputs, channels, 4, 2, 1, bias=False)
            nn.init.normal_(self.output.weight, std=0.02 if resolution == 16 else 0)
        rng = torch.Generator().manual_seed(resolution)  # equal in all instances
        self.register_buffer("noise_basis", torch.randn(latent_size, resolution**2, generator=rng))

    def forward(self, x: Tensor, style: Tensor, direction: Tensor) -> tuple[Tensor, Tensor | None]:
        noise = (direction @ self.noise_basis).view(x.shape[0], 1, 2 * x.shape[2], -1)
        x = self.upsample(x, style, noise)
        x = (x + self.residual(x, style, noise.flip(2))) * _RESIDUAL_GAIN
        return x, None if self.output is None else self.output(x).float()


class _ModulatedConv(nn.Module):
    def __init__(self, convolution: nn.Conv2d | nn.ConvTranspose2d) -> None:
        super().__init__()
        channels = convolution.out_channels
        self.convolution, self.norm = convolution, nn.BatchNorm2d(channels, affine=False)
        self.modulation = nn.Linear(_STYLE_SIZE, 2 * channels)
        self.noise_gain = nn.Parameter(torch.zeros(channels))
        nn.init.normal_(convolution.weight, std=0.02)
        for parameter in self.modulation.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, style: Tensor, noise: Tensor) -> Tensor:
        scale, shift = self.modulation(style)[:, :, None, None].chunk(2, 1)
        x = self.norm(self.convolution(x)) * (1 + scale) + shift
        x = torch.addcmul(x, self.noise_gain[:, None, None].to(x), noise)
        return functional.leaky_relu(x, 0.2, True)
