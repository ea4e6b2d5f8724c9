"""Networks and losses that `fast` and `demo` add to the paper's. See also pairing.py."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import Critic, LightGenerator, LightUNet, remove_checkerboard
from gentk_s2gan.networks import (
    CLASS_COUNT,
    DiscriminatorOutput,
    PaperGenerator,
    get_structure_size,
    to_unit_range,
)
from gentk_s2gan.normals import encode_as_rgb
from gentk_s2gan.options import Options

_FACE_COUNT, _SHARPNESS = 8, 6.0


class LightStructure(nn.Module):
    """Piecewise planar normals: the latent sets 8 directions, and a decoder selects one per pixel.

    This gives flat faces and sharp creases. A small residual adds curvature.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.decoder = build_generator(options, get_structure_size(options), _FACE_COUNT + 3)
        self.faces = nn.Sequential(
            nn.Linear(options.noise_size, 64), nn.SiLU(), nn.Linear(64, 3 * _FACE_COUNT)
        )
        angles = torch.arange(_FACE_COUNT) * (2 * torch.pi / _FACE_COUNT)
        initial_normals = torch.stack([angles.cos(), angles.sin(), torch.ones(_FACE_COUNT)], 1)
        self.faces.get_parameter("2.bias").data.copy_(initial_normals.flatten() / 2)

    def forward(self, z: Tensor) -> Tensor:
        face_logits, residual = remove_checkerboard(self.decoder(z)).split([_FACE_COUNT, 3], 1)
        faces = self.faces(z).float().view(z.shape[0], _FACE_COUNT, 3)
        flat: Tensor = ((_SHARPNESS * face_logits).softmax(1).flatten(2).mT @ faces).mT
        return flat.reshape(residual.shape).add(residual, alpha=0.1)


class LightStyle(nn.Module):
    """A U-Net. The latent is projected to its 4 × 4 feature map, and modulates every level."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.body = LightUNet(3, options.width, options.size.bit_length() - 3, options.noise_size)
        self.seed = nn.Linear(options.noise_size, 16 * self.body.widths[-1], bias=False)
        nn.init.normal_(self.seed.weight, std=options.noise_size**-0.5)

    def forward(self, normals: Tensor, z: Tensor) -> Tensor:
        seed = self.seed(z).view(z.shape[0], 4, 4, -1).permute(0, 3, 1, 2)
        return to_unit_range(remove_checkerboard(self.body(normals, z, seed)))


class LightDiscriminator(nn.Module):
    """One spectrally normalized head on pixels in [0, 1]."""

    def __init__(self, channels: int, resolution: int) -> None:
        super().__init__()
        self.network = Critic([torch.empty(1, channels, resolution, resolution)])

    def forward(self, x: Tensor) -> DiscriminatorOutput:
        (output,) = self.network([x])
        return DiscriminatorOutput(output.logits, output.hidden)


class FeatureFcn(nn.Module):
    """A second FCN, on the backbone's feature maps."""

    def __init__(self, feature_maps: Sequence[Tensor]) -> None:
        super().__init__()
        self.projections = nn.ModuleList(nn.Conv2d(x.shape[1], 64, 1) for x in feature_maps[1:])
        self.body = nn.Sequential(nn.SiLU(), nn.Dropout2d(0.2), nn.Conv2d(64, CLASS_COUNT, 3, 1, 1))

    def forward(self, feature_maps: Sequence[Tensor]) -> Tensor:
        fine, coarse = (
            project(x) for project, x in zip(self.projections, feature_maps[1:], strict=True)
        )
        merged = fine + functional.interpolate(coarse, fine.shape[2:], mode="bilinear")
        logits: Tensor = self.body(merged).float()
        return logits


def build_generator(options: Options, resolution: int, channels: int) -> nn.Module:
    """Return a network from latents to unbounded (B, channels, resolution, resolution)."""
    if options.architecture == "paper":
        return PaperGenerator(options, resolution, channels)
    return LightGenerator(options.noise_size, 3 * options.width // 2, resolution, channels)


def encode_with_creases(normals: Tensor) -> Tensor:
    """Return (B, 4, H, W): `normals` as RGB, and their gradient magnitude, about −0.5 where flat.

    The light structure discriminator is slow to learn the last channel by itself.
    """
    rgb, padded = encode_as_rgb(normals), functional.pad(normals, (0, 1, 0, 1), "replicate")
    squares = (padded[..., 1:, :-1] - normals).square() + (padded[..., :-1, 1:] - normals).square()
    return torch.cat([rgb, 3 * (squares.sum(1, True) + 1e-3).sqrt().sqrt() - 1], 1)


def compute_mode_seeking_loss(
    style_generator: nn.Module, normals: Tensor, z: Tensor, images: Tensor
) -> Tensor:
    """Return |z − z'| / |G(n, z) − G(n, z')| (Mao et al. 2019), where G(n, z) is `images`."""
    other_z = torch.empty_like(z).uniform_(-1, 1)
    distance = functional.l1_loss(2 * style_generator(normals.detach(), other_z), 2 * images)
    return functional.l1_loss(z, other_z) / (distance + 1e-2)
