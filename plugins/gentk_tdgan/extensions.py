"""What `fast` adds: paired augmentation, joint decoding and a light discriminator."""

import dataclasses

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import Critic
from gentk_tdgan.batches import PairBatch
from gentk_tdgan.model import TdGan
from gentk_tdgan.networks import Codes, Encoding
from gentk_tdgan.options import Options
from gentk_tdgan.tags import UNKNOWN

_AUGMENTATION_PROBABILITY = 0.75


class LightDiscriminator(nn.Module):
    """The D of `--architecture light`: images in [0, 1] -> patch logits (B, patches)."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.body = Critic([torch.empty(1, 3, options.size, options.size)])

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.body([images])[0].logits
        return logits.float()


def decode_jointly(
    model: TdGan, image_codes: Codes, tag_codes: Codes, source: Encoding, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return G(R(x)) and G(g(C)) from one call. BatchNorm then couples their gradients."""
    codes = {f: torch.cat([image_codes[f], tag_codes[f]]) for f in image_codes}
    images = model.decode_images(codes, source, weights)
    count = len(next(iter(image_codes.values())))
    generated, from_tags = images.split([count, len(images) - count])
    return generated, from_tags


def augment_pairs(batch: PairBatch, options: Options) -> PairBatch:
    """Rescale and recolor both images of a pair identically, and mark their identity unknown.

    There is no flip or rotation, since those would change tags such as the view.
    """
    count, device = len(batch.images), batch.images.device
    is_augmented = torch.rand(count, device=device) < _AUGMENTATION_PROBABILITY
    noise = (2 * torch.rand(count, 13, device=device) - 1) * is_augmented[:, None]
    scales = 0.1 * noise[:, :1] + 0.05 * noise[:, 1:3]
    if options.rescale_probability < 1:
        scales *= torch.rand(count, 1, device=device) < options.rescale_probability
    affine = functional.pad(torch.diag_embed(1 + scales), (0, 1))
    offsets, gain = 0.25 * noise[:, 3:12].view(count, 3, 3), 1 + 0.15 * noise[:, 12:, None]
    fixed_color = noise.new_ones(3)
    if options.fixed_color == "dominant":  # usually the backdrop; + 0.05 maps black to gray
        fixed_color = (
            find_dominant_color(batch.images[:, :, ::4, ::4].movedim(1, 3).flatten(0, 2)) + 0.05
        )
    axis = functional.normalize(fixed_color, dim=0)
    offsets -= (offsets * axis).sum(2, True) * axis  # multiples of `fixed_color` keep their hue
    color_matrix = (torch.eye(3, device=device) + offsets) * gain

    def transform_images(images: Tensor) -> Tensor:
        grid = functional.affine_grid(affine, list(images.shape), align_corners=False)
        pixels = functional.grid_sample(images, grid, "bilinear", "border", False).flatten(2)
        return (color_matrix @ pixels).clamp_(0, 1).view(images.shape)

    tags = batch.tags.clone()
    tags[:, 0].masked_fill_(is_augmented, UNKNOWN)
    with torch.autocast(device.type, enabled=False):
        images, target_images = map(transform_images, (batch.images, batch.target_images))
    return dataclasses.replace(batch, images=images, tags=tags, target_images=target_images)


def find_dominant_color(pixels: Tensor) -> Tensor:
    """Return the mean of those `pixels` (N, 3) that are in the fullest of 8³ color bins."""
    levels = (pixels * 7.99).long()
    bins = 64 * levels[:, 0] + 8 * levels[:, 1] + levels[:, 2]
    counts = pixels.new_zeros(512).index_add_(0, bins, torch.ones_like(pixels[:, 0]))
    return (pixels * (bins == counts.argmax())[:, None]).sum(0) / counts.max()
