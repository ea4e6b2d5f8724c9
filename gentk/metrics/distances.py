"""Distances between two sets of feature vectors, each (N, D), in double precision."""

from collections.abc import Iterator

import torch
from torch import Tensor

NEIGHBOR_COUNT = 3
_BLOCK_ROWS = 1024  # rows of an N × N matrix held at a time


def compare_features(real: Tensor, generated: Tensor) -> dict[str, float]:
    """Return KID, the Fréchet distance, precision and recall, by metric name."""
    real, generated = real.double(), generated.double()
    return {
        "kid": kid(real, generated),
        "frechet": frechet(real, generated),
        "precision": compute_fraction_within(generated, real),
        "recall": compute_fraction_within(real, generated),
    }


def kid(x: Tensor, y: Tensor) -> float:
    """The unbiased squared MMD under k(a, b) = (a·b / D + 1)³ (Bińkowski et al. 2018)."""
    x_terms, y_terms = _compute_kid_terms(x, y)
    return float(sum((within - across).mean() for within, across in (x_terms, y_terms)))


def compute_kid_interval(x: Tensor, y: Tensor) -> tuple[float, float]:
    """Return a 95% confidence interval of `kid`, from the two-sample jackknife. Needs N ≥ 3."""
    value = variance = 0.0
    for within, across in _compute_kid_terms(x, y):
        count = len(within)
        value += float((within - across).mean())
        # Up to a constant, these are the estimates without each row in turn.
        estimates = 2 * across / (count - 1) - 2 * within / (count - 2)
        variance += (count - 1) * float(estimates.var(correction=0))
    margin = 1.96 * variance**0.5
    return value - margin, value + margin


def _compute_kid_terms(x: Tensor, y: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For `x` and `y`: each row's mean kernel with the rest of its set, and with the other set."""
    dimension = x.shape[1]

    def sum_kernel_rows(a: Tensor, b: Tensor) -> Tensor:
        blocks = a.split(_BLOCK_ROWS)
        return torch.cat([((block @ b.T / dimension + 1) ** 3).sum(1) for block in blocks])

    terms = []
    for a, b in ((x, y), (y, x)):
        diagonal = (a.square().sum(1) / dimension + 1) ** 3
        within = (sum_kernel_rows(a, a) - diagonal) / (len(a) - 1)
        terms.append((within, sum_kernel_rows(a, b) / len(b)))
    return terms


def frechet(x: Tensor, y: Tensor) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2(Σ₁Σ₂)^½).

    With Σ = RᵀR, the trace of the root is the sum of the singular values of R₁R₂ᵀ, which stays
    exact when there are fewer rows than features.
    """
    first, second = (torch.linalg.qr((a - a.mean(0)) / (len(a) - 1) ** 0.5, "r").R for a in (x, y))
    root_trace = torch.linalg.svdvals(first @ second.T).sum()
    covariance_term = first.square().sum() + second.square().sum() - 2 * root_trace
    return float((x.mean(0) - y.mean(0)).square().sum() + covariance_term)


def compute_fraction_within(points: Tensor, manifold: Tensor) -> float:
    """Return the fraction of `points` that are nearer to some row of `manifold` than that row's
    third nearest neighbor (Kynkäänniemi et al. 2019)."""
    radii = torch.cat(
        [
            d.kthvalue(NEIGHBOR_COUNT + 1).values
            for d in _compute_distance_blocks(manifold, manifold)
        ]
    )
    return sum(
        int((d <= radii).any(1).sum()) for d in _compute_distance_blocks(points, manifold)
    ) / len(points)


def _compute_distance_blocks(a: Tensor, b: Tensor) -> Iterator[Tensor]:
    return (torch.cdist(part, b) for part in a.split(_BLOCK_ROWS))


def mean_pairwise_l1(samples: Tensor) -> float:
    """The mean absolute difference over all pairs of `samples` (N, ...), in O(N log N).

    In sorted order, value i is above i others and below N − 1 − i.
    """
    count = len(samples)
    weights = (2 * torch.arange(count) - count + 1).double()
    ordered = samples.flatten(1).cpu().sort(0).values
    return float(weights @ ordered.mean(1, dtype=torch.float64)) / (count * (count - 1) / 2)


def inception_score(logits: Tensor, split_count: int = 10) -> float:
    """exp E KL(p(y|x) ‖ p(y)), averaged over interleaved splits (Salimans et al. 2016)."""
    split_count = max(1, min(split_count, len(logits) // 10))
    scores = []
    for probabilities in (
        logits[start::split_count].double().softmax(1) for start in range(split_count)
    ):
        divergence = torch.xlogy(probabilities, probabilities) - torch.xlogy(
            probabilities, probabilities.mean(0)
        )
        scores.append(float(divergence.sum(1).mean().exp()))
    return sum(scores) / split_count
