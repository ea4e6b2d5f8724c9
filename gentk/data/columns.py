"""Mapping a source's headers and cells to gentk's standard columns."""

import ast
import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gentk.data.names import get_natural_sort_key
from gentk.data.records import IMAGE_COLUMNS, Catalogue, Picture, Record, format_list
from gentk.data.split_column import apply_split_column
from gentk.data.text import normalize_caption
from gentk.errors import GentkError

_HEADER_PATTERNS = {
    "image": r"file|(image|img|picture|photo|rgb|jpe?g|png|webp|pixel_values)s?",
    "source": r"(source|src|input|before|original|conditioning)(_im(age|g))?|(image_?)?a",
    "target": r"(target|tgt|output|after|edited|gt|ground_truth)(_im(age|g))?|(image_?)?b",
    "mask": r"(mask|seg|segmentation|annotation|label)s?(_(map|mask|image))?",
    "depth": r"depths?(_?map|_image)?",
    "normals": r"(surface_)?normals?(_?map|_image)?",
    "captions": r"(caption|text|txt|sentence|description|prompt|comment)s?(_raw|_?\d+)?",
    "label": r"(label|class|category)(s|es|_?name)?",
    "point": r"point",
}
# Not `NA`, `None` or `nan`, which are also names of classes.
_MISSING_VALUE = re.compile(r"NaN|NULL|<NA>|#?N/A|n/a|#(DIV/0|VALUE|REF|NUM|NULL)!|#NAME\?")
_FILE_HEADER_SUFFIX = re.compile(r"_?(file_?name|file_?path|file|path|name)$")


def normalize_header(header: str) -> str:
    """Return `header` in snake case: `File Name` becomes `file_name`."""
    return re.sub(r"[\s-]+", "_", header.strip().casefold())


def infer_column(header: str, is_image: bool) -> str | None:
    """Return the standard column that `header` denotes; `is_image` is the type of its cells."""
    name = normalize_header(header)
    if is_image:
        name = _FILE_HEADER_SUFFIX.sub("", name) or "image"
    for column, pattern in _HEADER_PATTERNS.items():
        if (column in IMAGE_COLUMNS) == is_image and re.fullmatch(pattern, name):
            return column
    return None


def parse_column_flags(flags: Iterable[str]) -> dict[str, list[str]]:
    """Return the source's headers for every column that the `--column` values `flags` name."""
    overrides: dict[str, list[str]] = {}
    for flag in flags:
        column, _, header = map(normalize_header, flag.partition("="))
        if not (column and header):
            raise GentkError(f"--column {flag} needs two names, as in --column image=photo.")
        column = "captions" if column == "caption" else column
        overrides.setdefault(column, []).append(header)
        if column != "captions" and len(overrides[column]) > 1:
            raise GentkError(f"--column names {column} twice. Keep one.")
    return overrides


def standardize_columns(
    catalogue: Catalogue, flags: Iterable[str], source: str, reader_version: int
) -> tuple[str, ...]:
    """Rewrite the cells of `catalogue.records` under standard column names, and return those."""
    cell_types: dict[str, type] = {}
    for record in catalogue.records:
        for header, cell in record.cells.items():
            if cell_types.get(header, type(None)) is type(None):
                cell_types[header] = type(cell)
    mapping = _map_columns(cell_types, parse_column_flags(flags), source)
    if unused := [
        header for header in cell_types if not any(header in h for h in mapping.values())
    ]:
        catalogue.notes.append(f"Unused columns: {format_list(unused)}. --column can name them.")
    for record in catalogue.records:
        try:
            record.cells = {
                column: _parse_cell(column, [record.cells.get(header) for header in headers])
                for column, headers in mapping.items()
            }
        except ValueError as error:
            raise GentkError(f"{source}, row {record.name}: {error}.") from error
    if split_column := apply_split_column(catalogue, mapping, reader_version):
        del mapping[split_column]
    standard_columns = [column for column in _HEADER_PATTERNS if column in mapping]
    return (*standard_columns, *(column for column in mapping if column not in standard_columns))


