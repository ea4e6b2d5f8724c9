"""The normal equations of ridge regression."""

import torch
from torch import Tensor


def solve_ridge(gram: Tensor, targets: Tensor, penalty: float | Tensor) -> Tensor:
    """Return (`gram` + `penalty` · I)⁻¹ `targets`, for `gram` (D, D) and `targets` (D, K).

    Pass XᵀX and XᵀY for weights, or a kernel matrix and Y for dual coefficients.
    """
    regularized = gram.clone()
    regularized.diagonal().add_(penalty)
    solution: Tensor = torch.linalg.solve(regularized, targets)
    return solution
