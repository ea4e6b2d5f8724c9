"""`--muon`: momentum with orthogonalized updates (Jordan et al. 2024).

`torch.optim.Muon` rejects convolution kernels, and computes in bf16, which most CPUs emulate.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.9
_MIN_DIMENSION, _MAX_ELEMENT_COUNT = 16, 70_000  # a larger matrix costs more time than it saves


class Muon(torch.optim.Optimizer):
    """Updates are scaled to Adam's typical root mean square, so both share a learning rate."""

    #: Set by `Step.update` on CUDA: 1 if the gradient is non-finite, so that no branch is needed.
    found_inf: Tensor | None = None

    def __init__(self, parameters: Sequence[nn.Parameter], rate: float, decay: float) -> None:
        super().__init__(parameters, {"lr": rate, "weight_decay": decay, "fused": True})

    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        is_skipped = None if self.found_inf is None else self.found_inf > 0
        rate = group["lr"] if is_skipped is None else group["lr"] * ~is_skipped
        decay_factor = 1 - rate * group["weight_decay"]
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            if not (state := self.state[parameter]):
                state["momentum"] = torch.zeros_like(parameter)
            if is_skipped is not None:
                gradient = state["momentum"].where(is_skipped, gradient)
            momentum = state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
            update = orthogonalize_matrix(gradient.lerp(momentum, _MOMENTUM).flatten(1))
            parameter.detach().mul_(decay_factor).sub_(
                (update * rate).reshape(parameter.shape), alpha=0.2 * max(update.shape) ** 0.5
            )


def is_muon_parameter(parameter: Tensor) -> bool:
    if parameter.ndim < 2 or parameter.numel() > _MAX_ELEMENT_COUNT:
        return False
    return min(len(parameter), parameter[0].numel()) >= _MIN_DIMENSION


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Return `matrix` with singular values near 1, by five Newton–Schulz iterations."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalize_matrix(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix
