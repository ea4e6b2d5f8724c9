"""The values that `gentk_sample` yields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image
from torch import Tensor

from gentk.data import Crop, compute_label_map
from gentk.report import Plot, Tile


@dataclass(frozen=True)
class Input:
    """The input row that a result was generated from."""

    name: str
    crop: Crop
    #: The index, from 0, among the `-n` results for this input.
    sample_index: int


@dataclass(frozen=True, kw_only=True)
class Result:
    """One row of `metadata.jsonl` and its files."""

    #: (3, H, W) in [0, 1], or a PIL image.
    image: Tensor | Image | None = None
    input: Input | None = None
    #: Scores (K, H, W), saved as their argmax at the input's original size; or labels (H, W).
    mask: Tensor | None = None
    #: Unit vectors (3, H, W), saved as RGB = (n + 1) / 2.
    normals: Tensor | None = None
    #: Additional JSON values for the row, such as `captions` or `tags`.
    facts: Mapping[str, Any] = field(default_factory=dict)
    #: The tiles in `grid.png`. None shows only `image`.
    tiles: Sequence[Tile] | None = None
    #: What the model received, if that differs from the input file. `gentk serve` shows it.
    source_image: Image | None = None
    #: As on `Tile`: for a result whose image is its input.
    keep_color: bool = False

    def compute_labels(self) -> NDArray[np.uint8] | None:
        """Return the labels (H, W) of `mask`, or None without a mask."""
        if self.mask is None:
            return None
        if self.mask.ndim == 2:
            return self.mask.byte().cpu().numpy()
        scores = self.mask.float().cpu().numpy()
        labels = compute_label_map(scores, self.input.crop) if self.input else scores.argmax(0)
        return labels.astype(np.uint8)


@dataclass(frozen=True)
class Arrays:
    """The next rows of NAME.npy, for each name."""

    rows: Mapping[str, Tensor]


@dataclass(frozen=True)
class Sheet:
    """An image grid, saved as NAME.png. The name "grid" replaces the default grid."""

    name: str
    rows: Sequence[Sequence[Tile]]
    title: str = ""


@dataclass(frozen=True)
class Animation:
    """NAME.gif, which plays its frames forward and then backward."""

    name: str
    frames: Sequence[Tile]
    seconds_per_frame: float = 0.1


@dataclass(frozen=True)
class Text:
    """A line for standard output."""

    line: str


@dataclass(frozen=True)
class ChangedModel:
    """A request to save the model's current state with the outputs. The run is not modified."""


Output = Result | Arrays | Sheet | Animation | Plot | Text | ChangedModel
