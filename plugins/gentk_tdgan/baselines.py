"""The baselines of evaluation: the input image, and the training mean under the target tags."""

import torch
from torch import Tensor

INPUT_BASELINE, MEAN_BASELINE = "copying the input", "the training mean"


class MeanImages:
    """Accumulates the mean training image per combination of tags."""

    def __init__(self) -> None:
        self._sums: dict[tuple[int, ...], Tensor] = {}
        self._counts: dict[tuple[int, ...], int] = {}

    def add_images(self, images: Tensor, tags: Tensor) -> None:
        """`tags` (B, factors) excludes the identity. The key `()` accumulates all images."""
        for image, row in zip(images, tags.tolist(), strict=True):
            for key in {tuple(row), ()}:
                self._sums[key] = self._sums.get(key, 0) + image
                self._counts[key] = self._counts.get(key, 0) + 1

    def get_means(self, tags: Tensor) -> Tensor:
        """Return (B, 3, H, W). A combination that no training row has gets the overall mean."""
        keys = (key if key in self._sums else () for key in map(tuple, tags.tolist()))
        return torch.stack([self._sums[key] / self._counts[key] for key in keys])
