"""Decoding of stored images to upright arrays, at full size or fitted to a square."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from gentk.data import pixels
from gentk.data.crop import Crop, compute_crop_boxes
from gentk.data.pixels import Array, UnreadableImageError, ValueRange
from gentk.data.profiles import convert_to_srgb, find_srgb_transform
from gentk.data.reading import Fit
from gentk.data.records import Box, Picture, Skipped
from gentk.data.text import get_lfs_pointer_error

MAX_PIXEL_COUNT = 150_000_000
_TOO_LARGE_REASON = (
    f"has more than the limit of {MAX_PIXEL_COUNT // 10**6} megapixels; downscale it"
)
# Not all of Pillow's formats: some start other programs.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF", "JPEG2000", "TGA")
_ARRAY_KEY = "gentk_array"  # in `Image.info`: the array that an image was converted from
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# `ImageOps.exif_transpose` also rewrites the EXIF block, and fails on some cameras' odd tags.
_EXIF_TRANSPOSES = {
    2: "FLIP_LEFT_RIGHT",
    3: "ROTATE_180",
    4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE",
    6: "ROTATE_270",
    7: "TRANSVERSE",
    8: "ROTATE_90",
}

# Pillow warns, without naming the file, of large images and of damaged metadata.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.")


@dataclass(frozen=True, slots=True)
class DecodedImage:
    array: Array
    crop: Crop
    original: Path | bytes | None = None  # the stored JPEG, if it needed no change


def decode_image(
    image_ref: Picture,
    data: Path | bytes,
    column: str,
    size: int | None,
    fit: Fit,
    apply_profile: bool = True,
    value_range: ValueRange | None = None,
) -> DecodedImage | Skipped:
    """Decode `data`, the content of `image_ref`, for `column`. A `size` of None keeps its size.

    `value_range` is the scale of images with more than 8 bits.
    """
    try:
        with open_image(data, value_range) as image:
            return _decode_opened(
                image, image_ref, data, column, size, fit, apply_profile, value_range
            )
    except UnreadableImageError as error:
        return Skipped(image_ref.stored.name, str(error))


def read_image_size(image_ref: Picture) -> tuple[int, int] | None:
    """Return the upright width and height, or None if the file is unreadable."""
    try:
        with open_image(image_ref.stored.fetch()) as image:
            return _get_upright_size(image)
    except UnreadableImageError:
        return None


def read_deep_values(data: Path | bytes) -> Array | None:
    """Return the stored values of an image with more than 8 bits, or None for any other file."""
    with suppress(UnreadableImageError), open_image(data) as image:
        if (array := image.info.get(_ARRAY_KEY)) is not None:
            return array if array.itemsize > 1 or array.dtype.kind == "i" else None
        if image.mode[0] in "IF":
            return np.asarray(image)
    return None


def _load_array_image(data: Path | bytes, value_range: ValueRange | None) -> Image.Image:
    array: Array
    if isinstance(data, Path):
        array = np.lib.format.open_memmap(data, mode="r")
    else:
        array = np.load(BytesIO(data), allow_pickle=False)
    array = pixels.move_channels_last(array)
    if math.prod(array.shape[:2]) > MAX_PIXEL_COUNT:
        raise UnreadableImageError(_TOO_LARGE_REASON)
    image = pixels.convert_array_to_image(array, value_range)
    image.info[_ARRAY_KEY] = array
    return image


@contextmanager
def open_image(data: Path | bytes, value_range: ValueRange | None = None) -> Iterator[Image.Image]:
    """Open an image file or a `.npy` array. Any failure raises `UnreadableImageError`."""
    start = b""
    try:
        if isinstance(data, Path) and not data.is_file():  # opening a FIFO would block
            raise UnreadableImageError("is missing, or a broken link")
        with data.open("rb") if isinstance(data, Path) else BytesIO(data) as file:
            start = file.read(32)
            if start.startswith(b"\x93NUMPY"):
                yield _load_array_image(data, value_range)
                return
            is_heif = start[8:12] in _HEIF_BRANDS and _register_heif()
            with Image.open(file, formats=(*_FORMATS, "HEIF") if is_heif else _FORMATS) as image:
                if image.width * image.height > MAX_PIXEL_COUNT:
                    raise UnreadableImageError(_TOO_LARGE_REASON)
                yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(_TOO_LARGE_REASON) from error
    except UnidentifiedImageError as error:
        if start[8:12] in _HEIF_BRANDS and not _register_heif():
            raise UnreadableImageError(
                "is a HEIC image, which needs the extra gentk-cli[heic]: pip install pillow-heif"
            ) from error
        reason = "is not an image in a known format" if start else "is empty"
        raise UnreadableImageError(get_lfs_pointer_error(start) or reason) from error
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # on damaged files, Pillow's decoders raise errors of any kind
        reason = str(getattr(error, "strerror", None) or error)
        raise UnreadableImageError(f"cannot be read: {reason}") from error


@cache
def _register_heif() -> bool:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        return False
    register_heif_opener()
    return True


def _get_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that remains to be applied. Pillow applies a TIFF's itself."""
    orientation = 1 if image.format == "TIFF" else image.getexif().get(ExifTags.Base.Orientation, 1)
    return int(orientation) if orientation in _EXIF_TRANSPOSES else 1


