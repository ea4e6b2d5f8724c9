"""Statistics of the training images that select a recipe. This module does not import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gentk.plugin import DataSummary

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

_IMAGE_COUNT, _IMAGE_SIZE = 64, 32
#: Rendered and studio scenes measure up to 0.055, and photographs from 0.12.
_MAX_PLAIN_DEVIATION = 0.08
_MIN_FOREGROUND_DISTANCE, _MIN_CHROMA, _MAX_HUE_COSINE, _MIN_EDGE_LENGTH = 0.25, 0.15, 0.85, 4
#: Of the images. Scattered objects that occlude each other measure up to 0.6, and stacks from 0.85.
_MIN_CONTACT_FRACTION = 0.75
#: Of an image. A larger foreground with several hues is more likely one multicolored subject.
_MAX_FOREGROUND_FRACTION = 0.2
#: Of an image's central 8 × 8 pixels.
_MIN_CENTRAL_FRACTION = 0.8


class ImageStatistics:
    """Of the first training images. Without images, as in `--help`, numpy is not imported."""

    has_plain_background = True
    #: Whether the foreground is small, and typically has adjacent regions of different hues.
    has_adjacent_objects = False
    #: Whether the foreground is large, and typically covers the center.
    has_central_subject = False

    def __init__(self, data: DataSummary) -> None:
        images = [row[0] for row in data.read_images(["image"], _IMAGE_COUNT, _IMAGE_SIZE)]
        if not images:
            return
        import numpy as np

        pixels = np.stack(images) / 255
        borders = np.hstack([pixels[:, 0], pixels[:, -1], pixels[:, :, 0], pixels[:, :, -1]])
        background = np.median(borders, 1, keepdims=True)
        deviations = np.median(np.linalg.norm(borders - background, axis=2), 1)
        self.has_plain_background = bool(np.median(deviations) < _MAX_PLAIN_DEVIATION)

        differences = pixels - background[:, None]
        is_foreground = np.linalg.norm(differences, axis=3) > _MIN_FOREGROUND_DISTANCE
        if np.median(is_foreground.mean((1, 2))) < _MAX_FOREGROUND_FRACTION:
            has_contact = _count_hue_edges(pixels, differences) >= _MIN_EDGE_LENGTH
            self.has_adjacent_objects = bool(has_contact.mean() >= _MIN_CONTACT_FRACTION)
        else:
            coverage = np.median(is_foreground[:, 12:20, 12:20].mean((1, 2)))
            self.has_central_subject = bool(coverage >= _MIN_CENTRAL_FRACTION)


def _count_hue_edges(
    pixels: NDArray[np.float64], differences: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Count, per image, the pairs of colored foreground pixels, two apart, of different hues.

    `differences` are `pixels` (B, S, S, 3) minus the background color.
    """
    import numpy as np

    chroma, relative_chroma = (x - x.mean(3, keepdims=True) for x in (pixels, differences))
    norms = np.linalg.norm(chroma, axis=3)
    is_colored = np.minimum(norms, np.linalg.norm(relative_chroma, axis=3)) > _MIN_CHROMA
    # Comparisons with NaN are false, which excludes the other pixels.
    hues = chroma / np.where(is_colored, norms, np.nan)[..., None]
    hues = np.stack([hues, hues.swapaxes(1, 2)], 1)
    cosines = (hues[:, :, 2:] * hues[:, :, :-2]).sum(4)
    return np.count_nonzero(cosines < _MAX_HUE_COSINE, axis=(1, 2, 3))
