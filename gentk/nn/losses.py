"""Loss terms that several models share."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gentk.nn.precision import gradients


def compute_gan_bce(logits: Tensor | Sequence[Tensor], target: float) -> Tensor:
    """Return the binary cross-entropy of discriminator `logits` against a `target` in [0, 1].

    1 is real and 0 is generated. Each head's logits may have any shape; heads weigh equally.
    """
    if not isinstance(logits, Tensor):
        return torch.stack([compute_gan_bce(head, target) for head in logits]).mean()
    if target == 1:  # softplus(s) − s cancels for a large s
        return functional.softplus(-logits).mean()
    losses = functional.softplus(logits)
    return (losses - target * logits if target else losses).mean()


def build_surrogate_loss(
    loss: Tensor, inputs: Sequence[Tensor], outputs: Sequence[Tensor] | None = None
) -> Tensor:
    """Differentiate `loss` with respect to `inputs` now, and return a linear stand-in for it.

    The result has the value of `loss`, and passes those gradients to `outputs` (default: `inputs`)
    only. Parameters between `inputs` and `loss` get none, and that part of the graph can be freed.
    """
    surrogate = loss.detach()
    for output, gradient in zip(outputs or inputs, gradients(loss, inputs), strict=True):
        surrogate = surrogate + ((output - output.detach()) * gradient).sum()
    return surrogate
