"""The mapping between an original image and the square that a model receives."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gentk.data.reading import Fit
from gentk.data.records import Box

IGNORE_LABEL = 255  # the label of pixels outside the crop
_CHUNK_PIXEL_COUNT = 2**18  # pixels labeled at a time


@dataclass(frozen=True)
class Crop:
    """`box` is the square's region in original pixel coordinates. With padding, it exceeds them."""

    size: tuple[int, int]  # upright width and height of the original
    box: Box


def compute_crop_boxes(
    region: Box, size: int, fit: Fit
) -> tuple[Box, tuple[int, int, int, int], Box]:
    """Return the visible part of `region`, its pixel box in the `size` × `size` square, and the
    square's box in original coordinates.
    """
    left, top, right, bottom = region
    width, height = right - left, bottom - top
    if fit == "crop":
        extent = min(width, height)
        left, top = left + (width - extent) / 2, top + (height - extent) / 2
        region = (left, top, left + extent, top + extent)
    if fit != "pad":
        return region, (0, 0, size, size), region
    content_width, content_height = (
        max(1, round(size * extent / max(width, height))) for extent in (width, height)
    )
    x, y = (size - content_width) // 2, (size - content_height) // 2
    step_x, step_y = width / content_width, height / content_height
    left, top = left - x * step_x, top - y * step_y
    square = (left, top, left + size * step_x, top + size * step_y)
    return region, (x, y, x + content_width, y + content_height), square


def compute_label_map(scores: NDArray[np.floating[Any]], crop: Crop) -> NDArray[np.uint8]:
    """Return the argmax (H, W) of `scores` (K, S, S), interpolated bilinearly to the original
    image.

    Pixels outside `crop` get `IGNORE_LABEL`.
    """
    if len(scores) > IGNORE_LABEL:
        raise ValueError(f"A label map holds at most {IGNORE_LABEL} labels, not {len(scores)}.")
    (width, height), (left, top, right, bottom) = crop.size, crop.box
    columns, left_indices, right_indices, right_weights = _compute_interpolation_indices(
        left, right, width, scores.shape[2]
    )
    rows, top_indices, bottom_indices, bottom_weights = _compute_interpolation_indices(
        top, bottom, height, scores.shape[1]
    )
    labels = np.full((height, width), IGNORE_LABEL, np.uint8)
    visible = labels[rows, columns]
    chunk_height = max(1, _CHUNK_PIXEL_COUNT // width)
    for start in range(0, len(visible), chunk_height):
        chunk = slice(start, start + chunk_height)
        max_scores = np.full(visible[chunk].shape, -np.inf, np.float32)
        visible[chunk] = 0
        for label, score in enumerate(scores):
            weight = bottom_weights[chunk, None]
            row_scores = (
                score[top_indices[chunk]] * (1 - weight) + score[bottom_indices[chunk]] * weight
            )
            pixel_scores = (
                row_scores[:, left_indices] * (1 - right_weights)
                + row_scores[:, right_indices] * right_weights
            )
            visible[chunk][pixel_scores > max_scores] = label
            max_scores = np.maximum(max_scores, pixel_scores)
    return labels


def _compute_interpolation_indices(
    start: float, stop: float, length: int, cell_count: int
) -> tuple[slice, NDArray[np.intp], NDArray[np.intp], NDArray[np.float32]]:
    """For one axis, return the visible pixels, their two cells, and the upper cell's weight."""
    first, last = np.ceil(np.array([start, stop]) - 0.5).clip(0, length).astype(int)
    position = (np.arange(first, last) + 0.5 - start) * cell_count / (stop - start) - 0.5
    position = position.clip(0, cell_count - 1)
    lower = position.astype(np.intp)
    upper = np.minimum(lower + 1, cell_count - 1)
    return slice(first, last), lower, upper, (position - lower).astype(np.float32)