def _map_columns(
    cell_types: Mapping[str, type], overrides: Mapping[str, list[str]], source: str
) -> dict[str, list[str]]:
    column_hint = f"Its columns are: {format_list(cell_types, 40)}."
    headers = {normalize_header(header): header for header in cell_types}
    images = [header for header, kind in cell_types.items() if kind is Picture]
    mapping: dict[str, list[str]] = {}
    for column, names in overrides.items():
        for name in names:
            if name not in headers:
                raise GentkError(f"--column {column}={name}: {source} has no {name}. {column_hint}")
            if (headers[name] in images) != (column in IMAGE_COLUMNS):
                problem = "holds images" if headers[name] in images else "holds no images"
                raise GentkError(f"--column {column}={name}: {name} {problem}. {column_hint}")
        mapping[column] = [headers[name] for name in names]

    def list_unmapped_headers() -> list[str]:
        return [header for header in cell_types if not any(header in h for h in mapping.values())]

    for column in _HEADER_PATTERNS:
        candidates = [h for h in list_unmapped_headers() if infer_column(h, h in images) == column]
        if column in mapping or not candidates:
            continue
        candidates = [
            header for header in candidates if normalize_header(header) == column
        ] or candidates
        families = {re.sub(r"_?\d+$", "", normalize_header(header)) for header in candidates}
        if len(families if column == "captions" else candidates) > 1:
            raise GentkError(
                f"{source} has several columns that could be {column}: {format_list(candidates)}. "
                f"Choose one, as in --column {column}={normalize_header(candidates[0])}."
            )
        mapping[column] = sorted(candidates, key=get_natural_sort_key)

    if "image" in mapping and "source" in mapping and "conditioning" in mapping["source"][0]:
        mapping.setdefault("target", mapping["image"])  # as ControlNet's datasets name a pair
    if not mapping.keys() & {"image", "source", "target", "point"}:
        unmapped_images = [header for header in list_unmapped_headers() if header in images]
        if len(unmapped_images) == 1:
            mapping["image"] = unmapped_images
        elif unmapped_images or not mapping.keys() & set(IMAGE_COLUMNS):
            raise GentkError(
                f"Cannot determine which column of {source} holds the images. {column_hint} "
                "Name it with --column image=NAME."
            )
    for header in list_unmapped_headers():
        if cell_types[header] in (str, int, float, bool, type(None)) and header.strip():
            name = normalize_header(header)
            # A text `source` or a numeric `depth` is a tag, with the suffix `_tag`.
            mapping.setdefault(f"{name}_tag" if name in _HEADER_PATTERNS else name, [header])
    return mapping


def _parse_cell(column: str, cells: list[Any]) -> object:
    if column == "captions":
        return _parse_captions(cells)
    if column == "point":
        return _parse_point(cells[0])
    return cells[0] if column in IMAGE_COLUMNS else _parse_tag(cells[0])


def _parse_captions(cell: object) -> list[str]:
    if isinstance(cell, str) and cell.startswith(("['", '["')):  # a list, as pandas writes it
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            cell = ast.literal_eval(re.sub(r"""(['"])\s+(\1)""", r"\1, \2", cell))
    if isinstance(cell, dict):
        return _parse_captions([cell.get(key) for key in ("raw", "caption", "text")])
    if isinstance(cell, list | tuple):
        return [caption for part in cell for caption in _parse_captions(part)]
    return [caption] if (caption := normalize_caption(_parse_tag(cell) or "")) else []


def _parse_point(cell: Any) -> tuple[float, float] | None:
    if cell is None:
        return None
    with suppress(ValueError, TypeError):
        x, y = map(float, cell.strip("[]()").split(",") if isinstance(cell, str) else cell)
        if math.isfinite(x + y):
            return x, y
    raise ValueError(f"a point is two numbers, not {cell!r}")


def _parse_tag(cell: object) -> str | None:
    if isinstance(cell, list):
        return ", ".join(filter(None, map(_parse_tag, cell))) or None
    if isinstance(cell, float):  # pandas stores integer columns with missing values as floats
        cell = None if math.isnan(cell) else int(cell) if cell.is_integer() else cell
    return None if cell is None else str(cell).strip() or None


def normalize_text_cells(records: Sequence[Record]) -> None:
    """Convert tags to NFC, and remove the missing-value markers of spreadsheets and pandas."""
    for cells in (record.cells for record in records):
        for column, cell in cells.items():
            if column == "captions":
                cells[column] = [text for text in cell if not _MISSING_VALUE.fullmatch(text)]
            elif isinstance(cell, str):
                is_missing = _MISSING_VALUE.fullmatch(cell)
                cells[column] = None if is_missing else unicodedata.normalize("NFC", cell)


def merge_duplicate_rows(catalogue: Catalogue, columns: Sequence[str]) -> None:
    """Merge the records that have the same stored images, as in tables with a row per caption."""
    images = [column for column in columns if column in IMAGE_COLUMNS]
    records = catalogue.records
    if not images or ("captions" not in columns and len({r.name for r in records}) == len(records)):
        return
    merged: dict[object, Record] = {}
    conflicts: set[tuple[object, str]] = set()
    for record in records:
        key = (record.split, *(record.cells[column] for column in images))
        first = merged.setdefault(key, record)
        if first is record:
            continue
        for column, cell in record.cells.items():
            if column == "captions":
                first.cells[column] += cell
            elif first.cells[column] is None:
                first.cells[column] = cell
            elif cell not in (None, first.cells[column]):
                conflicts.add((key, column))
    for row, column in conflicts:
        merged[row].cells[column] = None
    if conflicts:
        names = format_list(sorted({column for _, column in conflicts}))
        catalogue.notes.append(f"Rows of one image disagree on {names}; there it is unknown.")
    catalogue.records = list(merged.values())
