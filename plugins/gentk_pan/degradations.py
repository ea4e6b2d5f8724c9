"""Synthesis of T's input from images (B, 3, H, W) in [0, 1]: weather, edges or a hole."""

import torch
from torch import Tensor
from torch.nn import functional

from gentk.nn import full_precision
from gentk.training import to_device
from gentk_pan.options import WEATHER
from gentk_pan.weather import add_weather

#: The paper masks the central 56 of 128 pixels, with this color.
HOLE_FRACTION, _FILL_COLOR = 56 / 128, (117, 104, 123)


def degrade_images(images: Tensor, task: str, rng: torch.Generator | None = None) -> Tensor:
    """Return the sources for the targets `images`. For in-painting, the hole is central."""
    if task in WEATHER:
        return add_weather(images, task, rng)
    if task == "edges":
        return detect_edges(images)
    return mask_holes(images, build_central_hole(*images.shape[2:]).to(images.device))


def mask_holes(images: Tensor, holes: Tensor) -> Tensor:
    """Return (B, 4, H, W): `images` with `holes` set to the fill color, then the hole mask."""
    fill_color = to_device(torch.tensor(_FILL_COLOR)[:, None, None] / 255, images.device)
    holes = holes.expand(images.shape[0], 1, -1, -1)
    source = torch.cat([torch.where(holes, fill_color, images), holes], 1)
    return source.contiguous(memory_format=torch.channels_last)


def build_central_hole(height: int, width: int) -> Tensor:
    """Return a boolean mask (1, 1, height, width) of the central square."""
    hole_size = max(1, round(HOLE_FRACTION * min(height, width)))
    top, left = (height - hole_size) // 2, (width - hole_size) // 2
    hole = torch.zeros(1, 1, height, width, dtype=torch.bool)
    hole[..., top : top + hole_size, left : left + hole_size] = True
    return hole


def sample_holes(count: int, size: int) -> Tensor:
    """Return masks (count, 1, size, size): in turn the central hole, a box, blobs and strokes."""
    positions = (torch.arange(size) + 0.5) / size
    center, half_size = 0.2 + 0.6 * torch.rand(2, count, 1), 0.08 + 0.22 * torch.rand(2, count, 1)
    rows, columns = (positions - center).abs() < half_size
    boxes = (rows[:, :, None] & columns[:, None])[:, None]
    smooth_noise = functional.interpolate(torch.randn(count, 1, 5, 5), size, mode="bicubic")
    coverage = torch.rand(count, 1, 1, 1)
    blobs, strokes = (
        smooth_noise > 0.4 + 0.8 * coverage,
        smooth_noise.abs() < 0.06 + 0.25 * coverage,
    )
    candidates = torch.stack(
        [build_central_hole(size, size).expand_as(boxes), boxes, blobs, strokes]
    )
    return candidates[(torch.arange(count) + torch.randint(4, ())) % 4, torch.arange(count)]


@full_precision
def detect_edges(images: Tensor) -> Tensor:
    """Return black lines on white: the local maxima of the blurred gradient, as in Canny."""
    x = functional.pad(images, [3] * 4, "replicate")
    for _ in range(4):
        x = functional.avg_pool2d(x, 2, 1)
    gradient_x = (x[..., 1:-1, 2:] - x[..., 1:-1, :-2]).square().mean(1, keepdim=True)
    gradient_y = (x[..., 2:, 1:-1] - x[..., :-2, 1:-1]).square().mean(1, keepdim=True)
    magnitude = (gradient_x + gradient_y).sqrt()
    is_peak_x, is_peak_y = (
        magnitude >= functional.max_pool2d(magnitude, window, 1, padding)
        for window, padding in (((1, 3), (0, 1)), ((3, 1), (1, 0)))
    )
    is_strong = magnitude > (1.2 * magnitude.mean((2, 3), keepdim=True)).clamp(min=0.02)
    return 1 - (
        is_strong & torch.where(gradient_x > gradient_y, is_peak_x, is_peak_y)
    ).float().expand_as(images)
