"""Conversion between Pillow's modes and gentk's array types: RGB, labels and depth."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]
ValueRange = tuple[float, float]  # the values that map to 0 and to full scale
_COLOR_LABEL_OFFSET = (
    1 << 24
)  # added to 0xRRGGBB, so that a mask's colors never collide with its grays
MAX_VALID_DEPTH = 1e9  # renderers write 1e10 for the background


class UnreadableImageError(Exception):
    """An image cannot be decoded. The message is a predicate that follows the file name."""


def create_blank_array(column: str, size: int) -> Array:
    """Return the padding of `column`: black, background, unknown depth or a zero normal."""
    if column in ("mask", "depth"):
        return np.zeros((size, size), np.int32 if column == "mask" else np.uint16)
    return np.full((size, size, 3), 128 if column == "normals" else 0, np.uint8)


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return 8-bit RGB on white. `Image.convert` clips 16-bit values and ignores alpha."""
    if image.mode[0] in "IF":
        image = Image.fromarray((_convert_to_uint16(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def convert_to_labels(image: Image.Image, is_lossy: bool) -> Array:
    """Return int32 labels (H, W): palette indices, gray values, or offset 0xRRGGBB colors."""
    if is_lossy:
        gray = np.asarray(image.convert("L"))
        if ((gray > 32) & (gray < 224)).mean() > 0.05 or 8 < gray.max() < 224:
            raise UnreadableImageError(
                "is a JPEG mask, whose labels are blurred; save masks as PNG"
            )
        return np.where(gray > 127, 255, 0).astype(np.int32)
    if len(image.getbands()) == 1:
        values = np.asarray(image)
        if image.mode == "F" and (values != values.round()).any():
            raise UnreadableImageError("is a mask with fractions for labels; save masks as PNG")
        return values.astype(np.int32)
    red, green, blue, alpha = np.asarray(image.convert("RGBA")).transpose(2, 0, 1)
    packed = _COLOR_LABEL_OFFSET | red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue
    values = np.where((red == green) & (green == blue), red, packed) * (alpha > 0)
    is_alpha_mask = not values.any() and not alpha.all()
    return np.asarray(alpha if is_alpha_mask else values, np.int32)


def convert_to_depth(image: Image.Image) -> Array:
    """Return uint16 depth (H, W). 8-bit values are scaled to the full range."""
    if image.mode[0] in "IF":
        return _convert_to_uint16(image)
    rgb = np.asarray(image.convert("RGB"))
    if np.ptp(rgb, axis=2).any():
        raise UnreadableImageError("is a color image of depth; save depth as 16-bit gray PNG")
    return rgb[..., 0].astype(np.uint16) * 257


def scale_values(values: Array, value_range: ValueRange, column: str) -> Array:
    """Map `value_range` linearly to uint16. Non-finite values and invalid depths become 0."""
    low, high = value_range
    is_float, values = values.dtype.kind == "f", values.astype(np.float64)
    is_valid = np.isfinite(values)
    if column == "depth":
        is_valid &= values < MAX_VALID_DEPTH
    elif is_float and low == 0 and high > 255 and values.max(where=is_valid, initial=0) <= 1:
        high = 1  # a float image from 0 to 1 among 16-bit ones
    scaled = (np.where(is_valid, values, low) - low) * (65535 / (high - low)) + 0.5
    return np.asarray(scaled.clip(0, 65535), np.uint16)


def move_channels_last(array: Array) -> Array:
    """Return the image `array` as (H, W) or (H, W, C)."""
    is_channels_first = array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]
    return np.moveaxis(array, 0, 2) if is_channels_first else array


def is_single_image_array(path: Path) -> bool:
    """Return whether the `.npy` file `path` has the shape of one image."""
    try:
        shape = move_channels_last(np.lib.format.open_memmap(path, mode="r")).shape
    except (ValueError, OSError, EOFError, OverflowError):
        return False
    return len(shape) >= 2 and min(shape[:2]) > 4 and shape[2:] in ((), (1,), (3,), (4,))


def convert_array_to_image(array: Array, value_range: ValueRange | None) -> Image.Image:
    """Return `array` as a Pillow image. Pillow has deep modes only for a single channel."""
    array = array[..., 0] if array.shape[2:] == (1,) else array
    is_float = array.dtype.kind == "f"
    if array.ndim == 3 and array.dtype != np.uint8:
        default_range = (-1 if array.min() < 0 else 0, 1) if is_float else (0, 255)
        array = (scale_values(array, value_range or default_range, "image") >> 8).astype(np.uint8)
    elif array.dtype not in (np.uint8, np.uint16, np.bool_):
        array = array.astype(np.float32 if is_float else np.int32)
    return Image.fromarray(np.ascontiguousarray(array))


def encode_png(array: Array) -> bytes:
    """Return a PNG that decodes to `array`."""
    if array.dtype == np.int32:
        if array.max() >= _COLOR_LABEL_OFFSET:
            packed = np.where(array >= _COLOR_LABEL_OFFSET, array, array * 0x010101)
            array = np.dstack([packed >> 16, packed >> 8, packed]).astype(np.uint8)
        else:
            array = array.astype(np.uint8 if array.max() < 256 else np.uint16)
    file = BytesIO()
    Image.fromarray(array).save(file, "PNG", compress_level=3)
    return file.getvalue()


def _convert_to_uint16(image: Image.Image) -> Array:
    values = np.asarray(image)
    if image.mode == "F":
        values = np.nan_to_num(values.astype(np.float64), posinf=0).clip(-1, 2) * 65535 + 0.5
    if values.min() < 0 or values.max() >= 65536:
        limit = 1 if image.mode == "F" else 65535
        raise UnreadableImageError(f"has values outside 0 to {limit}; save it as a 16-bit PNG")
    return values.astype(np.uint16)
