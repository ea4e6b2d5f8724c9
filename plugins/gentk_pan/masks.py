"""Conversion of `--mask` and `--dilate` to a hole at an input's size."""

import numpy as np
import scipy  # loads a submodule on first use
from PIL import Image
from PIL.Image import Resampling

from gentk.errors import GentkError
from gentk.metrics.masks import find_ignore_label
from gentk_pan.degradations import build_central_hole
from gentk_pan.options import SampleOptions


def build_hole_mask(
    flags: SampleOptions, mask: Image.Image | None, input_name: str, size: tuple[int, int]
) -> Image.Image:
    """Return the hole (mode 1) for an input of (width, height) `size`, central without `mask`."""
    if mask is None:
        hole = Image.fromarray(build_central_hole(size[1], size[0])[0, 0].numpy())
    elif abs(np.log(mask.width * size[1] / (mask.height * size[0]))) > 0.03:
        raise GentkError(
            f"--mask is {mask.width} × {mask.height} and {input_name} is"
            f" {size[0]} × {size[1]}. Give a mask of the same shape."
        )
    else:
        hole = _binarize_mask(flags, mask).resize(size, Resampling.NEAREST)
    if not flags.dilate:
        return hole
    dilated = scipy.ndimage.maximum_filter(np.asarray(hole), 2 * min(flags.dilate, max(size)) + 1)
    if dilated.all():
        raise GentkError(
            f"--dilate {flags.dilate} leaves no known pixel in {input_name}, which is"
            f" {size[0]} × {size[1]}. Give a smaller value."
        )
    return Image.fromarray(dilated)


def _binarize_mask(flags: SampleOptions, mask: Image.Image) -> Image.Image:
    levels = np.asarray(mask).max(2)  # a mask of 0 and 1, or a red one, is valid too
    if levels.min() == levels.max():
        raise GentkError(f"--mask {flags.mask} has only one color. Paint the hole white on black.")
    # In a label map, the ignore label outlines the objects: fill both, not the outline alone.
    is_label_map = levels.min() == 0 and find_ignore_label(levels) is not None
    threshold = 0 if is_label_map else (int(levels.min()) + int(levels.max())) / 2
    return Image.fromarray(levels > threshold)
