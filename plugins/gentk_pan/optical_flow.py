"""Dense optical flow by pyramidal Lucas-Kanade. A flow (1, 2, H, W) is (x, y) in pixels."""

import torch
from torch import Tensor
from torch.nn import functional

_MIN_LEVEL_SIZE, _ITERATION_COUNT = 12, 3
#: Where the mean squared gradient is below this, the flow stays near that of the coarser level.
_DAMPING = 1e-5


def estimate_flow(current: Tensor, previous: Tensor, weights: Tensor) -> Tensor:
    """Return the flow with which `warp_maps` aligns `previous` to `current`, both (1, C, H, W).

    The flow is interpolated where `weights` (1, 1, H, W) is 0.
    """
    height, width = current.shape[2:]
    if min(height, width) < 2 * _MIN_LEVEL_SIZE:
        flow = current.new_zeros(1, 2, height, width)
    else:
        shape = (height // 2, width // 2)
        halved = (
            functional.interpolate(maps, shape, mode="bilinear", antialias=True)
            for maps in (current, previous, weights)
        )
        flow = resize_flow(estimate_flow(*halved), height, width)
    padded = functional.pad(current, [1] * 4, "replicate")
    dx = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
    dy = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
    weights = -functional.max_pool2d(-weights, 3, 1, 1)  # a gradient reads its neighbors

    def sum_windows(*products: Tensor) -> Tensor:
        return blur_maps(weights * torch.stack([x.mean(1) for x in products], 1), 3)

    xx, xy, yy = sum_windows(dx * dx, dx * dy, dy * dy).split(1, 1)
    xx, yy = xx + _DAMPING, yy + _DAMPING
    for _ in range(_ITERATION_COUNT):
        u, v = flow.split(1, 1)
        error = current - warp_maps(previous, flow)
        residual = dx * u + dy * v + error * find_visible_pixels(flow)
        bx, by = sum_windows(dx * residual, dy * residual).split(1, 1)
        bx, by = bx + _DAMPING * u, by + _DAMPING * v
        flow = torch.cat([yy * bx - xy * by, xx * by - xy * bx], 1) / (xx * yy - xy * xy)
    return flow


def resize_flow(flow: Tensor, height: int, width: int) -> Tensor:
    scale = torch.tensor([width / flow.shape[3], height / flow.shape[2]])[:, None, None]
    return functional.interpolate(flow * scale, (height, width), mode="bilinear")


def warp_maps(maps: Tensor, flow: Tensor) -> Tensor:
    """Sample `maps` (1, C, H, W) at each pixel's position plus `flow`."""
    grid = _compute_sampling_grid(flow)
    return functional.grid_sample(maps, grid, "bicubic", "border", align_corners=False)


def find_visible_pixels(flow: Tensor) -> Tensor:
    """Return a mask (1, 1, H, W) of the pixels that `flow` maps inside the image."""
    return (_compute_sampling_grid(flow).abs() <= 1).all(3)[:, None]


def blur_maps(maps: Tensor, radius: int) -> Tensor:
    """Apply a box filter of `radius` twice to `maps` (1, C, H, W)."""
    maps = functional.pad(maps, [2 * radius] * 4, "replicate")
    for dimension in (2, 2, 3, 3):
        maps = maps.unfold(dimension, 2 * radius + 1, 1).mean(4)
    return maps


def _compute_sampling_grid(flow: Tensor) -> Tensor:
    height, width = flow.shape[2:]
    x = (flow[:, 0] + torch.arange(width) + 0.5) / width
    y = (flow[:, 1] + torch.arange(height)[:, None] + 0.5) / height
    return 2 * torch.stack([x, y], 3) - 1
