"""Training-free clustering of an image's patch features, which initializes slots on photographs."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from gentk_slate.geometry import build_coordinate_grid

_TEMPERATURE, _POSITION_STD = 0.07, 0.4  # of one step of the random walk


def compute_diffusion_distances(keys: Tensor) -> Tensor:
    """Return distances (N, N) in [0, 1] between patches with unit-length `keys` (N, C).

    A random walk steps between similar, nearby patches. The distance of two patches is one minus
    the Bhattacharyya coefficient of their distributions after four steps.
    """
    positions = build_coordinate_grid(math.isqrt(len(keys)), keys.device).T
    offsets = torch.cdist(positions, positions).square() / (2 * _POSITION_STD**2)
    # The floor keeps denormal values, which are slow, out of the products.
    transitions = (keys @ keys.T / _TEMPERATURE - offsets).softmax(1).clamp(min=1e-12)
    roots = transitions.matrix_power(4).sqrt()
    return 1 - roots @ roots.T


def cluster_patches(distances: Tensor, cluster_count: int) -> Tensor:
    """Return one-hot clusters (`cluster_count`, N) by average linkage on `distances` (N, N).

    Clusters are sorted by decreasing overlap with the image border, so the first is the background.
    """
    from scipy.cluster.hierarchy import fcluster, linkage  # a slow import

    rows, columns = torch.triu_indices(len(distances), len(distances), offset=1)
    tree = linkage(distances.cpu()[rows, columns].clamp(min=0).numpy(), "average")
    labels = torch.from_numpy(fcluster(tree, cluster_count, "maxclust")).long() - 1
    clusters = functional.one_hot(labels, cluster_count).T.to(distances)
    return clusters[count_border_patches(clusters).argsort(descending=True, stable=True)]


def count_border_patches(masks: Tensor) -> Tensor:
    """Return the sum (...) of `masks` (..., N) over the outermost patches."""
    maps = _unflatten_masks(masks)
    return masks.sum(-1) - maps[..., 1:-1, 1:-1].sum((-2, -1))


def compute_centrality(masks: Tensor) -> Tensor:
    """Return the mean of `masks` (..., N) at the image center, minus their mean on the border."""
    maps = _unflatten_masks(masks)
    resolution = maps.shape[-1]
    center = slice(resolution // 3, resolution - resolution // 3)
    border_mean = count_border_patches(masks) / (4 * resolution - 4)
    return maps[..., center, center].mean((-2, -1)) - border_mean


def _unflatten_masks(masks: Tensor) -> Tensor:
    return torch.unflatten(masks, -1, (math.isqrt(masks.shape[-1]), -1))
