"""Compositing the decoder's output into the edited region of an original image."""

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from gentk.data import Crop
from gentk.nn import full_precision
from gentk.report import to_image
from gentk_slate.geometry import apply_box_blur, resize_maps

_MASK_THRESHOLD = 0.3
_MARGIN_FRACTION = 1 / 32  # of the image; covers an object's outline and the mask's error


def compute_edit_alpha(mask: Tensor) -> Tensor:
    """Return an alpha (n, n) that is 1 on `mask` (n, n) and a margin, and then falls to 0."""
    margin = max(1, round(_MARGIN_FRACTION * len(mask)))
    region = (apply_box_blur((mask > _MASK_THRESHOLD).float(), margin) > 0).float()
    return region.maximum(apply_box_blur(region, 1).float())


@full_precision
def match_boundary_colors(
    decoded: Tensor, image: Tensor, alpha: Tensor, inserted_mask: Tensor
) -> Tensor:
    """Shift the colors of `decoded` (3, S, S) so that it continues `image` where `alpha` ends.

    The decoder's error outside the edit is interpolated into it, except under `inserted_mask`.
    `alpha` and `inserted_mask` are (n, n).
    """
    weights = (alpha < 1).float()[None]
    error = functional.adaptive_avg_pool2d(image - decoded, len(alpha))
    correction = _interpolate_holes(weights * error, weights) * (1 - inserted_mask)
    return (decoded + resize_maps(correction, image.shape[-1])).clamp(0, 1)


def paste_edit(
    original: Image.Image, decoded: Tensor, alpha: Tensor, crop: Crop
) -> tuple[Image.Image, Image.Image]:
    """Blend `decoded` into `crop.box` of `original`. Return the result and its full-size alpha."""
    left, top, right, bottom = map(round, crop.box)
    size = (max(1, right - left), max(1, bottom - top))
    opacity = to_image(alpha.expand(3, -1, -1)).convert("L").resize(size, Image.Resampling.BILINEAR)
    pixels = to_image(decoded).resize(size, Image.Resampling.BICUBIC)
    result, full_alpha = original.copy(), Image.new("L", original.size)
    result.paste(pixels, (left, top), opacity)
    full_alpha.paste(opacity, (left, top))
    return result, full_alpha


def _interpolate_holes(weighted_values: Tensor, weights: Tensor) -> Tensor:
    """Push-pull interpolation of `weighted_values` (C, n, n) where `weights` (1, n, n) are 0."""
    values = weighted_values / (weights + 1e-6)
    if (resolution := weights.shape[-1]) == 1:
        return values
    coarse = _interpolate_holes(
        *(functional.adaptive_avg_pool2d(x, resolution // 2) for x in (weighted_values, weights))
    )
    return torch.lerp(resize_maps(coarse, resolution), values, (2 * weights).clamp(max=1))
