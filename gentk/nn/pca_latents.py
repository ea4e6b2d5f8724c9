"""Latents that are informative from the first step.

In training, z encodes one real image, and the generated image must resemble it. A short run
otherwise ignores z and collapses to a few layouts. These z are close to N(0, I), the prior.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn.pooling import adaptive_pool
from gentk.nn.precision import full_precision
from gentk.nn.ridge import solve_ridge

_JITTER_STD = 0.3  # so that the generator cannot memorize the training images by their latents
_RIDGE_PENALTY_PER_ROW = 0.05


class PrincipalNoise(nn.Module):
    """`size` whitened principal components of pooled features, less what a condition predicts."""

    mean: Tensor
    condition_weights: Tensor
    components: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size
        for name in ("mean", "condition_weights", "components"):
            self.register_buffer(name, torch.empty(0))

    def fit(self, features: Tensor, conditions: Tensor | None = None) -> None:
        """Fit to the `pool_features` (M, F) of real images and their centered conditions (M, D)."""
        self.mean = features.mean(0)
        residuals = features - self.mean
        if conditions is not None:
            penalty = _RIDGE_PENALTY_PER_ROW * len(conditions)
            gram, targets = conditions.T @ conditions, conditions.T @ residuals
            self.condition_weights = solve_ridge(gram, targets, penalty)
            residuals = residuals - conditions @ self.condition_weights
        _, values, axes = torch.svd_lowrank(residuals, min(self.size, *residuals.shape))
        whitening = axes * len(residuals) ** 0.5 / values.clamp(min=1e-3 * float(values[0]) + 1e-6)
        self.components = functional.pad(whitening, (0, self.size - len(values)))

    @full_precision
    def forward(self, features: Tensor, conditions: Tensor | None = None) -> Tensor:
        """Return jittered latents (B, size), approximately N(0, I), for `features` (B, F)."""
        residuals = features - self.mean
        if conditions is not None:
            residuals = residuals - conditions @ self.condition_weights
        code = residuals @ self.components
        z: Tensor = (1 - _JITTER_STD**2) ** 0.5 * code + _JITTER_STD * torch.randn_like(code)
        return z

    def encode_uniform(self, features: Tensor) -> Tensor:
        """Return the latents of `forward`, mapped to U(−1, 1)."""
        return torch.erf(self(features) / 2**0.5)

    def sample_paired_uniform(self, features: Tensor, paired_rows: slice) -> Tensor:
        """Return (B, size) from U(−1, 1), in which `paired_rows` encode their `features`."""
        z = features.new_empty(len(features), self.size, dtype=torch.float32).uniform_(-1, 1)
        z[paired_rows] = self.encode_uniform(features[paired_rows])
        return z

    def cosine_distance(self, generated: Tensor, real: Tensor) -> Tensor:
        """Return the mean cosine distance, in [0, 2], between centered features (B, F)."""
        return 1 - functional.cosine_similarity(generated - self.mean, real - self.mean).mean()


def pool_features(feature_maps: Sequence[Tensor]) -> Tensor:
    """Concatenate each map's channel means and the last map's coarse layout into (B, F).

    The layout is 3 × 3, or 8 × 8 for raw pixels.
    """
    last = feature_maps[-1]
    layout = adaptive_pool(last, 8 if last.shape[1] <= 4 else 3)
    means = (feature_map.mean((2, 3), dtype=torch.float32) for feature_map in feature_maps)
    return torch.cat([*means, layout.float().flatten(1) / 2], 1)