def _get_upright_size(image: Image.Image) -> tuple[int, int]:
    return (image.height, image.width) if _get_orientation(image) >= 5 else image.size


def _decode_opened(
    image: Image.Image,
    image_ref: Picture,
    data: Path | bytes,
    column: str,
    size: int | None,
    fit: Fit,
    apply_profile: bool,
    value_range: ValueRange | None,
) -> DecodedImage:
    width, height = _get_upright_size(image)
    width = width // 2 if image_ref.half else width
    region = (
        _expand_to_square(image_ref.box, width, height) if image_ref.box else (0, 0, width, height)
    )
    if size is None:
        visible_box = square_box = region
        content_box = (0, 0, int(region[2] - region[0]), int(region[3] - region[1]))
    else:
        visible_box, content_box, square_box = compute_crop_boxes(region, size, fit)
    target_size = (content_box[2] - content_box[0], content_box[3] - content_box[1])

    uses_nearest = column in ("mask", "depth")  # interpolation would create invalid values
    has_colors = not uses_nearest and column != "normals"
    transform = find_srgb_transform(image) if apply_profile and has_colors else None
    is_unmodified_jpeg = (
        image.format == "JPEG" and image.mode == "RGB" and _get_orientation(image) == 1
    )
    is_unmodified_jpeg &= not (uses_nearest or size or image_ref.half or image_ref.box or transform)
    is_lossy = image.format in ("JPEG", "MPO")
    if is_lossy and not uses_nearest and not image_ref.half:
        visible_box = _enable_draft_mode(image, visible_box, target_size)
    if transpose_name := _EXIF_TRANSPOSES.get(_get_orientation(image)):
        image = image.transpose(Image.Transpose[transpose_name])
    if image_ref.half:  # crop first, or resampling would read the other half
        left = 0 if image_ref.half == "left" else image.width - width
        image = image.crop((left, 0, left + width, height))
    # 16-bit depth is already in the stored unit.
    if value_range and image.mode[0] in "IF" and not (column == "depth" and ";16" in image.mode):
        image = Image.fromarray(pixels.scale_values(np.asarray(image), value_range, column))

    if uses_nearest:
        values = (
            pixels.convert_to_labels(image, is_lossy)
            if column == "mask"
            else pixels.convert_to_depth(image)
        )
        x_indices, y_indices = (
            (start + (np.arange(count) + 0.5) * (stop - start) / count).astype(np.intp)
            for start, stop, count in zip(
                visible_box[:2], visible_box[2:], target_size, strict=True
            )
        )
        array = values[y_indices[:, None], x_indices]
    else:
        rgb = convert_to_srgb(image, transform) if transform else pixels.convert_to_rgb(image)
        resized = rgb.resize(target_size, Image.Resampling.BICUBIC, visible_box, 3)
        array = np.asarray(resized)
    if size and target_size != (size, size):
        array, content = pixels.create_blank_array(column, size), array
        array[content_box[1] : content_box[3], content_box[0] : content_box[2]] = content
    return DecodedImage(
        array, Crop((width, height), square_box), data if is_unmodified_jpeg else None
    )


def _enable_draft_mode(image: Image.Image, visible_box: Box, target_size: tuple[int, int]) -> Box:
    """Select JPEG decoding at a scale down to 1/8, and return `visible_box` at that scale."""
    left, top, right, bottom = visible_box
    # Twice the target size keeps the result sharp.
    min_scale = 2 * max(target_size[0] / (right - left), target_size[1] / (bottom - top))
    stored_width, (width, height) = image.width, _get_upright_size(image)
    draft_result = image.draft(
        None, (math.ceil(image.width * min_scale), math.ceil(image.height * min_scale))
    )
    scale = draft_result[1][2] / stored_width if draft_result else 1
    # The reduced size is rounded up, and a transpose can move the remainder to the origin.
    x = -width * scale % 1 if _get_orientation(image) in (2, 3, 6, 7) else 0
    y = -height * scale % 1 if _get_orientation(image) in (3, 4, 7, 8) else 0
    return x + left * scale, y + top * scale, x + right * scale, y + bottom * scale


def _expand_to_square(box: Box, width: int, height: int) -> Box:
    """Return a square of 1.5 times the larger extent of `box`, as in StackGAN, inside the image."""
    left, top, right, bottom = box
    extent = min(max(1, round(1.5 * max(right - left, bottom - top))), width, height)
    x = min(max(0, round((left + right - extent) / 2)), width - extent)
    y = min(max(0, round((top + bottom - extent) / 2)), height - extent)
    return x, y, x + extent, y + extent
