"""One intensity scale per source, for images with more than 8 bits, a sign or floats."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from gentk.data.cache import get_or_build_directory
from gentk.data.decoding import read_deep_values
from gentk.data.names import get_suffix
from gentk.data.parallel import parallel_map
from gentk.data.pixels import MAX_VALID_DEPTH, ValueRange
from gentk.data.reading import Reading
from gentk.data.records import File, Picture, Record
from gentk.errors import GentkError
from gentk.progress import track_progress

#: The columns that share each scale.
SCALE_COLUMNS = {"image": ("image", "source", "target"), "depth": ("depth",)}
_DEEP_SUFFIXES = {"png", "tif", "tiff", "pgm", "pnm", "jp2", "npy"}
_PROBE_COUNT = 32  # images whose headers decide whether all are scanned
_MAX_UINT16 = 65535


def resolve_value_ranges(
    records: Sequence[Record], reading: Reading, source_name: str, notes: list[str]
) -> dict[str, ValueRange]:
    """Return the range of every scale that has deep images: requested, stored or inferred."""
    requested = parse_value_ranges(reading.value_range)
    known = parse_value_ranges(reading.stored_value_range) | requested
    ranges: dict[str, ValueRange] = {}
    for scale, columns in SCALE_COLUMNS.items():
        images = [image for r in records for c in columns if (image := r.cells.get(c))]
        if not _has_deep_images(images, scale):
            if scale in requested:
                raise GentkError(
                    f"--value-range {scale} has no effect on {source_name}: it has no such images "
                    "of more than 8 bits. Leave it out."
                )
            continue
        if value_range := known.get(scale) or _infer_range(images, scale, source_name):
            ranges[scale] = low, high = value_range
            if value_range not in ((0, 1), (0, _MAX_UINT16)):
                target = "black and white" if scale == "image" else f"0 and {_MAX_UINT16}"
                notes.append(
                    f"The {scale} values {low:g} and {high:g} map to {target}; "
                    f"--value-range {scale}=LOW:HIGH overrides this."
                )
    return ranges


def parse_value_ranges(flags: Iterable[str]) -> dict[str, ValueRange]:
    """Parse values of the form `SCALE=LOW:HIGH`."""
    ranges = {}
    for flag in flags:
        scale, _, bounds = flag.partition("=")
        try:
            low, high = map(float, bounds.split(":"))
        except ValueError:
            low = high = math.nan
        if scale not in SCALE_COLUMNS or not 0 < high - low < math.inf:
            raise GentkError(
                f"--value-range {flag} must be image=LOW:HIGH or depth=LOW:HIGH, with LOW < HIGH."
            )
        ranges[scale] = low, high
    return ranges


def format_value_ranges(ranges: Mapping[str, ValueRange]) -> tuple[str, ...]:
    """Return the inverse of `parse_value_ranges`."""
    return tuple(f"{scale}={low!r}:{high!r}" for scale, (low, high) in ranges.items())


def _has_deep_images(images: Sequence[Picture], scale: str) -> bool:
    files = [image for image in images if isinstance(image.stored, File)]
    if files:
        files = [image for image in files if get_suffix(image.stored.name) in _DEEP_SUFFIXES]
    # The rows of a container are read sequentially, so only its first ones are cheap.
    probes = files[:: 1 + len(files) // _PROBE_COUNT] or [
        image for image in images[:4] if not isinstance(image.stored, File)
    ]
    for image in probes:
        if (values := read_deep_values(image.stored.fetch())) is not None:
            # 16-bit depth keeps its values, so there is nothing to infer.
            return scale != "depth" or values.dtype.str[1:] != "u2"
    return False


def _infer_range(images: Sequence[Picture], scale: str, source_name: str) -> ValueRange | None:
    def compute_extremes(data: Path | bytes) -> tuple[float, float, bool] | None:
        if (values := read_deep_values(data)) is None:
            return None
        is_float = values.dtype.kind == "f"
        values = values[np.isfinite(values)]
        if scale == "depth":
            values = values[(values >= 0) & (values < MAX_VALID_DEPTH)]
        return (float(values.min()), float(values.max()), is_float) if values.size else None

    def write_range(directory: Path) -> None:
        results = parallel_map(compute_extremes, (image.stored.fetch() for image in images))
        extremes = list(filter(None, track_progress("scanning pixel values", results, len(images))))
        value_range = None
        if extremes:
            lows, highs, float_flags = zip(*extremes, strict=True)
            select = _select_depth_range if scale == "depth" else _select_image_range
            value_range = select(min(lows), max(highs), all(float_flags))
        (directory / "range.json").write_text(json.dumps(value_range), "ascii")

    stamps = (image.stored.stamp() for image in images)
    directory = get_or_build_directory(("value-range", source_name, scale), stamps, write_range)
    bounds = json.loads((directory / "range.json").read_bytes())
    return (bounds[0], bounds[1]) if bounds else None


def _select_image_range(low: float, high: float, is_float: bool) -> ValueRange:
    """Return the narrowest conventional range that holds the values, or else their extremes."""
    if is_float:
        candidates = [(0.0, 1.0), (-1.0, 1.0), *([(0.0, 255.0)] if high > 64 else [])]
    else:
        candidates = [(0.0, 2.0**bit_count - 1) for bit_count in (8, 10, 12, 14, 16)]
    tolerance = 1e-3
    fitting = (c for c in candidates if c[0] - tolerance <= low and high <= c[1] + tolerance)
    return next(fitting, (low, high if high > low else low + 1))


def _select_depth_range(low: float, high: float, is_float: bool) -> ValueRange:
    """Meters become millimeters, and larger values are kept where 16 bits resolve them."""
    if is_float and high <= _MAX_UINT16 / 1000:
        return (0.0, 1.0) if high <= 1 else (0.0, _MAX_UINT16 / 1000)
    is_millimeters = high <= _MAX_UINT16 and (high > 1000 or not is_float)
    return 0.0, float(_MAX_UINT16) if is_millimeters else high
