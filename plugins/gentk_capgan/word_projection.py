"""An extension: image features are reduced to the components that predict caption words.

In minutes, the LSTM does not learn which of a backbone's directions matter. Reduced-rank ridge
regression finds them in closed form.
"""

import torch
from torch import Tensor
from torch.nn import functional

from gentk.nn import full_precision

_PENALTY_PER_ROW = 0.3
_MIN_TARGET_STD = 0.1  # added to each word's std, so that rare words do not dominate


@full_precision
def fit_word_projection(features: Tensor, word_counts: Tensor, size: int) -> Tensor:
    """Return a matrix (D, size) for the standardized CPU `features` (N, D).

    The targets are the square roots of the sparse `word_counts` (N, V), scaled per word. The
    projected features have a std of 1 overall, and each in proportion to the root of its signal.
    """
    row_count, feature_size = features.shape
    roots = word_counts.sqrt()
    mean_root, mean_count = (x.sum(0).to_dense() / row_count for x in (roots, word_counts))
    target_std = (mean_count - mean_root.square()).clamp(min=0).sqrt() + _MIN_TARGET_STD
    cross = (roots.T @ features).T / target_std  # centered features need no centered targets
    penalty = _PENALTY_PER_ROW * row_count * torch.eye(feature_size)
    # With LLᵀ = XᵀX + λI, the ridge weights are L⁻ᵀ B for B = L⁻¹ XᵀY.
    lower = torch.linalg.cholesky((features.T @ features + penalty).double())
    whitened = torch.linalg.solve_triangular(lower, cross.double(), upper=False)
    eigenvalues, axes = torch.linalg.eigh(whitened @ whitened.T)
    leading = (axes * eigenvalues.clamp(min=0).sqrt()).flip(1)[:, :size]
    projection = torch.linalg.solve_triangular(lower.T, leading, upper=True).float()
    std = (features @ projection).std(0, correction=0)
    projection /= (std + 1e-3 * std.max() + 1e-12).sqrt()
    projection = functional.pad(projection, (0, size - projection.shape[1]))
    scaled: Tensor = projection / ((features @ projection).square().mean().sqrt() + 1e-12)
    return scaled.contiguous()
