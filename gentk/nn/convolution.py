"""Selecting the fastest algorithm for a convolution in training. All are equal up to rounding."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import winograd
from gentk.nn.matmul import is_matmul_as_fast_as_convolution
from gentk.nn.winograd import Tiling

_MIN_CHANNELS, _MIN_MULTIPLICATIONS = 128, 2**26
_MIN_ROWS = 64  # of a matrix product, or transforming the kernels costs more than it saves
_MAX_KERNEL_VALUES, _MAX_PIXELS = 2**25, 2**19  # bounds on the extra memory


def convolve_padded(
    x: Tensor, weight: Tensor, bias: Tensor | None, stride: int, *, transposed: bool = False
) -> Tensor:
    """`conv2d` or `conv_transpose2d`, with a padding of 1."""
    if tiling := _select_tiling(x, weight, stride, transposed):
        return _convolve_tiles(
            x, winograd.transform_kernels(weight, tiling), bias, tiling, transposed
        )
    plain = functional.conv_transpose2d if transposed else functional.conv2d
    return plain(x, weight, bias, stride, 1)


def enable_winograd[N: nn.Module](network: N) -> N:
    """Have the network's plain convolutions use `convolve_padded` while they are in training."""
    for layer in network.modules():
        if type(layer) not in _WINOGRAD_CLASSES or not isinstance(
            layer, nn.Conv2d | nn.ConvTranspose2d
        ):
            continue
        form = (layer.padding, layer.dilation, layer.output_padding, layer.groups)
        square = len({*layer.kernel_size}) == len({*layer.stride}) == 1
        if square and form == ((1, 1), (1, 1), (0, 0), 1) and layer.padding_mode == "zeros":
            layer.__class__ = _WINOGRAD_CLASSES[type(layer)]
    return network


class DoublingConv(nn.Conv2d):
    """Enlarge by repeating each pixel, then convolve 3 × 3, in 4/9 of the multiplications.

    Each pixel of the result sees just 2 × 2 of the input: this is a transposed convolution whose
    4 × 4 kernel holds the sums of the taps that fall on one input pixel.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        taps = functional.pad(self.weight.permute(1, 2, 3, 0).flip(1, 2), (0, 0, 1, 1, 1, 1))
        taps = taps[:, 1:] + taps[:, :-1]
        weight = (taps[:, :, 1:] + taps[:, :, :-1]).contiguous().permute(0, 3, 1, 2)
        if self.training:
            return convolve_padded(input, weight, None, 2, transposed=True)
        return functional.conv_transpose2d(input, weight, None, 2, 1)


class FrozenConv(nn.Module):
    """A convolution with a padding of 1 whose weights never change, so are transformed once."""

    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.plain = layer
        self._kernels: dict[int, Tensor] = {}

    def forward(self, x: Tensor) -> Tensor:
        weight, stride = self.plain.weight, self.plain.stride[0]
        tiling = _select_tiling(x, weight, stride, False)
        if not tiling or tiling.tile == 1:
            return functional.conv2d(x, weight, self.plain.bias, stride, 1)
        if tiling.tile not in self._kernels:
            self._kernels[tiling.tile] = winograd.transform_kernels(weight, tiling)
        return _convolve_tiles(x, self._kernels[tiling.tile], self.plain.bias, tiling, False)


class _WinogradConv(nn.Conv2d):
    def forward(self, input: Tensor) -> Tensor:
        if self.training or torch.is_grad_enabled():
            return convolve_padded(input, self.weight, self.bias, self.stride[0])
        return super().forward(input)


class _WinogradConvTranspose(nn.ConvTranspose2d):
    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        if (self.training or torch.is_grad_enabled()) and not output_size:
            return convolve_padded(input, self.weight, self.bias, self.stride[0], transposed=True)
        return super().forward(input, output_size)


_WINOGRAD_CLASSES: dict[type, type] = {
    nn.Conv2d: _WinogradConv,
    nn.ConvTranspose2d: _WinogradConvTranspose,
}


def _convolve_tiles(
    x: Tensor, kernels: Tensor, bias: Tensor | None, tiling: Tiling, transposed: bool
) -> Tensor:
    y = winograd.convolve_tiles(x, kernels, tiling, transposed=transposed)
    return y if bias is None else y + bias[:, None, None]


def _select_tiling(x: Tensor, weight: Tensor, stride: int, transposed: bool) -> Tiling | None:
    """Only in fp32: the transforms would magnify bf16's rounding."""
    if torch.compiler.is_exporting():  # a tiling depends on the batch size
        return None
    if not is_matmul_as_fast_as_convolution(x) or x.ndim != 4 or x.shape[2] != x.shape[3]:
        return None
    outputs, inputs, kernel, _ = weight.shape
    resolution = (x.shape[2] - 1) * stride + kernel - 2 if transposed else x.shape[2]
    return _find_best_tiling(len(x), resolution, kernel, stride, inputs, outputs)


@functools.cache
def _find_best_tiling(
    count: int, resolution: int, kernel: int, stride: int, inputs: int, outputs: int
) -> Tiling | None:
    def count_rows(tiling: Tiling) -> int:
        return count * tiling.tiles**2

    def count_kernel_values(tiling: Tiling) -> int:
        return (tiling.points * tiling.phases) ** 2 * inputs * outputs

    def count_multiplications(tiling: Tiling) -> int:
        return count_rows(tiling) * count_kernel_values(tiling)

    plain, *tiled = (Tiling(count, resolution, kernel, stride, tile) for tile in (1, 2, 3, 4))
    narrow = min(inputs * stride**2, outputs) < _MIN_CHANNELS
    if (
        narrow
        or count_multiplications(plain) < _MIN_MULTIPLICATIONS
        or count * resolution**2 > _MAX_PIXELS
    ):
        return None
    candidates = [
        tiling
        for tiling in tiled
        if kernel % stride == 0
        and tiling.points <= winograd.MAX_POINTS
        and count_rows(tiling) >= _MIN_ROWS
        and count_kernel_values(tiling) <= _MAX_KERNEL_VALUES
    ]
    # With few rows, torch's convolution spends its time rearranging the weights.
    return min(
        candidates, key=count_multiplications, default=plain if count_rows(plain) <= 1024 else None
    )
