"""CSV and JSON Lines files as rows of named cells."""

import csv
import json
from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from itertools import islice
from pathlib import Path
from typing import Any

from gentk.data.columns import infer_column, normalize_header
from gentk.data.location import IMAGE_SUFFIXES
from gentk.data.names import get_suffix
from gentk.data.text import read_text
from gentk.errors import GentkError

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROW_COUNT = 50


class MissingHeaderError(GentkError):
    """A file has no header row that names an image column."""


def read_table(path: Path, reader_version: int = 2) -> Iterator[dict[str, Any]]:
    """Yield the rows of `path`, keyed by normalized headers. An empty cell is None."""
    if get_suffix(path.name) == "jsonl":
        yield from _read_json_rows(read_text(path), path)
    else:
        yield from _read_csv_rows(read_text(path), path, reader_version)


def repair_stray_quotes(text: str, separator: str) -> str:
    """Escape the quotes of every line that is one row, but whose quotes are not valid CSV.

    A line is one row if it and the next line have an image name in the same field.
    """

    def find_image_field(line: str) -> int | None:
        fields = (field.strip(' "') for field in line.split(separator, 8))
        return next((index for index, field in enumerate(fields) if is_image_name(field)), None)

    if '"' not in text:
        return text
    lines, next_line = text.split("\n"), None
    for index, line in reversed(list(enumerate(lines))):
        if '"' in line and (field_index := find_image_field(line)) is not None:
            try:
                next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
            except csv.Error:
                if next_line is None or find_image_field(next_line) == field_index:
                    fields = (field.strip().replace('"', '""') for field in line.split(separator))
                    lines[index] = separator.join(f'"{field}"' for field in fields)
        next_line = line if line.strip(f" {separator}") else next_line
    return "\n".join(lines)


def is_image_name(cell: object) -> bool:
    return isinstance(cell, str) and get_suffix(cell.strip()) in IMAGE_SUFFIXES


def _read_json_rows(text: str, path: Path) -> Iterator[dict[str, Any]]:
    for line_index, line in enumerate(StringIO(text), 1):
        if not line.strip():
            continue
        try:
            row = json.loads(line, parse_float=str)  # a tag stays as it is spelled
            row = {normalize_header(header): cell for header, cell in row.items()}
        except (ValueError, AttributeError, RecursionError) as error:
            raise GentkError(
                f"{path}, line {line_index}, is not a JSON object. Write one object on each line."
            ) from error
        if isinstance(row.get("tags"), dict):  # as `gentk sample` writes them
            row |= row.pop("tags")
        yield row


def _read_csv_rows(text: str, path: Path, reader_version: int) -> Iterator[dict[str, Any]]:
    head = "".join(islice(StringIO(text), _MAX_TITLE_ROW_COUNT))
    (width, _), index, separator = max(
        (*_find_header(head, candidate, reader_version), candidate) for candidate in _SEPARATORS
    )
    if not width and len(head) <= csv.field_size_limit():
        raise MissingHeaderError(f"{path} has no header row. Add one, as in file_name,caption.")
    if reader_version > 1:
        text = repair_stray_quotes(text, separator)
    rows = csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    line = 0
    try:
        header = [normalize_header(cell) for cell in next(islice(rows, index, None))]
        headers, line = _deduplicate_headers(header, path), rows.line_num
        for cells in rows:
            is_title = reader_version > 1 and sum(map(bool, headers)) == 1
            is_title &= not infer_column(headers[0], is_image=True)
            if is_title and is_image_name(next(iter(cells), "")) and any(cells[1:]):
                raise MissingHeaderError(f"{path} has a title, but no header row. Add one.")
            if len(cells) > len(headers) and any(map(str.strip, cells[len(headers) :])):
                if infer_column(headers[-1], is_image=False) != "captions":
                    raise csv.Error(f"{len(cells)} cells under {len(headers)} headers")
                # A caption typed without quotes; its separator was most likely followed by a space.
                cells[len(headers) - 1 :] = [f"{separator} ".join(cells[len(headers) - 1 :])]
            line = rows.line_num
            row = {
                name: cell.strip() or None
                for name, cell in zip(headers, cells, strict=False)
                if name
            }
            if any(row.values()) and list(map(normalize_header, cells)) != header:
                yield row
    except csv.Error as error:
        if "field limit" in str(error):
            raise GentkError(
                f"{path}, line {line + 1}: a cell exceeds the limit of {csv.field_size_limit():,} "
                "characters. Shorten it, or close its quote."
            ) from error
        raise GentkError(
            f"{path}, line {line + 1}: {error}. Put quotes around a cell that holds "
            f"{separator!r}, and double any quote inside it."
        ) from error


def _find_header(head: str, separator: str, reader_version: int) -> tuple[tuple[int, int], int]:
    """Return the score of `separator` (known headers, all headers) and the header's row index.

    The header is the highest-scoring row before the first one that names an image.
    """
    best = (0, 0), 0
    for index, cells in enumerate(_read_rows_until_error(head, separator)):
        if any(map(is_image_name, cells)):
            break
        cells = [cell for cell in cells if cell.strip()]
        if reader_version > 1:
            cells = [normalize_header(cell).removesuffix("_id") for cell in cells]
        known = sum(bool(infer_column(cell, True) or infer_column(cell, False)) for cell in cells)
        if (score := (known + (len(cells) > 1), len(cells))) > best[0]:
            best = score, index
    return best


def _read_rows_until_error(text: str, separator: str) -> Iterator[list[str]]:
    """`_read_csv_rows` reports the error with its line number, if `separator` is the table's."""
    with suppress(csv.Error):
        yield from csv.reader(StringIO(text), delimiter=separator, skipinitialspace=True)


def _deduplicate_headers(header: list[str], path: Path) -> list[str]:
    """Number the repeated caption headers, and reject any other repeated header."""
    headers = []
    for index, name in enumerate(header):
        if name and header.count(name) > 1:
            if infer_column(name, is_image=False) != "captions":
                raise GentkError(f"{path} has two columns called {name}. Rename one.")
            name = f"{name}_{index}"
        headers.append(name)
    return headers
