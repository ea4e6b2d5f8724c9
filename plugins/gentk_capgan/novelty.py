"""Detects images that are unlike the training data, from their feature vectors."""

import math

import torch
from torch import Tensor, nn

from gentk.nn import full_precision

_FALSE_ALARM_RATE = 0.05
_RIDGE = 0.5  # added to the covariance's diagonal, as a multiple of the mean variance


class NoveltyDetector(nn.Module):
    """A regularized Mahalanobis distance from the training features, with a calibrated threshold.

    The buffers are empty until `fit_features`, and in models of format 1.
    """

    mean: Tensor
    precision: Tensor  # the inverse of the regularized covariance, divided by the threshold

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.empty(0))
        self.register_buffer("precision", torch.empty(0))

    @property
    def is_fitted(self) -> bool:
        return bool(self.mean.numel())

    def fit_features(self, features: Tensor) -> None:
        """Fit to `features` (N, D). The threshold is a quantile of their leave-one-out distances.

        In-sample distances would be too low, most of all where N < D.
        """
        rows, (count, size) = features.cpu().double(), features.shape
        centered = rows - (mean := rows.mean(0))
        ridge = _RIDGE * count * centered.square().mean() + 1e-6
        precision = torch.linalg.inv(centered.T @ centered + ridge * torch.eye(size))
        leverages = (centered @ precision * centered).sum(1) + 1 / count
        distances = leverages / (1 - leverages) - 1 / (count - 1)  # by Sherman–Morrison
        rank = min(count, math.ceil((count + 1) * (1 - _FALSE_ALARM_RATE)))
        threshold = distances.kthvalue(rank).values.clamp(min=1e-9)
        self.mean = mean.float().to(self.mean.device)
        self.precision = (precision / threshold).float().contiguous().to(self.mean.device)

    @full_precision
    def forward(self, features: Tensor) -> Tensor:
        """Return the squared distances (B,) of `features` (B, D), over the threshold."""
        centered = features - self.mean
        return (centered @ self.precision * centered).sum(1)
