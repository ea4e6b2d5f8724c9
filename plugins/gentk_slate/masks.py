"""From attention maps to masks that follow the image's edges, at any resolution."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gentk.data import Crop
from gentk.nn import full_precision
from gentk_slate.geometry import compute_interpolation_weights, get_cell_centers

UNLABELED = 255  # the label of pixels outside the model's crop
_COLOR_SCALE = 0.03
_NEIGHBOR_OFFSETS = [
    (dilation * y, dilation * x)
    for dilation in (1, 2)
    for y in (-1, 0, 1)
    for x in (-1, 0, 1)
    if y or x
]
_GUIDED_FILTER_EPSILON = 1e-3
_PIXELS_PER_BAND = 2**15


@full_precision
def refine_masks(masks: Tensor, images: Tensor, iteration_count: int) -> Tensor:
    """Diffuse `masks` (B, K, n, n) between neighboring pixels of similar color in `images`."""
    resolution = masks.shape[-1]
    red, green, blue = functional.adaptive_avg_pool2d(images, resolution).unbind(1)
    # Chroma has more weight than lightness, which shading changes within one object.
    channels = [(red + green + blue) / 3, 1.5 * (red - green), 1.5 * ((red + green) / 2 - blue)]
    colors = torch.stack(channels, 1)

    def list_neighbors(maps: Tensor) -> list[Tensor]:
        padded = functional.pad(maps, (2, 2, 2, 2), mode="replicate")
        return [
            padded.narrow(2, 2 + y, resolution).narrow(3, 2 + x, resolution)
            for y, x in _NEIGHBOR_OFFSETS
        ]

    distances = (torch.stack(list_neighbors(colors)) - colors).square().sum(2, True).sqrt()
    weights = (-distances / _COLOR_SCALE).softmax(0)
    for _ in range(iteration_count):
        neighbors, masks = list_neighbors(masks), torch.zeros_like(masks)
        for weight, neighbor in zip(weights, neighbors, strict=True):
            masks.addcmul_(weight, neighbor)
    return masks


@full_precision
def upsample_masks(masks: Tensor, images: Tensor) -> Tensor:
    """Return `masks` (B, K, n, n) at the resolution of `images`, summing to 1 over K."""
    if masks.shape[-1] == images.shape[-1]:
        return masks
    positions = get_cell_centers(images.shape[-1], images.device)
    weights = compute_interpolation_weights(positions, masks.shape[-1])
    filters = (
        _resample_columns(_fit_guided_filter(*pair), weights)
        for pair in zip(masks, images, strict=True)
    )
    scores = [_apply_guided_filter(*pair, weights) for pair in zip(filters, images, strict=True)]
    return functional.normalize(torch.stack(scores).clamp(min=0), p=1)


@full_precision
def compute_label_map(
    masks: Tensor, image: Tensor, original: NDArray[np.uint8], crop: Crop, *, is_guided: bool
) -> Tensor:
    """Return the slot index of each pixel of `original` (H, W, 3), as uint8 (H, W) on the CPU.

    Args:
        masks: (K, n, n), for the region `crop.box`. Pixels outside it are UNLABELED.
        image: (3, S, S), the model's input for that region.
        is_guided: Upsample along the edges of `original`, and not bilinearly.
    """
    masks, image = masks.cpu(), image.cpu()
    rows, columns = compute_pixel_positions(crop)
    if is_guided and max(crop.size) > masks.shape[-1]:
        coefficients = _fit_guided_filter(masks, image)
    else:
        coefficients = functional.pad(masks[:, None], (0, 0, 0, 0, 3, 0))
    labels = torch.full((len(rows), len(columns)), UNLABELED, dtype=torch.uint8)
    inner_rows, inner_columns = _find_inner_range(rows), _find_inner_range(columns)
    rows, columns = rows[inner_rows], columns[inner_columns]
    pixels = original[inner_rows, inner_columns]
    row_weights, column_weights = (
        compute_interpolation_weights(axis, masks.shape[-1]) for axis in (rows, columns)
    )
    coefficients = _resample_columns(coefficients, column_weights)
    for band in _iterate_bands(len(rows), len(columns)):
        colors = torch.from_numpy(pixels[band].transpose(2, 0, 1).copy()) / 255
        cells = row_weights[band].any(0).nonzero()[:, 0]  # a band reads few rows of the masks
        scores = _apply_guided_filter(coefficients[:, :, cells], colors, row_weights[band, cells])
        labels[inner_rows, inner_columns][band] = _find_first_maximum(scores)
    return labels


def compute_pixel_positions(crop: Crop) -> tuple[Tensor, Tensor]:
    """Return the model's coordinates of the rows (H,) and columns (W,) of an original image."""
    (width, height), (left, top, right, bottom) = crop.size, crop.box
    return (
        (torch.arange(height) + 0.5 - top) * (2 / (bottom - top)) - 1,
        (torch.arange(width) + 0.5 - left) * (2 / (right - left)) - 1,
    )


def _fit_guided_filter(masks: Tensor, image: Tensor) -> Tensor:
    """Return (K, 4, n, n): per pixel, the affine map from RGB to each mask (He and Sun, 2015)."""

    def average_locally(maps: Tensor) -> Tensor:
        return functional.avg_pool2d(maps, 3, 1, 1, count_include_pad=False)

    colors = functional.adaptive_avg_pool2d(image, masks.shape[-1])
    color_mean, mask_mean = average_locally(colors), average_locally(masks)[:, None]
    covariance = average_locally(colors[:, None] * colors) - color_mean[:, None] * color_mean
    cross_covariance = average_locally(masks[:, None] * colors) - mask_mean * color_mean
    regularizer = _GUIDED_FILTER_EPSILON * torch.eye(3, device=masks.device)
    inverse = torch.linalg.inv(covariance.permute(2, 3, 0, 1) + regularizer)
    weights = torch.einsum("yxcd,kdyx->kcyx", inverse, cross_covariance)
    biases = mask_mean - (weights * color_mean).sum(1, keepdim=True)
    return average_locally(torch.cat([weights, biases], 1))


def _resample_columns(coefficients: Tensor, weights: Tensor) -> Tensor:
    """(K, 4, n, n) -> (4, K, n, W), for interpolation `weights` (W, n)."""
    return coefficients.transpose(0, 1) @ weights.T


def _apply_guided_filter(coefficients: Tensor, pixels: Tensor, row_weights: Tensor) -> Tensor:
    """Return scores (K, H, W) for `pixels` (3, H, W), from the result of `_resample_columns`."""
    scores = row_weights @ coefficients[3]
    for channel in range(3):
        scores = scores.addcmul(row_weights @ coefficients[channel], pixels[channel])
    return scores


def _find_inner_range(positions: Tensor) -> slice:
    """Return the indices of the ascending `positions` that lie in [−1, 1]."""
    return slice(int((positions < -1).sum()), int((positions <= 1).sum()))


def _find_first_maximum(scores: Tensor) -> Tensor:
    """Return `scores.argmax(0)` for (K, H, W). torch vectorizes `amax` but not `argmax`."""
    ranks = torch.arange(len(scores), 0.0, -1)[:, None, None]
    return len(scores) - scores.eq_(scores.amax(0)).mul_(ranks).amax(0)


def _iterate_bands(height: int, width: int) -> Iterator[slice]:
    band_height = max(1, _PIXELS_PER_BAND // max(1, width))
    return (slice(start, start + band_height) for start in range(0, height, band_height))
