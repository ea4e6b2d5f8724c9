"""Matrix products on the CPU, which use MKL wherever torch is built for x86."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_MKL, _CPU = torch.backends.mkl.is_available(), torch.cpu.get_capabilities()
_HAS_MKL_ON_INTEL = _HAS_MKL and "Intel" in str(_CPU.get("cpu_name"))
#: MKL uses AVX-512 only on Intel processors, while torch's convolutions use it on all.
_MKL_MATCHES_CONVOLUTIONS = _HAS_MKL_ON_INTEL or (_HAS_MKL and not _CPU.get("avx512_f"))
_MAX_TRANSPOSED_ROWS = 32


def products_are_quick(x: Tensor) -> bool:
    """Return whether matrix products of `x` run in fp32 through MKL, on an Intel processor."""
    return _HAS_MKL_ON_INTEL and _is_eager_cpu_fp32(x)


def is_matmul_as_fast_as_convolution(x: Tensor) -> bool:
    """Return whether matrix products of `x` reach the FLOP/s of torch's convolutions."""
    return _MKL_MATCHES_CONVOLUTIONS and _is_eager_cpu_fp32(x)


def _is_eager_cpu_fp32(x: Tensor) -> bool:
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return x.is_cpu and in_fp32 and not torch.compiler.is_compiling()


def repeated_linear(layer: nn.Linear, rows: int) -> Callable[[Tensor], Tensor]:
    """Return `layer` as a function without gradients, tuned for many calls on (`rows`, inputs)."""
    weight, bias = layer.weight, layer.bias
    if rows > 1 and products_are_quick(weight):  # MKL would repack the weights on every call
        packed = torch.ops.mkl._mkl_reorder_linear_weight(weight, rows)
        return lambda x: torch.ops.mkl._mkl_linear.default(x, packed, weight, bias, rows)
    if not (weight.is_cpu and 1 < rows <= _MAX_TRANSPOSED_ROWS):
        return functools.partial(functional.linear, weight=weight, bias=bias)

    def apply_transposed(x: Tensor) -> Tensor:
        """(W xᵀ)ᵀ is a third faster than x Wᵀ."""
        product = (weight @ x.T).T.contiguous()
        return product if bias is None else product + bias

    return apply_transposed
