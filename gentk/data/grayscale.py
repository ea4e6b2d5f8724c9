"""Detection of grayscale images, which are decoded to three equal channels."""

import numpy as np

from gentk.data.pixels import Array
from gentk.data.rows import Rows

_MAX_CHANNEL_DIFFERENCE = 2  # of 255: the rounding error of lossy codecs that store RGB or YUV
_BATCH_SIZE = 16


def is_grayscale(pixels: Array) -> bool:
    """Return whether the channels of uint8 `pixels` (..., 3) are equal, up to codec error."""
    red, green, blue = np.moveaxis(pixels, -1, 0)
    difference = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
    return bool(difference.max() <= _MAX_CHANNEL_DIFFERENCE)


def has_grayscale_targets(rows: Rows) -> bool:
    """Return whether every image that a model learns to generate from `rows` is grayscale."""
    column = next((name for name in ("target", "image") if name in rows.array_columns), None)
    return column is not None and all(
        is_grayscale(rows.read(column, range(start, min(start + _BATCH_SIZE, len(rows)))))
        for start in range(0, len(rows), _BATCH_SIZE)
    )
