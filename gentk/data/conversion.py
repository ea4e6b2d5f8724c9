"""Conversion of a source to Parquet files that `datasets` reads."""

import glob
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from gentk.data.jpeg import strip_jpeg_metadata
from gentk.data.parallel import parallel_map
from gentk.data.pixels import encode_png
from gentk.data.reading import Fit
from gentk.data.records import IMAGE_COLUMNS, Skipped
from gentk.data.source import Example, Source
from gentk.data.statistics import DuplicateFinder
from gentk.errors import GentkError

if TYPE_CHECKING:
    from datasets import DatasetDict

_MAX_GROUP_BYTES, _MAX_GROUP_ROWS = 2**25, 1000  # a row group is in memory while it is written


class ConversionResult(NamedTuple):
    row_counts: dict[Path, int]
    unreadable: list[Skipped]
    duplicates: list[tuple[str, str]]  # across splits


def convert_source(
    source: Source, directory: Path, size: int | None = None, fit: Fit = "crop"
) -> ConversionResult:
    """Write `directory/<split>.parquet`; return what was written and skipped.

    `size` is the resolution in pixels, and None preserves the original sizes.
    """
    unreadable: list[Skipped] = []
    row_counts: dict[Path, int] = {}
    finder = DuplicateFinder()
    try:
        if existing_file := next(directory.glob("*.parquet"), None):
            raise GentkError(
                f"{existing_file} exists already. Remove it, or name another directory."
            )
        origin = Path(source.name)
        if origin.is_absolute() and directory.resolve().is_relative_to(origin.resolve()):
            raise GentkError(
                f"{directory} is inside the source, and would duplicate its rows. "
                "Name a directory outside it."
            )
        directory.mkdir(parents=True, exist_ok=True)
        # The dot prefix hides the files from readers until all splits are written.
        with tempfile.TemporaryDirectory(
            dir=directory, prefix=".converting-"
        ) as temporary_directory:
            schema = _build_schema(source.columns)
            for split in source.splits:
                file = directory / f"{split}.parquet"
                rows = parallel_map(
                    _encode_row, finder.scan_rows(split, source.stream_examples(split, size, fit))
                )
                with pq.ParquetWriter(Path(temporary_directory, file.name), schema) as writer:
                    for group in _iterate_row_groups(rows, unreadable):
                        writer.write_table(pa.Table.from_pylist(group, schema))
                        row_counts[file] = row_counts.get(file, 0) + len(group)
            source.check_readable(unreadable, sum(source.splits.values()))
            for file in row_counts:
                Path(temporary_directory, file.name).rename(file)
    except OSError as error:
        raise GentkError(f"Cannot write to {directory}: {error.strerror or error}.") from error
    return ConversionResult(row_counts, unreadable, finder.duplicates)


def as_datasets(source: Source, size: int | None = None, fit: Fit = "crop") -> "DatasetDict":
    """Return the readable rows of every split, as `convert_source` writes them."""
    from datasets import Dataset, DatasetDict

    with tempfile.TemporaryDirectory() as temporary_directory:
        files = convert_source(source, Path(temporary_directory), size, fit).row_counts
        return DatasetDict({f.stem: Dataset.from_parquet(glob.escape(str(f))) for f in files})


def _build_schema(columns: tuple[str, ...]) -> Any:
    """Return the Arrow schema, with the metadata that makes `datasets` decode image columns."""
    types = {"captions": pa.list_(pa.string()), "point": pa.list_(pa.float32())}
    types |= dict.fromkeys(IMAGE_COLUMNS, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    features = {column: {"_type": "Image"} for column in columns if column in IMAGE_COLUMNS}
    return pa.schema(
        [(column, types.get(column, pa.string())) for column in columns],
        {"huggingface": json.dumps({"info": {"features": features}})},
    )


def _encode_row(example: Example | Skipped) -> dict[str, Any] | Skipped:
    if isinstance(example, Skipped):
        return example
    row = dict(example.values)
    name = example.name.encode(errors="replace").decode()  # a file name need not be valid text
    if PureWindowsPath(name).anchor:  # a table may store the absolute path of its author's file
        name = PureWindowsPath(name).name
    for column, image in example.images.items():
        original = image.original
        jpeg = original.read_bytes() if isinstance(original, Path) else original
        content = (jpeg and strip_jpeg_metadata(jpeg)) or encode_png(image.array)
        row[column] = {"bytes": content, "path": name}
    return row


def _iterate_row_groups(
    rows: Iterator[dict[str, Any] | Skipped], unreadable: list[Skipped]
) -> Iterator[list[dict[str, Any]]]:
    group: list[dict[str, Any]] = []
    byte_count = 0
    for row in rows:
        if isinstance(row, Skipped):
            unreadable.append(row)
            continue
        group.append(row)
        byte_count += sum(len(cell["bytes"]) for cell in row.values() if isinstance(cell, dict))
        if byte_count >= _MAX_GROUP_BYTES or len(group) == _MAX_GROUP_ROWS:
            yield group
            group, byte_count = [], 0
    if group:
        yield group
