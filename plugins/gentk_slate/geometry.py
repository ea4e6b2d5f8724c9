"""Image coordinates (y, x), in [-1, 1] between the outer edges, and resampling of square maps."""

import torch
from torch import Tensor


def get_cell_centers(cell_count: int, device: torch.device) -> Tensor:
    """Return the coordinates (cell_count,) of the cell centers on one axis."""
    return (torch.arange(cell_count, device=device) + 0.5) * (2 / cell_count) - 1


def build_coordinate_grid(resolution: int, device: torch.device) -> Tensor:
    """Return the coordinates (2, resolution²) of all cell centers, in row-major order."""
    axis = get_cell_centers(resolution, device)
    return torch.cartesian_prod(axis, axis).view(-1, 2).T.contiguous()


def compute_interpolation_weights(positions: Tensor, cell_count: int) -> Tensor:
    """Return the weights (..., cell_count) that interpolate a row of cells at `positions`.

    Bilinear resampling is then two small matrix products, which is faster than `grid_sample`.
    """
    index = ((positions + 1) * (cell_count / 2) - 0.5).clamp(0, cell_count - 1)
    return (1 - (index[..., None] - torch.arange(cell_count, device=index.device)).abs()).relu()


def resize_maps(maps: Tensor, resolution: int) -> Tensor:
    """Resample `maps` (..., n, n) bilinearly to (..., resolution, resolution)."""
    if maps.shape[-1] == resolution:
        return maps
    positions = get_cell_centers(resolution, maps.device)
    weights = compute_interpolation_weights(positions, maps.shape[-1])
    return weights @ maps @ weights.T


def translate_map(values: Tensor, offset: Tensor) -> Tensor:
    """Shift `values` (n, n) by `offset` (y, x), and fill the uncovered cells with zero."""
    positions = get_cell_centers(len(values), values.device) - offset[:, None]
    weights = compute_interpolation_weights(positions, len(values))
    rows, columns = weights * (positions.abs() <= 1)[..., None]
    translated: Tensor = rows @ values @ columns.T
    return translated.float()


def apply_box_blur(maps: Tensor, radius: int) -> Tensor:
    """Average `maps` (..., n, n) over a zero-padded box of 2 · `radius` + 1 cells per axis."""
    index = torch.arange(maps.shape[-1], device=maps.device)
    box = (index[:, None] - index).abs().le(radius).div(2 * radius + 1)
    return box @ maps @ box


def to_sequence(maps: Tensor) -> Tensor:
    """(B, C, h, w) -> (B, h·w, C). This is a view if `maps` is channels-last."""
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def to_feature_map(sequence: Tensor, resolution: int) -> Tensor:
    """(B, resolution², C) -> (B, C, resolution, resolution)."""
    return sequence.reshape(sequence.shape[0], resolution, resolution, -1).permute(0, 3, 1, 2)


def get_encoder_stride(image_size: int) -> int:
    """Return the power of two that reduces `image_size` to a grid of 32 to 63 cells per axis."""
    return 1 << max(0, (image_size // 32).bit_length() - 1)
