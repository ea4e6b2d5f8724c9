"""Marking and recognizing gentk's own outputs, which an enclosing source must not read."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from gentk.data.cache import get_cache_directory

MARKER_NAME = ".gentk-output"
_MARKER_TEXT = b"gentk skips this output when it reads an enclosing directory as data.\n"
_CACHE_KEY = "[0-9a-f]{24}"
_SAMPLE_ROW = re.compile(rb'\{"file_name": (null|"images/[^"]+\.png"), "input": ')
_MAX_HEADER_BYTES = 100_000_000  # the limit of safetensors


def mark_output_directory(directory: Path) -> None:
    """Exclude `directory` from every source that encloses it."""
    (directory / MARKER_NAME).write_bytes(_MARKER_TEXT)


def mark_output_file(path: Path) -> None:
    """Exclude the file `path` from every source that contains it."""
    path.with_name(get_file_marker_name(path.name)).write_bytes(_MARKER_TEXT)


def get_file_marker_name(file_name: str) -> str:
    return f".{file_name}{MARKER_NAME}"


def is_output_directory(directory: Path, names: Collection[str], cutoff_time: float) -> bool:
    """Whether gentk wrote `directory`. In its entries `names`, a directory ends with `/`.

    Format 1 wrote no marker, so its outputs are recognized by content. Its samples count as
    outputs only if they were modified after `cutoff_time`.
    """
    try:
        return (
            MARKER_NAME in names
            or is_run_directory(directory, names)
            or _is_cache_directory(directory, names)
            or (directory.parent.name == "plots" and bool(re.match(r"eval-\d{3}", directory.name)))
            or (
                _is_sample_directory(directory, names)
                and (directory / "metadata.jsonl").stat().st_mtime > cutoff_time
            )
            or (
                _is_saved_images_directory(directory, names)
                and (directory / "real/00000.png").stat().st_mtime > cutoff_time
            )
        )
    except OSError:
        return False  # the reader of the file reports the error


def is_run_directory(directory: Path, names: Collection[str]) -> bool:
    """Whether `directory` is a run or an export. A model file among images is neither."""
    if "config.json" in names and "examples/" in names:  # the weights may have been deleted
        with suppress(OSError, ValueError, TypeError):
            config = json.loads((directory / "config.json").read_bytes())
            if {"model", "package", "preset", "data"} <= set(config):
                return True
    return ("config.json" in names or "metrics.jsonl" in names) and any(
        name in names and _has_gentk_header(directory / name)
        for name in ("model.safetensors", "checkpoint.safetensors")
    )


def is_converted_file(path: Path, cutoff_time: float) -> bool:
    """Whether `gentk data convert` wrote the Parquet file `path` after `cutoff_time`."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        if "-of-" in path.name or not path.is_file() or path.stat().st_mtime <= cutoff_time:
            return False
        with path.open("rb") as file:
            metadata = pq.read_schema(file).metadata or {}
        stored = json.loads(metadata[b"huggingface"])
        # `datasets` describes every column; gentk describes only the image columns.
        features = {name: {"_type": "Image"} for name in stored["info"]["features"]}
        return len(metadata) == 1 and bool(stored == {"info": {"features": features}})
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError):
        return False


def _has_gentk_header(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            header_size = int.from_bytes(file.read(8), "little")
            return header_size <= _MAX_HEADER_BYTES and b'"gentk_format"' in file.read(header_size)
    except OSError:
        return False


def _is_sample_directory(directory: Path, names: Collection[str]) -> bool:
    if "metadata.jsonl" not in names:
        return False
    with (directory / "metadata.jsonl").open("rb") as file:
        first_row = file.readline(4096)
    if first_row:
        return bool(_SAMPLE_ROW.match(first_row))
    # The table is empty after an interruption, and where only grids or arrays were written.
    return any(name in ("images/", "grid.png") or name.endswith((".npy", ".gif")) for name in names)


def _is_saved_images_directory(directory: Path, names: Collection[str]) -> bool:
    others = [name for name in names if name != "real/" and not name.startswith(".")]
    return (
        "real/" in names
        and bool(others)
        and all(re.fullmatch(r"generated(-.+)?/", name) for name in others)
        and all((directory / name / "00000.png").is_file() for name in others)
    )


def _is_cache_directory(directory: Path, names: Collection[str]) -> bool:
    if directory.name == "sheets":
        return all(re.fullmatch(rf"{_CACHE_KEY}\.png", name) for name in names)
    if re.fullmatch(_CACHE_KEY, directory.name):
        return all(re.fullmatch(f"lock|draft/|v-{_CACHE_KEY}/", name) for name in names)
    return "data/" in names and directory == get_cache_directory().resolve()
