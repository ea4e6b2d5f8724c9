"""PatchMatch (Barnes et al. 2009) on a regular grid of patches, and rendering from its offsets.

Grid node (i, j) is the center of the patch at (i, j) · `STRIDE`, so 4 patches cover each pixel.
`offsets` (rows, columns, 2) holds the (y, x) distance from each patch to its source patch.
"""

import itertools

import torch
from torch import Tensor
from torch.nn import functional

STRIDE = 4
_PATCH_SIZE = 2 * STRIDE
_NEIGHBOR_STEPS = ((0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (0, 3), (0, -3), (3, 0), (-3, 0))
_SEARCH_RADII = (1, 1, 2, 4, 8, 16)
_GLOBAL_CANDIDATE_COUNT = 4
#: Lowers the cost of continuing the neighbors' sources. Without it, one patch tiles a hole.
_COHERENCE_DISCOUNT = 0.5
_NODES_PER_CHUNK, _PIXELS_PER_CHUNK = 256, 2**18


class PatchMatcher:
    """Matches each patch that overlaps `hole` (H, W) to a patch that is entirely outside it."""

    def __init__(self, hole: Tensor, rng: torch.Generator) -> None:
        self._rng = rng
        self._is_source = ~_find_overlapping_patches(_pad_to_grid(hole[None].float(), 1.0), 1)
        self._sources = self._is_source.nonzero()
        is_query = _find_overlapping_patches(_pad_to_grid(hole[None].float(), 0.0), STRIDE)
        self._nodes = is_query.nonzero()
        self.offsets = torch.zeros(*is_query.shape, 2, dtype=torch.long)

    @property
    def has_sources(self) -> bool:
        return len(self._sources) > 0

    def inherit_offsets(self, offsets: Tensor, scale: Tensor) -> None:
        """Initialize from the `offsets` of an image that is smaller by the (y, x) `scale`."""
        parents = (self._nodes / scale).round().long()
        self.offsets[self._nodes.unbind(1)] = (_gather(offsets, parents) * scale).round().long()

    def refine_offsets(self, features: Tensor, iteration_count: int) -> None:
        """Reduce the squared distance between matched patches of `features` (C, H, W)."""
        padded = _pad_to_grid(features).permute(1, 2, 0).contiguous()
        patches = padded.unfold(0, _PATCH_SIZE, 1).unfold(1, _PATCH_SIZE, 1).permute(0, 1, 3, 4, 2)
        # In a checkerboard order: neighbors that are updated together would swap their offsets.
        parities = self._nodes.sum(1) % 2
        chunks = [x for i in (0, 1) for x in self._nodes[parities == i].split(_NODES_PER_CHUNK)]
        for _, nodes in itertools.product(range(iteration_count), chunks):
            positions = STRIDE * nodes
            candidates = self._propose_sources(nodes)
            errors = _gather(patches, candidates).sub_(_gather(patches, positions)[:, None])
            costs = torch.linalg.vector_norm(errors.flatten(2), dim=2)
            costs *= 1 - _COHERENCE_DISCOUNT * _compute_agreement(candidates)
            costs.masked_fill_(~_gather(self._is_source, candidates), torch.inf)
            best = candidates[torch.arange(len(nodes)), costs.argmin(1)]
            self.offsets[nodes.unbind(1)] = best - positions

    def _propose_sources(self, nodes: Tensor) -> Tensor:
        """Return positions (N, K, 2): by the neighbors' offsets, near the match, and at random."""
        neighbors = nodes[:, None] + torch.tensor(_NEIGHBOR_STEPS)
        propagated = STRIDE * nodes[:, None] + _gather(self.offsets, neighbors)
        radii = torch.tensor(_SEARCH_RADII)[:, None]
        noise = torch.randn(len(nodes), len(radii), 2, generator=self._rng)
        shape = (len(nodes), _GLOBAL_CANDIDATE_COUNT)
        uniform = self._sources[torch.randint(len(self._sources), shape, generator=self._rng)]
        nearby = propagated[:, :1] + (radii * noise).round().long()
        return torch.cat([propagated, nearby, uniform], 1)


def copy_patches(values: Tensor, hole: Tensor, offsets: Tensor, scale: Tensor) -> Tensor:
    """Return `values` (C, H, W), with `hole` (H, W) blended from the 4 sources of each pixel.

    `values` is larger by the (y, x) `scale` than the image on which `offsets` were computed.
    """
    result, pixels = values.clone(), values.permute(1, 2, 0)
    scaled_offsets = (offsets * scale).round().long()
    corners = torch.tensor([(0, 0), (0, 1), (1, 0), (1, 1)])
    for positions in hole.nonzero().split(_PIXELS_PER_CHUNK):
        coordinates = ((positions + 0.5) / (STRIDE * scale))[:, None]
        nodes = coordinates.long() + corners
        weights = (1 - (coordinates - nodes).abs()).prod(2, keepdim=True)
        sources = _gather(pixels, positions[:, None] + _gather(scaled_offsets, nodes))
        blended = (weights * sources).sum(1)
        result[:, positions[:, 0], positions[:, 1]] = blended.T.to(result)
    return result


def _compute_agreement(candidates: Tensor) -> Tensor:
    """Return the fraction (N, K) of the 4 adjacent nodes that proposed each of `candidates`."""
    return (candidates[:, :, None] == candidates[:, None, 1:5]).all(3).float().mean(2)


def _gather(grid: Tensor, positions: Tensor) -> Tensor:
    """Index the first two dimensions of `grid` by `positions` (..., 2), clamped to its bounds."""
    y, x = positions.unbind(-1)
    return grid[y.clamp(0, grid.shape[0] - 1), x.clamp(0, grid.shape[1] - 1)]


def _pad_to_grid(maps: Tensor, value: float | None = None) -> Tensor:
    """Pad `maps` (C, H, W) with `value`, or by replication, so that each node has a full patch."""
    height, width = maps.shape[1:]
    padding = (STRIDE, STRIDE + -width % STRIDE, STRIDE, STRIDE + -height % STRIDE)
    return functional.pad(maps, padding, "replicate" if value is None else "constant", value)


def _find_overlapping_patches(mask: Tensor, stride: int) -> Tensor:
    rows = mask[0].unfold(0, _PATCH_SIZE, stride).amax(2)
    return rows.unfold(1, _PATCH_SIZE, stride).amax(2) > 0
