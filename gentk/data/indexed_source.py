"""A source whose rows a reader has indexed as a `Catalogue`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np
import PIL

from gentk.data.arrays import ArrayColumn, open_column_writer
from gentk.data.cache import get_or_build_directory
from gentk.data.decoding import DecodedImage, decode_image
from gentk.data.parallel import CPU_COUNT, parallel_map
from gentk.data.pixels import Array, ValueRange
from gentk.data.reading import Fit
from gentk.data.records import IMAGE_COLUMNS, Picture, Record, Skipped, format_list
from gentk.data.rows import Rows
from gentk.data.source import Example, Source
from gentk.data.value_ranges import SCALE_COLUMNS
from gentk.errors import GentkError
from gentk.progress import track_progress

_DECODER_VERSION = 3  # increment when decoded pixels or the cache format change
_REQUIRED_COLUMNS = (*IMAGE_COLUMNS, "captions", "point")  # a tag may be unknown; these may not
_MAX_CELL_LENGTH = 80

FetchedRow = tuple[Record, dict[str, Path | bytes]]


@dataclass(kw_only=True, eq=False)
class IndexedSource(Source):
    records: list[Record] = field(repr=False)
    variant: str  # the reading options, as part of the cache key
    apply_profiles: bool = True  # convert from embedded ICC profiles to sRGB

    def stream_examples(
        self, split: str, size: int | None, fit: Fit
    ) -> Iterator[Example | Skipped]:
        records = self._select_records(split)
        decoded = self._decode_all(records, IMAGE_COLUMNS, size, fit)
        for record, results in zip(records, decoded, strict=True):
            images = {
                name: item for name, item in results.items() if isinstance(item, DecodedImage)
            }
            failures = (item for item in results.values() if isinstance(item, Skipped))
            values = {name: cell for name, cell in record.cells.items() if name not in results}
            yield next(failures, None) or Example(record.name, images, values)

    def _load_rows(self, split: str, columns: tuple[str, ...], size: int, fit: Fit) -> Rows:
        records = self._select_records(split)
        arrays = {
            column: self._decode_column(records, split, column, size, fit)
            for column in columns
            if column in IMAGE_COLUMNS
        }
        incomplete = {
            row: Skipped(record.name, f"has no {column}")
            for column in columns
            if column in _REQUIRED_COLUMNS
            for row, record in enumerate(records)
            if not record.cells.get(column)
        }
        failures = {
            row: failure for item in arrays.values() for row, failure in item.failures.items()
        }
        unreadable = [failure for row, failure in failures.items() if row not in incomplete]
        self.check_readable(unreadable, len(records) - len(incomplete))
        excluded = _find_misaligned_rows(records, arrays, fit) | failures | incomplete
        if "point" in columns:
            points = [record.cells.get("point") or (0, 0) for record in records]
            arrays["point"] = ArrayColumn.from_points(np.array(points, np.float32))
        values = {
            column: [record.cells.get(column) for record in records]
            for column in columns
            if column not in arrays
        }
        skipped = tuple(excluded[row] for row in sorted(excluded))
        indices = np.delete(np.arange(len(records)), list(excluded))
        return Rows(split, columns, skipped, [r.name for r in records], arrays, values, indices)

    def _has_columns(self, split: str, columns: Sequence[str]) -> bool:
        required = [column for column in columns if column in _REQUIRED_COLUMNS]
        return any(all(map(record.cells.get, required)) for record in self._select_records(split))

    def _select_records(self, split: str) -> list[Record]:
        return [record for record in self.records if split in (record.split, "all")]

    def _decode_column(
        self, records: Sequence[Record], split: str, column: str, size: int, fit: Fit
    ) -> ArrayColumn:
        def write_column(directory: Path) -> None:
            with open_column_writer(directory, column, len(records), size) as append:
                for results in self._decode_all(records, [column], size, fit):
                    append(results.get(column, Skipped("", "")))

        images: Iterator[Picture | None] = (record.cells.get(column) for record in records)
        stamps = (item and (item.stored.stamp(), item.half, item.box) for item in images)
        # Installing the HEIC extra must invalidate the entries that skipped HEIC files.
        decoder = (
            _DECODER_VERSION,
            PIL.__version__,
            find_spec("pillow_heif") is not None,
            self._get_value_range(column),
        )
        part = split if len(self.splits) > 1 else "all"
        key = (self.name, self.variant, part, column, size, fit)

        def decode_originals(rows: Sequence[int]) -> Iterator[Array]:
            selected = [records[row] for row in rows]
            for results in self._decode_all(selected, [column], None, fit):
                if isinstance(result := results[column], Skipped):
                    raise GentkError(f"{result.file} {result.reason}. Repair or remove it.")
                yield result.array

        array_column = ArrayColumn.open(
            get_or_build_directory(key, chain(decoder, stamps), write_column), column
        )
        return replace(array_column, decode_originals=decode_originals)

    def _decode_all(
        self,
        records: Sequence[Record],
        columns: Sequence[str],
        size: int | None,
        fit: Fit,
    ) -> Iterator[dict[str, DecodedImage | Skipped]]:
        def fetch_row(record: Record) -> FetchedRow:
            cells = record.cells
            return record, {name: cells[name].stored.fetch() for name in columns if cells.get(name)}

        def decode_row(fetched: FetchedRow) -> dict[str, DecodedImage | Skipped]:
            record, stored = fetched
            return {
                name: decode_image(
                    record.cells[name],
                    data,
                    name,
                    size,
                    fit,
                    self.apply_profiles,
                    self._get_value_range(name),
                )
                for name, data in stored.items()
            }

        # Chunking amortizes the thread hand-off, but full-size results would exhaust memory.
        chunk_size = min(16, 1 + len(records) // (16 * CPU_COUNT)) if size and size <= 256 else 1
        results = parallel_map(decode_row, map(fetch_row, records), chunk_size)
        return track_progress("decoding images", results, len(records))

    def _get_value_range(self, column: str) -> ValueRange | None:
        scales = (scale for scale, columns in SCALE_COLUMNS.items() if column in columns)
        return self.value_ranges.get(next(scales, ""))

    def format_row(self, name: str) -> str | None:
        record = next((record for record in self.records if record.name == name), None)
        if record is None:
            return None
        cells = ((column, record.cells.get(column)) for column in self.columns)
        return format_list((f"{column}={_format_cell(cell)}" for column, cell in cells if cell), 10)


def _format_cell(cell: object) -> str:
    if isinstance(cell, Picture):
        return cell.stored.name + (f" ({cell.half} half)" if cell.half else "")
    if isinstance(cell, list):
        return _format_cell(cell[0]) + (f" (1 of {len(cell)})" if len(cell) > 1 else "")
    text = str(cell)
    return f'"{text[:_MAX_CELL_LENGTH]}{"..." * (len(text) > _MAX_CELL_LENGTH)}"'


def _find_misaligned_rows(
    records: Sequence[Record], arrays: dict[str, ArrayColumn], fit: Fit
) -> dict[int, Skipped]:
    """Return the rows whose images differ in aspect ratio, so that their crops would not align."""
    if fit == "stretch" or len(arrays) < 2:
        return {}
    sizes = np.stack([column.metadata["size"] for column in arrays.values()]).clip(1)
    log_aspect_ratios = np.log(sizes[..., 0] / sizes[..., 1])
    reason = f"has images of different shapes ({', '.join(arrays)}); --fit stretch accepts that"
    indices = np.flatnonzero(np.ptp(log_aspect_ratios, axis=0) > 0.03).tolist()
    return {row: Skipped(records[row].name, reason) for row in indices}
