"""Two narrow generators that learn in minutes. Each leaves its last activation to the caller."""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional


class LightGenerator(nn.Module):
    """z -> (B, channels, size, size), with `width` channels at 16 × 16."""

    def __init__(self, noise_size: int, width: int, size: int, channels: int = 3) -> None:
        super().__init__()
        widths = [max(4 * width >> level, 12) for level in range(size.bit_length() - 3)]
        self.seed = nn.Linear(noise_size, 16 * widths[0], bias=False)
        self.body = nn.Sequential(nn.BatchNorm2d(widths[0]), nn.LeakyReLU(0.2, True))
        for inputs, outputs in itertools.pairwise(widths):
            self.body.extend(
                [*_build_upsampling_block(inputs, outputs), *_build_conv_block(outputs)]
            )
        self.body.append(nn.ConvTranspose2d(widths[-1], channels, 4, 2, 1))
        for layer in self.body:
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)
        nn.init.normal_(self.seed.weight, std=0.3)  # batch norm follows: this only slows its drift

    def forward(self, z: Tensor) -> Tensor:
        images: Tensor = self.body(self.seed(z).view(z.shape[0], 4, 4, -1).permute(0, 3, 1, 2))
        return images.float()


class LightUNet(nn.Module):
    """(B, inputs, H, W) -> (B, outputs, H, W), at first zero. A style code modulates each level."""

    def __init__(
        self, inputs: int, width: int, levels: int, style_size: int = 0, outputs: int = 3
    ) -> None:
        super().__init__()
        self.widths = widths = [width * min(level + 1, 4) for level in range(levels)]
        self.down = nn.ModuleList(
            _append_norm_and_activation(nn.Conv2d(a, b, 4, 2, 1, bias=False))
            for a, b in itertools.pairwise([inputs, *widths])
        )
        self.mix = nn.ModuleList(map(_build_conv_block, widths))
        self.up = nn.ModuleList(
            _build_upsampling_block(b, a) for a, b in itertools.pairwise(widths)
        )
        self.modulation = nn.ModuleList(
            nn.Linear(style_size, 2 * level_width) for level_width in widths if style_size
        )
        self.output = nn.Conv2d(width, 4 * outputs, 3, 1, 1)
        for weight in (*self.modulation.parameters(), *self.output.parameters()):
            nn.init.zeros_(weight)

    def forward(self, x: Tensor, style: Tensor, deepest: Tensor | None = None) -> Tensor:
        """H and W are multiples of 2^levels. `deepest` is added to the smallest feature map."""
        skips = []
        for down in self.down:
            skips.append(x := down(x))
        x = x if deepest is None else x + deepest
        for level in reversed(range(len(skips))):
            merged = self.up[level](x) + skips[level] if level < len(self.up) else x
            if self.modulation:
                scale, shift = self.modulation[level](style)[:, :, None, None].chunk(2, 1)
                merged = torch.addcmul(shift, merged, 1 + scale)
            x = merged + self.mix[level](merged)
        return functional.pixel_shuffle(self.output(x).float(), 2)


def remove_checkerboard(images: Tensor) -> Tensor:
    """Apply a 2 × 2 mean to (B, C, H, W). A backbone hardly responds to that artifact."""
    return functional.avg_pool2d(functional.pad(images, (0, 1, 0, 1), "replicate"), 2, 1)


def _build_upsampling_block(inputs: int, outputs: int) -> nn.Sequential:
    return _append_norm_and_activation(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False))


def _build_conv_block(channels: int) -> nn.Sequential:
    return _append_norm_and_activation(nn.Conv2d(channels, channels, 3, 1, 1, bias=False))


def _append_norm_and_activation(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(layer, nn.BatchNorm2d(layer.out_channels), nn.LeakyReLU(0.2, True))
