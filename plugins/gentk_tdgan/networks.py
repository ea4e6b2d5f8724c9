"""R, g, G and D. Images are in [0, 1], and codes are keyed by factor."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gentk_tdgan.options import Options

Codes = dict[str, Tensor]


class Encoding(NamedTuple):
    """Input images, with what R computes from them."""

    images: Tensor
    features: Tensor  # at a quarter of the resolution
    codes: Codes

    def select_rows(self, rows: Tensor | list[int]) -> "Encoding":
        codes = {factor: code[rows] for factor, code in self.codes.items()}
        return Encoding(self.images[rows], self.features[rows], codes)


def get_code_sizes(options: Options) -> dict[str, int]:
    """Return each factor's code size, excluding the sketch that ends the identity code."""
    return dict.fromkeys(options.factors, options.code_size) | {
        options.factors[0]: options.identity_size
    }


class Disentangler(nn.Module):
    """R: a shared trunk, and a branch per factor.

    The sketch is not in the paper: a small feature map in the identity code. A vector alone can
    only interpolate between training objects.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.is_light, self.factors = options.architecture == "light", options.factors
        units = (32 if self.is_light else 80) * options.width
        trunk = _build_trunk(options, 6 if self.is_light else 3, units)
        self.early, self.late = trunk[:6], trunk[6:]  # split at a quarter of the resolution
        self.branches = nn.ModuleList(
            nn.Linear(units, code_size) for code_size in get_code_sizes(options).values()
        )
        self.sketch = (
            nn.Conv2d(2 * options.width, options.sketch, 3, 1, 1) if options.sketch else None
        )

    def forward(self, images: Tensor) -> Encoding:
        x = images * 2 - 1
        if self.is_light:  # append an exposure-normalized copy
            normalized = images / (images.mean((1, 2, 3), keepdim=True) + 0.01)
            x = torch.cat([x, 2 * (normalized + 0.01).sqrt() - 2], 1)
        hidden = self.late(early := self.early(x))
        codes = [branch(hidden) for branch in self.branches]
        if self.sketch:
            codes[0] = torch.cat([codes[0], self.sketch(early).permute(0, 2, 3, 1).flatten(1)], 1)
        pairs = zip(self.factors, codes, strict=True)
        return Encoding(images, early, {f: code.float().tanh() for f, code in pairs})


class TagMapper(nn.Module):
    """g: a perceptron per factor. On a one-hot input, its first layer is an embedding."""

    def __init__(self, options: Options, counts: Mapping[str, int]) -> None:
        super().__init__()
        self.factors, self.mlps = options.factors, nn.ModuleList()
        for factor, size in get_code_sizes(options).items():
            sketch = options.sketch * (options.size // 4) ** 2 * (factor == self.factors[0])
            embedding = nn.Embedding(max(counts[factor], 1), size)
            self.mlps.append(nn.Sequential(embedding, nn.ReLU(), nn.Linear(size, size + sketch)))

    def forward(self, tags: Tensor) -> Codes:
        """Map `tags` (B, factors). The code of an UNKNOWN tag is arbitrary and must be masked."""
        return {
            f: self.map_factor(f, indices)
            for f, indices in zip(self.factors, tags.clamp(min=0).T, strict=True)
        }

    def map_factor(self, factor: str, values: Tensor) -> Tensor:
        codes: Tensor = self.mlps[self.factors.index(factor)](values)
        return codes.float().tanh()


class Generator(nn.Module):
    """G: a dense layer for each code, merged, then upsampled. It takes no noise."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        is_light, levels = options.architecture == "light", options.size.bit_length() - 3
        max_multiplier = 8 if is_light else 16
        widths = [
            options.width * min(2**level, max_multiplier) for level in reversed(range(levels))
        ]
        merged = 16 * (options.width if is_light else widths[0])
        self.sizes = get_code_sizes(options)
        self.dense = nn.ModuleList(
            nn.Linear(code_size, merged) for code_size in self.sizes.values()
        )
        self.mix = nn.Sequential()
        if is_light:  # an MLP mixes the codes before the convolutions
            for outputs in (merged, 16 * widths[0]):
                self.mix.extend(
                    [nn.BatchNorm1d(merged), nn.LeakyReLU(0.2), nn.Linear(merged, outputs)]
                )
        body = nn.Sequential()
        for inputs, outputs in itertools.pairwise([*widths, 3]):
            body.extend([nn.BatchNorm2d(inputs), nn.ReLU(True)])
            body.append(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1))
        self.early, self.late = body[:-6], body[-6:]  # split at a quarter of the resolution
        # Color is slow to learn through all layers, so the identity code modulates the last.
        self.modulation = nn.Linear(options.identity_size, widths[-1]) if is_light else None
        if options.sketch:
            self.sketch = nn.Conv2d(options.sketch, widths[-2], 3, 1, 1)
            self.gate = nn.Conv2d(widths[-2], widths[-2], 1)

    def forward(self, codes: Codes) -> Tensor:
        return self.decode_pixels(self.upsample_features(self.decode_features(codes), codes))

    def decode_features(self, codes: Codes) -> Tensor:
        """Return the feature maps at a quarter of the resolution."""
        pairs = zip(self.sizes.items(), self.dense, strict=True)
        initial_features = self.mix(
            torch.stack([dense(codes[f][:, :size]) for (f, size), dense in pairs]).sum(0)
        )
        x: Tensor = self.early(
            initial_features.view(initial_features.shape[0], 4, 4, -1).permute(0, 3, 1, 2)
        )
        identity_factor, size = next(iter(self.sizes.items()))
        if (sketch := codes[identity_factor][:, size:]).numel():  # gated by the other codes
            sketch = sketch.reshape(x.shape[0], *x.shape[2:], -1).permute(0, 3, 1, 2)
            x = x + self.sketch(sketch) * self.gate(x)
        return x

    def upsample_features(self, features: Tensor, codes: Codes) -> Tensor:
        """Return the feature maps at half the resolution."""
        x: Tensor = self.late[:-1](features)
        identity_factor, size = next(iter(self.sizes.items()))
        if self.modulation:
            x = x * (1 + self.modulation(codes[identity_factor][:, :size]))[:, :, None, None]
        return x

    def decode_pixels(self, features: Tensor) -> Tensor:
        images: Tensor = self.late[-1](features)
        return (images.float().tanh() + 1) / 2


class Discriminator(nn.Module):
    """The paper's D: images in [0, 1] -> logits (B, 1). It receives no tags."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        units = 40 * options.width
        self.body = _build_trunk(options, 3, units).append(nn.Linear(units, 1))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.body(images * 2 - 1)
        return logits.float()


def _build_trunk(options: Options, channels: int, units: int) -> nn.Sequential:
    if options.architecture == "paper":  # (multiple of the width, kernel, stride)
        shapes = [(1, 3, 2), (2, 3, 2), (4, 3, 2), (4, 3, 1), (4, 3, 1), (8, 3, 2), (8, 3, 1)]
    else:
        shapes = [(min(2**level, 8), 4, 2) for level in range(options.size.bit_length() - 3)]
    trunk, resolution = nn.Sequential(), options.size
    for multiplier, kernel, stride in shapes:
        trunk.append(
            nn.Conv2d(
                channels, channels := multiplier * options.width, kernel, stride, 1, bias=False
            )
        )
        trunk.extend([nn.BatchNorm2d(channels), nn.LeakyReLU(0.2, True)])
        resolution //= stride
    return trunk.extend(
        [
            nn.Flatten(),
            nn.Linear(channels * resolution**2, units),
            nn.BatchNorm1d(units),
            nn.LeakyReLU(0.2),
        ]
    )
