"""An extension: a latent z whose inverse PCA is a coarse layout of the image.

A layout is an 8 × 8 map of a few principal channels of the backbone, and of RGB. The text predicts
part of it, and z holds the whitened principal components of the residual. The generator receives
the layout as a map, so z controls pose, shape and background from the first step.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import MixturePrior, full_precision, solve_ridge
from gentk_rifegan.discriminators import DiscriminatorInput
from gentk_rifegan.encoders import downsample_images

_RESOLUTION, _BACKBONE_CHANNELS, _FEATURE_CHANNELS, _COLOR_GAIN = 8, 256, 24, 6.0
LAYOUT_CHANNELS = _FEATURE_CHANNELS + 3
_RIDGE_PENALTY_PER_ROW = 0.2
_JITTER_STD = 0.3  # so that the generator cannot memorize the training images by their latents


class LayoutLatents(nn.Module):
    """The PCA between layouts and z, and a Gaussian mixture prior over z."""

    channel_basis: Tensor  # (backbone channels, feature channels)
    components: Tensor  # (size, F), scaled by their standard deviations
    mean: Tensor  # (F,)
    text_weights: Tensor  # (D, F)

    def __init__(self, size: int, text_size: int) -> None:
        super().__init__()
        layout_size = LAYOUT_CHANNELS * _RESOLUTION**2
        self.register_buffer("channel_basis", torch.zeros(_BACKBONE_CHANNELS, _FEATURE_CHANNELS))
        self.register_buffer("components", torch.zeros(size, layout_size))
        self.register_buffer("mean", torch.zeros(layout_size))
        self.register_buffer("text_weights", torch.zeros(text_size, layout_size))
        self.prior = MixturePrior()

    def fit_channels(self, views: Sequence[DiscriminatorInput]) -> None:
        cells = torch.cat([_get_cells(view).flatten(0, 2) for view in views])
        variances, axes = torch.linalg.eigh(cells.T @ cells / len(cells))
        scale = variances[-_FEATURE_CHANNELS:].mean().clamp(min=1e-12).rsqrt()
        self.channel_basis.copy_(axes[:, -_FEATURE_CHANNELS:] * scale)

    def fit_latents(self, layouts: Tensor, conditions: Tensor, *, keep_components: bool) -> None:
        """Fit to `layouts` (M, F) of training views and their images' `conditions` (M, D)."""
        centered = conditions - conditions.mean(0)
        penalty = _RIDGE_PENALTY_PER_ROW * len(layouts)
        self.text_weights.copy_(solve_ridge(centered.T @ centered, centered.T @ layouts, penalty))
        self.mean.copy_(layouts.mean(0) - conditions.mean(0) @ self.text_weights)
        if not keep_components:
            residuals = layouts - self.mean - conditions @ self.text_weights
            size = len(self.components)
            _, values, axes = torch.svd_lowrank(residuals, min(size + 16, *residuals.shape), 3)
            components = (axes * values / len(layouts) ** 0.5).T[:size]
            self.components[: len(components)] = components
        scaled = self.encode_layouts(layouts, conditions) * self._compute_prior_scales()
        class_indices = scaled.new_zeros(len(scaled), dtype=torch.long)
        self.prior.fit(scaled, class_indices, torch.Generator().manual_seed(0))

    @full_precision
    def compute_layouts(self, cells: Tensor, images: Tensor) -> Tensor:
        colors = _COLOR_GAIN * downsample_images(images, _RESOLUTION).permute(0, 2, 3, 1)
        return torch.cat([cells @ self.channel_basis, colors], 3).flatten(1)

    def extract_layouts(self, real: DiscriminatorInput) -> Tensor:
        """Return the flattened layouts (B, F) of `real`."""
        return self.compute_layouts(_get_cells(real), real.scales[-1])

    @full_precision
    def encode_layouts(self, layouts: Tensor, conditions: Tensor) -> Tensor:
        """Return jittered latents (B, size) for `layouts` (B, F) and `conditions` (B, D)."""
        residuals = layouts - self.mean - conditions @ self.text_weights
        variances = self.components.square().sum(1)
        z = residuals @ self.components.T / variances.clamp(min=1e-6 * variances[0] + 1e-12)
        jittered: Tensor = (1 - _JITTER_STD**2) ** 0.5 * z + _JITTER_STD * torch.randn_like(z)
        return jittered

    @full_precision
    def decode_latents(self, z: Tensor, conditions: Tensor) -> Tensor:
        """Return layouts (B, LAYOUT_CHANNELS, 8, 8)."""
        layouts = self.mean + conditions @ self.text_weights + z @ self.components
        return layouts.view(len(z), _RESOLUTION, _RESOLUTION, -1).permute(0, 3, 1, 2)

    def transform_noise(self, noise: Tensor, uniform: Tensor) -> Tensor:
        """Map Gaussian `noise` (B, size) to the prior's cluster that `uniform` (B,) selects."""
        if not len(self.prior.means):
            return noise
        scaled: Tensor = self.prior(noise, uniform)[0]
        return scaled / self._compute_prior_scales()

    def _compute_prior_scales(self) -> Tensor:
        """The prior clusters unwhitened latents, so that the leading components dominate."""
        stds: Tensor = self.components.norm(dim=1)
        return torch.clamp(2 * stds / stds.square().mean().sqrt().clamp(min=1e-12), min=0.7)


def _get_cells(real: DiscriminatorInput) -> Tensor:
    """Return the last feature map as (B, 8, 8, C)."""
    cells = functional.interpolate(real.feature_maps[-1].float(), _RESOLUTION, mode="bilinear")
    return cells.permute(0, 2, 3, 1)
