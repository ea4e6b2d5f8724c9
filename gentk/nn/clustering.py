"""k-means on the device. For cosine distance, pass vectors of unit length."""

import torch
from torch import Tensor

from gentk.nn.precision import full_precision

_CHUNK_SIZE = 1024  # keeps the distance matrix in the processor's cache


@full_precision
def find_nearest(points: Tensor, centers: Tensor) -> Tensor:
    """Return the index (N,) of the nearest of `centers` (K, D) for each of `points` (N, D)."""
    bias = centers.square().sum(1) / -2
    return torch.cat(
        [bias.addmm(chunk, centers.T).max(1).indices for chunk in points.split(_CHUNK_SIZE)]
    )


@full_precision
def k_means(points: Tensor, count: int, rng: torch.Generator, rounds: int = 12) -> Tensor:
    """Return `count` centers (count, D) of `points` (N, D), after `rounds` of Lloyd's algorithm.

    The initialization is k-means++ (Arthur and Vassilvitskii 2007), from the CPU generator `rng`.
    """
    quantiles = torch.rand(count, generator=rng).to(points.device)
    squared_norms = points.square().sum(1)
    min_distances, seeds = torch.ones_like(squared_norms), []
    for seed_index, quantile in enumerate(quantiles):
        cumulative = min_distances.cumsum(0)
        index = torch.searchsorted(cumulative, quantile * cumulative[-1]).clamp(max=len(points) - 1)
        seeds.append(points[index])
        distances = squared_norms.addmv(points, seeds[-1], alpha=-2) + squared_norms[index]
        distances = distances.clamp(min=0)
        min_distances = min_distances.minimum(distances) if seed_index else distances
    centers = torch.stack(seeds)
    for _ in range(rounds):
        assignments = find_nearest(points, centers)
        sizes = assignments.bincount(minlength=count)[:, None]
        sums = torch.zeros_like(centers).index_add_(0, assignments, points)
        centers = torch.where(sizes > 0, sums / sizes.clamp(min=1), centers)
    return centers
