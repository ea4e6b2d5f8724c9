"""Inference of the task from supplied pairs."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gentk.plugin import DataSummary

# Downscaling to 32 px averages out noise, rain, blur and JPEG artifacts, and keeps the scene.
_RESOLUTION, _PAIR_COUNT = 32, 48
_MIN_CORRELATION = 0.7


def infer_paired_task(data: DataSummary) -> str:
    """Return `restore` if most sources are degraded copies of their targets, else `translate`.

    Colorization is translation: a grayscale source does not determine the target's colors.
    """
    if not (pairs := data.read_images(("source", "target"), _PAIR_COUNT, _RESOLUTION)):
        return "translate"
    import numpy as np  # not earlier: `--help` calls this without images

    from gentk.data import is_grayscale

    votes = []
    for source, target in pairs:
        x, y = (image - image.mean((0, 1)) for image in (source, target))
        if norm := np.linalg.norm(x) * np.linalg.norm(y):  # 0 for a constant image
            is_colorization = is_grayscale(source) and not is_grayscale(target)
            votes.append((x * y).sum() / norm >= _MIN_CORRELATION and not is_colorization)
    return "restore" if 2 * sum(votes) > len(votes) else "translate"
