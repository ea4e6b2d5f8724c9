"""Evaluators of edits. The model is not trained against any of them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gentk.metrics.ridge import Ridge
from gentk.nn import full_precision
from gentk_tdgan.tags import UNKNOWN

_RESOLUTION, _GRID_SIZE, _ORIENTATION_COUNT = 32, 8, 8


class TagClassifier:
    """A ridge classifier per factor, on the features of `extract_descriptors`."""

    def __init__(self, descriptors: Tensor, tags: Tensor, value_counts: Sequence[int]) -> None:
        """`tags` (rows, factors) and `value_counts` exclude the identity."""
        self._classifiers = []
        for labels, value_count in zip(tags.T, value_counts, strict=True):
            is_known = labels != UNKNOWN
            one_hot = functional.one_hot(labels[is_known], value_count)
            ridge = Ridge.fit(descriptors[is_known], one_hot, penalty=0.1, use_rbf=True)
            self._classifiers.append(ridge)

    def predict_tags(self, images: Tensor) -> Tensor:
        """Return value indices (B, factors) on the CPU."""
        descriptors = extract_descriptors(images)
        return torch.stack([ridge(descriptors).argmax(1) for ridge in self._classifiers], 1)


class Retrieval(NamedTuple):
    is_correct: float  # 1 if the nearest image shows the target's object, else 0
    random_accuracy: float  # the expectation of that for a random choice


class Gallery:
    """Nearest-neighbor search among the real images that have a target's tags."""

    def __init__(self, images: Tensor, tags: Tensor, groups: list[list[int]]) -> None:
        self._pixels = images.flatten(1)
        self._combination_ids = tags[:, 1:].unique(dim=0, return_inverse=True)[1]
        self._object_ids = torch.empty(len(tags), dtype=torch.long)
        for object_id, rows in enumerate(groups):
            self._object_ids[rows] = object_id

    def retrieve_objects(self, images: Tensor, targets: Tensor) -> list[Retrieval]:
        """Search with `images` (B, 3, H, W), whose expected results are the rows `targets`."""
        results = []
        for image, target in zip(images.flatten(1), targets, strict=True):
            candidates = (self._combination_ids == self._combination_ids[target]).nonzero()[:, 0]
            is_same = (self._object_ids[candidates] == self._object_ids[target]).float()
            nearest = int((self._pixels[candidates] - image).square().sum(1).argmin())
            results.append(Retrieval(float(is_same[nearest]), float(is_same.mean())))
        return results


@full_precision
def extract_descriptors(images: Tensor) -> Tensor:
    """Return oriented-gradient histograms joined to a coarse grayscale image, on the CPU."""
    resized = functional.avg_pool2d(images, images.shape[-1] // _RESOLUTION)
    dy, dx = torch.gradient(resized, dim=(2, 3))
    indices = torch.arange(_ORIENTATION_COUNT, device=images.device)[:, None, None]
    angles = indices * 2 * torch.pi / _ORIENTATION_COUNT
    edges = (dx[:, :, None] * angles.cos() + dy[:, :, None] * angles.sin()).relu().mean(1)
    histograms = functional.avg_pool2d(edges, _RESOLUTION // _GRID_SIZE).sqrt().flatten(1)
    gray = functional.avg_pool2d(resized.mean(1, keepdim=True), 2).flatten(1)
    histograms, gray = (
        functional.normalize(part - part.mean(1, keepdim=True)) for part in (histograms, gray)
    )
    return torch.cat([histograms, gray / 2], 1).cpu()
