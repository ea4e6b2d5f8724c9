"""Kernel ridge regression: a deterministic probe with a closed-form solution."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from gentk.nn import full_precision, solve_ridge


@dataclass(frozen=True)
class Ridge:
    """From features (N, F) to targets (N, K). For classification, use one-hot targets."""

    mean_features: Tensor
    training_features: Tensor
    weights: Tensor
    mean_target: Tensor
    use_rbf: bool

    @classmethod
    def fit(cls, features: Tensor, targets: Tensor, *, penalty: float, use_rbf: bool) -> Self:
        """The kernel is Gaussian if `use_rbf`, else linear, scaled by the features' variance."""
        mean_features, mean_target = features.float().mean(0), targets.float().mean(0)
        training_features = features - mean_features
        kernel = _compute_kernel(training_features, training_features, use_rbf).double()
        weights = solve_ridge(kernel, (targets - mean_target).double(), penalty).float()
        return cls(mean_features, training_features, weights, mean_target, use_rbf)

    @full_precision
    def __call__(self, features: Tensor) -> Tensor:
        kernel = _compute_kernel(
            features - self.mean_features, self.training_features, self.use_rbf
        )
        return kernel @ self.weights + self.mean_target


@full_precision
def _compute_kernel(a: Tensor, training_features: Tensor, use_rbf: bool) -> Tensor:
    variance = training_features.square().sum(1).mean() + 1e-12
    return (
        (-torch.cdist(a, training_features).square() / (2 * variance)).exp()
        if use_rbf
        else a @ training_features.T / variance
    )
