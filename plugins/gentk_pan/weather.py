"""Synthetic rain and snow: layers of random points, convolved with a streak kernel."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from gentk.nn import full_precision
from gentk.training import to_device

_KERNEL_SIZE, _LAYER_COUNT = 49, 2
Range = tuple[float, float]


@dataclass(frozen=True)
class _WeatherParameters:
    max_degrees: float  # from the vertical
    length: Range  # in pixels, as is the width
    width: Range
    cover: Range  # the fraction of the image covered by one layer


_PARAMETERS = {
    "derain": _WeatherParameters(
        max_degrees=50, length=(6, 46), width=(0.7, 2.6), cover=(0.02, 0.2)
    ),
    "desnow": _WeatherParameters(
        max_degrees=70, length=(0.3, 6), width=(1.2, 7), cover=(0.015, 0.12)
    ),
}


@full_precision
def add_weather(images: Tensor, task: str, rng: torch.Generator | None = None) -> Tensor:
    """Degrade `images` (B, 3, H, W) in [0, 1], each with its own angle, shape, color and blend."""
    parameters, (count, _, height, width) = _PARAMETERS[task], images.shape
    shape = (max(height, _KERNEL_SIZE), max(width, _KERNEL_SIZE))

    def sample_uniform(*size: int) -> Tensor:
        return to_device(torch.rand(count, *size or (1, 1), generator=rng), images.device)

    def sample_log_uniform(bounds: Range) -> Tensor:
        return bounds[0] * (bounds[1] / bounds[0]) ** sample_uniform()

    angle, is_aliased = (
        (2 * sample_uniform() - 1) * math.radians(parameters.max_degrees),
        sample_uniform() < 0.35,
    )
    opacity, transmittance = sample_log_uniform((0.35, 1.0)), images.new_ones(count, height, width)
    for _ in range(_LAYER_COUNT):
        kernel = _build_streak_kernel(
            angle + 0.2 * (sample_uniform() - 0.5),
            sample_log_uniform(parameters.length),
            sample_log_uniform(parameters.width),
            is_aliased,
            sample_uniform(),
        )
        drop_probability = sample_log_uniform(parameters.cover) / kernel.sum((1, 2), keepdim=True)
        intensity_noise = sample_uniform(*shape) / drop_probability  # uniform on [0, 1) at drops
        drops = (intensity_noise < 1) * (1 - 0.8 * sample_uniform() * intensity_noise)
        layer = torch.fft.irfft2(torch.fft.rfft2(drops) * torch.fft.rfft2(kernel, shape), shape)
        transmittance *= 1 - opacity * layer[:, :height, :width].clamp(0, 1)
    cover = (1 - transmittance)[:, None]
    color = (
        sample_log_uniform((0.72, 1.0))[:, None] + 0.1 * (sample_uniform(3, 1, 1) - 0.5)
    ).clamp(max=1)
    # 1 is alpha blending; lower values approach additive blending.
    occlusion = (2 * sample_uniform()[:, None]).clamp(0.3, 1)
    return (images + cover * (color - occlusion * images)).clamp_(0, 1)


def _build_streak_kernel(
    angle: Tensor, length: Tensor, width: Tensor, is_aliased: Tensor, blur: Tensor
) -> Tensor:
    """Return (B, K, K): lines with round caps, antialiased unless `is_aliased`."""
    x = torch.arange(_KERNEL_SIZE, device=angle.device) - _KERNEL_SIZE // 2
    along = x * angle.sin() + x[:, None] * angle.cos()
    across = x * angle.cos() - x[:, None] * angle.sin()
    inside = width / 2 - torch.hypot(across, (along.abs() - length / 2).clamp(min=0))
    fade = 1 - blur * (2 * along / (length + width + 2)).square().clamp(max=1)
    soft = (0.5 + inside / (1 + blur)).clamp(0, 1) * fade
    return torch.where(is_aliased, (inside + (1 - width).clamp(min=0) / 2 > 0).float(), soft)
