"""In-painting of a mask of any shape, in an image of any size."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import scipy  # loads a submodule on first use
import torch
from numpy.typing import NDArray
from PIL import Image
from PIL.Image import Resampling
from torch import Tensor

from gentk.report import to_image, to_tensor
from gentk_pan.degradations import HOLE_FRACTION, build_central_hole, mask_holes
from gentk_pan.model import Pan
from gentk_pan.texture_transfer import downscale_known_pixels, resize_maps, transfer_texture

Mask = NDArray[np.bool_]
#: Row and column ranges.
Box = tuple[slice, slice]
_MAX_TILE_SIZE = 3  # in multiples of --size


def inpaint_image(model: Pan, image: Image.Image, hole: Image.Image) -> Image.Image:
    """Fill `hole` (mode 1). The result does not depend on the pixels of `image` inside it."""
    if hole.getbbox() is None:
        return image
    # Erase the hole first, so that downscaling cannot leak its pixels.
    known = Image.composite(Image.new("RGB", image.size, "gray"), image, hole)
    if not model.options.uses_texture_transfer:
        return Image.composite(_fill_single_window(model, known, hole), image, hole)
    pixels, unfilled = np.array(known), np.array(hole)
    for window, region, scale in plan_windows(np.array(hole), model.options.size):
        source, source_hole = to_tensor(Image.fromarray(pixels[window])), unfilled[window]
        filled = _fill_window(model, source, torch.from_numpy(source_hole), scale)
        np.copyto(pixels[window], np.asarray(to_image(filled)), where=region[..., None])
        unfilled[window] &= ~region
    return Image.fromarray(pixels)


def plan_windows(hole: Mask, size: int) -> Iterator[tuple[Box, Mask, float]]:
    """Yield windows, each with the pixels to fill in it and its downscaling factor.

    The factor makes a connected component of `hole` about as thick as a hole in training at `size`
    pixels. Components that need no downscaling are filled first, together.
    """
    hole_size = HOLE_FRACTION * size
    labels, _ = scipy.ndimage.label(hole, np.ones((3, 3)))
    depths = scipy.ndimage.distance_transform_cdt(hole)
    thick_labels = np.unique(labels[4 * depths > hole_size])
    max_scale = max(hole.shape) / size
    image_box = (slice(0, hole.shape[0]), slice(0, hole.shape[1]))
    is_thin = hole & ~np.isin(labels, thick_labels)
    yield from _split_region(is_thin, image_box, hole.shape, size, min(1, max_scale))
    boxes = scipy.ndimage.find_objects(labels) if len(thick_labels) else []
    for label in thick_labels:
        box = boxes[label - 1]
        region = labels[box] == label
        extent = min(max(region.shape), 4 * int(depths[box][region].max()))
        scale = min(max(1, extent / hole_size), max_scale)
        yield from _split_region(region, box, hole.shape, size, scale)


def _split_region(
    region: Mask, box: Box, image_shape: tuple[int, ...], size: int, scale: float
) -> Iterator[tuple[Box, Mask, float]]:
    """Yield a window around each nonempty tile of `region`, which lies at `box` in the image."""
    tile_size = math.ceil(_MAX_TILE_SIZE * size * scale)
    for top, left in itertools.product(*(range(0, length, tile_size) for length in region.shape)):
        tile = region[top : top + tile_size, left : left + tile_size]
        for bounds in scipy.ndimage.find_objects(tile.view(np.uint8)):  # none if the tile is empty
            ranges, padding = [], []
            origin = (box[0].start + top, box[1].start + left)
            for span, offset, limit in zip(bounds, origin, image_shape, strict=True):
                start, stop = offset + span.start, offset + span.stop
                context = (1 - HOLE_FRACTION) * size * scale
                length = min(round(max(size * scale, stop - start + context)), limit)
                first = min(max((start + stop - length) // 2, 0), limit - length)
                ranges.append(slice(first, first + length))
                padding.append((start - first, first + length - stop))
            yield (ranges[0], ranges[1]), np.pad(tile[bounds], padding), scale


def _fill_window(model: Pan, image: Tensor, hole: Tensor, scale: float) -> Tensor:
    """Fill `hole` (H, W) in `image` (3, H, W), which T receives downscaled by `scale`."""
    shape = [max(1, round(length / scale)) for length in hole.shape]
    resized, resized_hole = downscale_known_pixels(image, hole, shape)
    source = mask_holes(resized[None], resized_hole[None, None])
    guide = model(source.to(model.mean_target.device))[0].float().cpu()
    guide = resize_maps(guide, list(hole.shape)) if scale < 1 else guide
    return transfer_texture(image, hole, guide)


def _fill_single_window(model: Pan, known: Image.Image, hole: Image.Image) -> Image.Image:
    """Run T on one window, in which the bounding box of `hole` has its relative training size."""
    size, is_central = model.options.size, model.options.generator == "bottleneck"
    left, top, right, bottom = hole.getbbox() or (0, 0, 0, 0)
    window_size = max(size, round(max(right - left, bottom - top) / HOLE_FRACTION))
    width, height = (
        (window_size, window_size)
        if is_central
        else (min(window_size, known.width), min(window_size, known.height))
    )
    x, y = (left + right - width) // 2, (top + bottom - height) // 2
    if not is_central:  # clamp the window to the image
        x, y = min(max(x, 0), known.width - width), min(max(y, 0), known.height - height)
    window = (x, y, x + width, y + height)
    shape = tuple(max(1, round(length * size / max(width, height))) for length in (width, height))
    resized = known.crop(window).resize((shape[0], shape[1]), Resampling.BOX)
    coverage = hole.crop(window).convert("F").resize(resized.size, Resampling.BOX)
    holes = torch.from_numpy(np.asarray(coverage) > 0)[None, None]
    holes = holes | build_central_hole(size, size) if is_central else holes
    source = mask_holes(to_tensor(resized)[None], holes).to(model.mean_target.device)
    known.paste(to_image(model(source)[0]).resize((width, height), Resampling.BICUBIC), (x, y))
    return known
