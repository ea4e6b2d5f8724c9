"""Full-reference image metrics, from two tensors (B, 3, H, W) in [0, 1] to scores (B,).

They work in double precision on 8-bit values, channel by channel, with unpadded windows.
"""

import functools

import torch
from torch import Tensor

_C1, _C2 = (0.01 * 255) ** 2, (0.03 * 255) ** 2
_EPSILON, _VISUAL_NOISE_VARIANCE = 1e-10, 2.0
#: The PSNR of identical images, instead of infinity.
MAX_PSNR = 100.0
#: By metric, the minimum height and width that its windows require.
MIN_IMAGE_SIZES = {"psnr": 1, "ssim": 11, "uqi": 8, "vif": 41}


def psnr(output: Tensor, target: Tensor) -> Tensor:
    error = (_quantize_pixels(output) - _quantize_pixels(target)).square().flatten(1).mean(1)
    return (10 * (255**2 / error).log10()).clamp(max=MAX_PSNR)


def ssim(output: Tensor, target: Tensor) -> Tensor:
    """Wang et al. 2004, with an 11 × 11 Gaussian window of σ = 1.5."""
    a, b, var_a, var_b, cov = _compute_local_moments(
        _quantize_pixels(target), _quantize_pixels(output), 11, 1.5
    )
    index = (2 * a * b + _C1) * (2 * cov + _C2) / ((a**2 + b**2 + _C1) * (var_a + var_b + _C2))
    return index.mean((1, 2, 3))


def uqi(output: Tensor, target: Tensor) -> Tensor:
    """Wang and Bovik 2002, with a flat 8 × 8 window. A factor that would be 0 / 0 is 1."""
    a, b, var_a, var_b, cov = _compute_local_moments(
        _quantize_pixels(target), _quantize_pixels(output), 8, None
    )

    def divide_or_one(numerator: Tensor, denominator: Tensor) -> Tensor:
        return torch.where(denominator > _EPSILON, numerator / denominator, 1.0)

    return (divide_or_one(2 * a * b, a**2 + b**2) * divide_or_one(2 * cov, var_a + var_b)).mean(
        (1, 2, 3)
    )


def vif(output: Tensor, target: Tensor) -> Tensor:
    """Sheikh and Bovik 2006, in the pixel domain.

    A constant channel has no information and is excluded. A constant target gives NaN.
    """
    a, b = _quantize_pixels(target), _quantize_pixels(output)
    output_information, target_information = a.new_zeros(a.shape[:2]), a.new_zeros(a.shape[:2])
    for window_size in (17, 9, 5, 3):
        if window_size < 17:
            a, b = (
                _filter_images(image, window_size, window_size / 5)[..., ::2, ::2]
                for image in (a, b)
            )
        _, _, var_a, var_b, cov = _compute_local_moments(a, b, window_size, window_size / 5)
        var_a = var_a * (var_a >= 100 * _EPSILON)  # rounding leaves up to that on a flat region
        gain = (cov / (var_a + _EPSILON)).clamp(min=0) * (var_a > 0) * (var_b >= 100 * _EPSILON)
        noise = (var_b - gain * cov).clamp(min=_EPSILON)
        output_information += (
            (gain**2 * var_a / (noise + _VISUAL_NOISE_VARIANCE)).log1p().sum((2, 3))
        )
        target_information += (var_a / _VISUAL_NOISE_VARIANCE).log1p().sum((2, 3))
    return (output_information / target_information).nanmean(1)


def _quantize_pixels(images: Tensor) -> Tensor:
    return (images.float().clamp(0, 1) * 255).round().cpu().contiguous().double()


def _compute_local_moments(
    a: Tensor, b: Tensor, window_size: int, sigma: float | None
) -> tuple[Tensor, ...]:
    """Return the local means, variances and covariance."""
    mean_a, mean_b, aa, bb, ab = (
        _filter_images(x, window_size, sigma) for x in (a, b, a * a, b * b, a * b)
    )
    return mean_a, mean_b, aa - mean_a**2, bb - mean_b**2, ab - mean_a * mean_b


def _filter_images(images: Tensor, window_size: int, sigma: float | None) -> Tensor:
    """The window is separable, and two banded products are faster than a float64 convolution."""
    vertical, horizontal = (
        _build_filter_matrix(length, window_size, sigma) for length in images.shape[2:]
    )
    return vertical.T @ (images @ horizontal)


@functools.lru_cache(32)
def _build_filter_matrix(length: int, window_size: int, sigma: float | None) -> Tensor:
    offsets = torch.arange(length).double()[:, None] - torch.arange(length - window_size + 1)
    weights = ((offsets >= 0) & (offsets < window_size)).double()
    if sigma:
        weights *= (-((offsets - (window_size - 1) / 2) ** 2) / (2 * sigma**2)).exp()
    return weights / weights.sum(0)
