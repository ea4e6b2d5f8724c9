"""Convolutions as matrix products with fewer multiplications (Lavin and Gray 2016).

A tile of m × m outputs is Aᵀ[(G w Gᵀ) ⊙ (Bᵀ x B)]A, and the sum over channels makes each entry of
the ⊙ one matrix product. A stride of 2 sums over the pixels of each parity as well. Cutting tiles,
padding them and applying B is one sparse linear map on pixels, and so are G and A. A transposed
convolution is the same maps, transposed and in reverse.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)  # and infinity. More of them would cost accuracy
MAX_POINTS = len(_POINTS) + 1


@dataclass(frozen=True)
class Tiling:
    """Of a convolution with a padding of 1 that reads `count` square maps of `resolution`."""

    count: int
    resolution: int
    kernel: int
    stride: int
    #: m. With 1, this is the plain sum, as a single product.
    tile: int

    @property
    def output_resolution(self) -> int:
        return (self.resolution + 2 - self.kernel) // self.stride + 1

    @property
    def tiles(self) -> int:
        return -(-self.output_resolution // self.tile)

    @property
    def points(self) -> int:
        """Along one axis of a transformed tile."""
        return 1 if self.tile == 1 else self.tile + self.kernel // self.stride - 1

    @property
    def phases(self) -> int:
        """Along one axis, how many pixels' channels each product sums over."""
        return self.kernel if self.tile == 1 else self.stride


def transform_kernels(weight: Tensor, tiling: Tiling) -> Tensor:
    """(K, C, kernel, kernel) -> (points², K, phases² · C)"""
    taps = weight.permute(0, 2, 3, 1).flatten(0, 2)
    if tiling.tile > 1:
        taps = _SparseMatmul.apply(taps, _build_linear_maps(tiling, len(weight)).kernels)
    return taps.reshape(tiling.points**2, len(weight), -1)


def convolve_tiles(
    x: Tensor, kernels: Tensor, tiling: Tiling, *, transposed: bool = False
) -> Tensor:
    """As `conv2d` or `conv_transpose2d`, with `transform_kernels`. Twice differentiable."""
    cut, join, _ = _build_linear_maps(tiling, kernels.shape[1])
    if transposed:
        cut, join, resolution = join.transposed, cut.transposed, tiling.resolution
    else:
        kernels, resolution = kernels.mT, tiling.output_resolution
    tiles = _SparseMatmul.apply(x.permute(0, 2, 3, 1).flatten(0, 2), cut)
    products = _BatchedMatmul.apply(tiles.view(len(kernels), -1, kernels.shape[1]), kernels)
    pixels: Tensor = _SparseMatmul.apply(products.view(len(join.transposed.starts), -1), join)
    return pixels.view(len(x), resolution, resolution, -1).permute(0, 3, 1, 2)


class _BatchedMatmul(torch.autograd.Function):
    """`bmm`, with each gradient laid out like its operand: torch's would have to be copied."""

    @staticmethod
    def forward(context: Any, a: Tensor, b: Tensor) -> Tensor:
        context.save_for_backward(a if b.requires_grad else None, b)
        return a.bmm(b)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = context.saved_tensors
        # `needs_input_grad` does not know that only some leaves' gradients were requested.
        for_a, for_b = (
            node is not None and torch._C._will_engine_execute_node(node)
            for node, _ in context.next_functions
        )
        of_a = _BatchedMatmul.apply(gradient, b.mT) if for_a else None
        if not for_b:
            return of_a, None
        if b.is_contiguous():
            return of_a, _BatchedMatmul.apply(a.mT, gradient)
        return of_a, _BatchedMatmul.apply(gradient.mT, a).mT


class _Sparse:
    """A sparse matrix, in the form that `embedding_bag` multiplies by."""

    transposed: "_Sparse"

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, height: int) -> None:
        order = rows.argsort(stable=True)
        self.columns, self.values = columns[order].int(), values[order].float()
        lengths = rows.bincount(minlength=height)
        self.starts = (lengths.cumsum(0) - lengths).int()


class _SparseMatmul(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, matrix: _Sparse) -> Tensor:
        context.matrix, table = matrix, x.detach().contiguous()
        return functional.embedding_bag(
            matrix.columns, table, matrix.starts, mode="sum", per_sample_weights=matrix.values
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _SparseMatmul.apply(gradient, context.matrix.transposed), None


class _LinearMaps(NamedTuple):
    cut: _Sparse
    join: _Sparse
    kernels: _Sparse


@functools.lru_cache(maxsize=128)
def _build_linear_maps(tiling: Tiling, outputs: int) -> _LinearMaps:
    points, phases, tile = tiling.points, tiling.phases, tiling.tile

    def build_vandermonde(terms: int) -> Tensor:
        """A polynomial's coefficients -> its values at the points."""
        finite = torch.tensor(_POINTS[: points - 1]).double()[:, None] ** torch.arange(terms)
        return torch.cat([finite, torch.eye(terms)[-1:]])

    def split_phases(matrix: Tensor) -> Tensor:
        """(points, n) -> (points, phases, n · phases)"""
        return torch.kron(matrix.contiguous(), torch.eye(phases)).view(points, phases, -1)

    b = split_phases(build_vandermonde(points).inverse().T.round(decimals=12))
    a, g = (
        build_vandermonde(tile)[:, None],
        split_phases(build_vandermonde(tiling.kernel // phases)),
    )
    corners = torch.arange(tiling.tiles) * tile
    return _LinearMaps(
        _tile_window(b, corners * tiling.stride - 1, tiling.count, tiling.resolution),
        _tile_window(a, corners, tiling.count, tiling.output_resolution).transposed,
        _tile_window(g, corners[:1], outputs, tiling.kernel),
    )


def _tile_window(window: Tensor, corners: Tensor, count: int, resolution: int) -> _Sparse:
    """A map on one axis of one tile (points, phases, pixels), made one on both axes of all tiles.

    Its columns run over (image, y, x), and its rows over (point², image, tile², phase²).
    """
    (points, phases, _), tiles = window.shape, len(corners)
    point, phase, offset, tile = window[..., None].expand(-1, -1, -1, tiles).nonzero().T
    pixel = corners[tile] + offset
    inside = (pixel >= 0) & (pixel < resolution)
    weight = window[point, phase, offset][inside]

    def combine_axes(index: Tensor, size: int) -> Tensor:
        return (index[inside, None] * size + index[inside]).flatten()

    image = torch.arange(count)[:, None]
    rows = (combine_axes(point, points) * count + image) * tiles**2 + combine_axes(tile, tiles)
    rows = (rows * phases**2 + combine_axes(phase, phases)).flatten()
    columns = (image * resolution**2 + combine_axes(pixel, resolution)).flatten()
    values = weight.outer(weight).flatten().repeat(count)
    matrix = _Sparse(rows, columns, values, count * (points * tiles * phases) ** 2)
    matrix.transposed = _Sparse(columns, rows, values, count * resolution**2)
    matrix.transposed.transposed = matrix
    return matrix
