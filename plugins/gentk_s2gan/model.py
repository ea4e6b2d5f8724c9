"""The stored model: the generators, the FCN and the image discriminator."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import full_precision, remove_checkerboard
from gentk_s2gan.extensions import LightDiscriminator, LightStructure, LightStyle, build_generator
from gentk_s2gan.networks import (
    CLASS_COUNT,
    Fcn,
    PaperDiscriminator,
    PaperStyle,
    get_structure_size,
    to_unit_normals,
    to_unit_range,
)
from gentk_s2gan.normals import encode_as_rgb, get_valid_mask, resize_normals
from gentk_s2gan.options import Options
from gentk_s2gan.primitives import PrimitiveStructure


class Generators(nn.Module):
    """The structure and style generators, or a baseline's single generator."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options, self.is_factorized = options, options.method == "s2gan"
        if self.is_factorized:
            is_light = options.architecture == "light"
            self.structure = _build_structure_generator(options)
            self.style = LightStyle(options) if is_light else PaperStyle(options)
        else:
            self.baseline = build_generator(
                options, options.size, 6 if options.method == "rgbn" else 3
            )

    def forward(self, structure_noise: Tensor, style_noise: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return images and their normals (None for `dcgan`). A baseline ignores `style_noise`."""
        if self.is_factorized:
            normals = resize_normals(
                to_unit_normals(self.structure(structure_noise)), self.options.size
            )
            return self.style(normals, style_noise), normals
        output = self.baseline(structure_noise)
        output = remove_checkerboard(output) if self.options.architecture == "light" else output
        return to_unit_range(output[:, :3]), to_unit_normals(output[:, 3:]) if output.shape[
            1
        ] > 3 else None


class S2Gan(nn.Module):
    #: (40, 3) unit vectors.
    codebook: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options, self.generators = options, Generators(options)
        self.fcn = None if options.method == "dcgan" else Fcn(options)
        self.discriminator = build_image_discriminator(options)
        self.register_buffer("codebook", torch.zeros(CLASS_COUNT, 3))

    def sample_latents(self, rngs: Sequence[torch.Generator]) -> Tensor:
        """Return one latent from U(−1, 1) per generator in `rngs`."""
        latents = [torch.rand(self.options.noise_size, generator=rng) for rng in rngs]
        return torch.stack(latents).to(self.codebook.device) * 2 - 1

    def generate_batch(self, count: int) -> tuple[Tensor, Tensor | None]:
        """Return `count` images and their normals, using the device's global generator."""
        z = self.codebook.new_empty(2 * count, self.options.noise_size).uniform_(-1, 1)
        return self.generators.forward(*z.chunk(2))

    @full_precision
    def assign_classes(self, normals: Tensor, resolution: int) -> Tensor:
        """Return the index of each pixel's nearest codebook vector, or −1 for an invalid normal."""
        downscaled = resize_normals(normals, resolution)
        return (
            (downscaled.permute(0, 2, 3, 1) @ self.codebook.T)
            .argmax(3)
            .where(get_valid_mask(downscaled), -1)
        )

    def compute_normal_loss(self, logits: Tensor, normals: Tensor) -> Tensor:
        """Return the cross-entropy of an FCN's `logits`, averaged over the valid pixels."""
        targets = self.assign_classes(normals, logits.shape[-1])
        total = functional.cross_entropy(logits, targets, ignore_index=-1, reduction="sum")
        return total / (targets >= 0).sum().clamp(min=1)

    def predict_normals(self, images: Tensor) -> Tensor | None:
        if not self.fcn:
            return None
        expected = torch.einsum("bkhw,kc->bchw", self.fcn(images).softmax(1), self.codebook)
        return resize_normals(functional.normalize(expected), images.shape[-1])


def _build_structure_generator(options: Options) -> nn.Module:
    resolution = get_structure_size(options)
    if options.uses_primitives:
        return PrimitiveStructure(options.noise_size, resolution)
    if options.architecture == "light":
        return LightStructure(options)
    return build_generator(options, resolution, 3)


def build_image_discriminator(options: Options) -> nn.Module:
    channels = 3 if options.method == "dcgan" else 6
    if options.architecture == "light":
        return LightDiscriminator(channels, options.size)
    return PaperDiscriminator(options, channels, options.size)


def concatenate_normals(images: Tensor, normals: Tensor | None) -> Tensor:
    """Return the image discriminator's input, in [0, 1]."""
    return images if normals is None else torch.cat([images, encode_as_rgb(normals)], 1)
