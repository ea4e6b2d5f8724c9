"""Running precision-sensitive arithmetic in fp32. bf16 has under three decimal digits."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor


def full_precision[Function: Callable[..., Any]](function: Function) -> Function:
    """Decorate `function` to run without autocast, on its positional tensors cast to fp32."""

    @functools.wraps(function)
    def run_in_fp32(*arguments: Any, **keywords: Any) -> Any:
        device = next(value for value in arguments if isinstance(value, Tensor)).device
        fp32_arguments = (
            value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
            for value in arguments
        )
        with torch.autocast(device.type, enabled=False):
            return function(*fp32_arguments, **keywords)

    return cast(Function, run_in_fp32)


def disable_cuda_autocast() -> torch.autocast:
    """Use this around an `nn.LSTM`: cuDNN's autocast selects fp16, whose gradients overflow."""
    return torch.autocast("cuda", enabled=False)


def gradients(
    output: Tensor,
    inputs: Tensor | Sequence[Tensor],
    output_gradient: Tensor | None = None,
    *,
    differentiable: bool = False,
) -> tuple[Tensor, ...]:
    """Call `torch.autograd.grad`, retaining the graph, and return one gradient per input.

    Autocast is off, since it would run the backward pass of fp32 operations in bf16. An unused
    input gets zeros. `differentiable` is `create_graph`.
    """
    with torch.autocast(output.device.type, enabled=False):
        return torch.autograd.grad(
            output, inputs, output_gradient, True, differentiable, materialize_grads=True
        )
