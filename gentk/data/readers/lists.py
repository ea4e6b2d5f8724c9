"""Annotation files without a usable header row: text lists and JSON label lists."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest
from statistics import median
from typing import Any

from gentk.data.columns import normalize_header
from gentk.data.location import IMAGE_SUFFIXES
from gentk.data.names import get_stem, parse_file_split, parse_split_name
from gentk.data.readers.grouping import infer_table_columns
from gentk.data.readers.joining import AnnotationJoin
from gentk.data.readers.tables import is_image_name, repair_stray_quotes
from gentk.errors import GentkError

Row = dict[str, Any]
_SAMPLE_ROW_COUNT = 200
_SEPARATORS = ("\t", "|", ";", ",", " ")
_SUFFIX = rf"\.(?:{'|'.join(sorted(IMAGE_SUFFIXES))})"
_CAPTION_INDEX = re.compile(r"(#\w+)*#\d+$")  # `a.jpg#0`, `a.jpg#zhc#0`
_LEADING_NAME = re.compile(rf"(.+?{_SUFFIX}(?:#\S*)?):?(?:\s+|$)", re.IGNORECASE)
_NUMERIC = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)


class ListParser:
    """Parses the annotation file `name`, recognizing file references by resolving them."""

    def __init__(self, join: AnnotationJoin, name: str) -> None:
        self._join, self._name = join, name

    def parse_text(self, text: str, *, allows_header: bool) -> list[Row] | None:
        """Return the rows, or None if the lines of `text` do not reference images."""
        lines = [line for line in text.split("\n") if line.strip(' \t,;|"')]
        lines = [line for line in lines if not line.startswith("#")]
        sample = lines[:_SAMPLE_ROW_COUNT]
        scores = {s: self._score_rows(_split_fields(sample, s)) for s in _SEPARATORS}
        separator = max(scores, key=scores.__getitem__)
        if 2 * scores[separator][0] < max(1, len(sample) - 2):
            return None
        rows = _split_fields(lines, separator)
        start = next(index for index, row in enumerate(rows) if self._has_reference(row))
        header = rows[start - 1] if start else []
        if start > 3 or any(map(is_image_name, header)):  # rows whose images are missing
            start, header = int(len(rows[0]) == 1 < len(rows[start])), []
        rows = rows[start:]
        if sum(map(bool, header)) == 1 and (
            separator != " " or header[0].isdigit()
        ):  # a title or count
            header = []
        if header and separator != " " and not allows_header:
            return None
        # The first column of `step,loss` matches `1.png` by chance.
        if header and rows[0][0].isdigit() and not re.search("id|name|file|im", header[0].lower()):
            return None
        if separator == " " and not self._has_fixed_width(rows, header):
            rows = [[row[0], " ".join(row[1:])] for row in rows]
        return self._build_rows(rows, header)

    def parse_json(self, text: str) -> list[Row] | None:
        """Return the rows, or None if `text` is not a list or mapping that references images."""
        try:
            content = json.loads(text, parse_float=str)
        except (ValueError, RecursionError):
            return None
        return self._parse_json_value(content, 0)

    def _parse_json_value(self, content: Any, depth: int) -> list[Row] | None:
        if isinstance(content, dict):
            if {"images", "annotations"} <= content.keys():
                return None  # COCO's boxes and polygons, which are not read
            if 2 * sum(map(self._is_reference, list(content)[:20])) >= min(20, len(content)) > 0:
                content = [
                    {**cell, "file_name": key} if isinstance(cell, dict) else [key, cell]
                    for key, cell in content.items()
                ]
            else:
                return None if depth > 1 else self._parse_json_sections(content, depth)
        if not isinstance(content, list) or not content:
            return None
        if all(isinstance(row, dict) for row in content):
            cells = (row.values() for row in content[:_SAMPLE_ROW_COUNT])
            if not any(self._has_reference(list(row)) for row in cells):
                return None
            return [{normalize_header(key): cell for key, cell in row.items()} for row in content]
        rows = [row if isinstance(row, list) else [row] for row in content]
        return self._build_rows(rows, []) if self._score_rows(rows[:_SAMPLE_ROW_COUNT])[0] else None

    def _parse_json_sections(self, content: Row, depth: int) -> list[Row] | None:
        """Parse `{"labels": [...]}`, or lists under the names of splits or classes."""
        sections = {k: r for k, v in content.items() if (r := self._parse_json_value(v, depth + 1))}
        for key, rows in sections.items():
            for row in rows:
                if parse_split_name(key):
                    row.setdefault("split", key)
                elif len(sections) > 1 and len(row) == 1:
                    row["label"] = key
        return [row for rows in sections.values() for row in rows] or None

    def _is_reference(self, cell: object) -> bool:
        if not isinstance(cell, str) or not 0 < len(cell) < 1024:
            return False
        try:
            return bool(self._join.find_image(_CAPTION_INDEX.sub("", cell), self._name))
        except GentkError:  # several images match, which adding the row reports
            return not cell.isdigit()

    def _has_reference(self, row: Sequence[object]) -> bool:
        """A stem without a suffix counts only in the first field: captions contain such words."""
        return any(
            (index == 0 or is_image_name(cell)) and self._is_reference(cell)
            for index, cell in enumerate(row)
        )

    def _score_rows(self, rows: Sequence[Sequence[object]]) -> tuple[int, int]:
        """Return the counts of rows with a reference, and of those with further fields."""
        matching = [row for row in rows if self._has_reference(row)]
        return len(matching), sum(len(row) > 1 for row in matching)

    def _has_fixed_width(self, rows: list[list[str]], header: list[str]) -> bool:
        """Return whether whitespace separates fields in `rows`, rather than words of a caption."""
        sample = rows[:_SAMPLE_ROW_COUNT]
        if not self._is_reference(sample[0][0]) and not is_image_name(sample[0][0]):
            return True
        if len({len(row) for row in sample}) == 1 and len(header) >= max(2, len(sample[0]) - 1):
            return True
        return all(
            _NUMERIC.fullmatch(cell) or is_image_name(cell) or parse_split_name(cell)
            for row in sample
            for cell in row[2 if len(row) > 2 else 1 :]
        )

    def _build_rows(self, rows: list[list[Any]], header: list[str]) -> list[Row] | None:
        has_indices = any(_CAPTION_INDEX.search(str(row[0])) for row in rows[:20] if row)
        for row in rows if has_indices else ():
            row[0] = _CAPTION_INDEX.sub("", row[0])
        width = min((len(row) for row in rows[:_SAMPLE_ROW_COUNT] if len(row) > 1), default=1)
        if any(len(row) > width for row in rows) and _is_prose([row[-1] for row in rows[:50]]):
            # A caption without quotes contains the separator.
            rows = [[*row[: width - 1], ", ".join(map(str, row[width - 1 :]))] for row in rows]
        columns = list(zip_longest(*rows[:_SAMPLE_ROW_COUNT]))
        image_indices = [i for i, column in enumerate(columns) if self._is_image_column(i, column)]
        if not image_indices or not self._has_enough_stems(rows, image_indices[0]):
            return None
        headers = [normalize_header(cell) for cell in header]
        if len(headers) == len(columns) - 1 > 0 and image_indices == [0]:  # CelebA's attributes
            headers.insert(0, "file_name")
        if len(headers) == len(columns) == len(set(headers)):
            if len(image_indices) == 1:
                headers[image_indices[0]] = "file_name"
        else:
            headers = self._name_columns(columns, image_indices, has_indices)
        return [
            {h: None if cell == "" else cell for h, cell in zip(headers, row, strict=False) if h}
            for row in rows
        ]

    def _is_image_column(self, index: int, cells: Sequence[Any]) -> bool:
        is_eligible: Callable[[Any], bool] = is_image_name if index else bool
        matches = [is_eligible(cell) and self._is_reference(cell) for cell in cells]
        return any(matches) and (any(map(is_image_name, cells)) or 2 * sum(matches) > len(cells))

    def _has_enough_stems(self, rows: list[list[Any]], index: int) -> bool:
        """Bare words and integers match stems by chance, unless they cover many images."""
        references = {str(row[index]) for row in rows if len(row) > index}
        if any(map(is_image_name, references)) or parse_file_split(self._name):
            return True
        if self._name.lower().endswith(".json") and not all(map(str.isdigit, references)):
            return True
        return 2 * len(references) >= max(3, len(self._join.tree_records))

    def _name_columns(
        self, columns: Sequence[Sequence[Any]], image_indices: list[int], has_indices: bool
    ) -> list[str]:
        headers = [f"column_{index + 1}" for index in range(len(columns))]
        requested = {flag.partition("=")[2] for flag in self._join.reading.column}
        value_indices = [i for i, cells in enumerate(columns) if i not in image_indices]
        file_stem = get_stem(self._name).lower()
        inferred = dict(
            zip(image_indices, self._name_image_columns(columns, image_indices), strict=False)
        )
        for index in value_indices:
            cells = [cell for cell in columns[index] if cell not in (None, "")]
            is_only = len(value_indices) == 1
            if not cells:
                inferred[index] = ""
            elif all(isinstance(cell, str) and parse_split_name(cell) for cell in cells):
                inferred[index] = "split"
            elif _is_prose(cells) or (is_only and (has_indices or "caption" in file_stem)):
                inferred[index] = f"caption_{index}"
            elif is_only:
                match = re.search("partition|split|identity", file_stem)
                inferred[index] = match[0] if match else "label"
        return [h if h in requested else inferred.get(i, h) for i, h in enumerate(headers)]

    def _name_image_columns(
        self, columns: Sequence[Sequence[Any]], indices: list[int]
    ) -> list[str]:
        if len(indices) == 1:
            return ["file_name"]
        rows = [
            names
            for row in zip(*(columns[index] for index in indices), strict=True)
            if all(names := [self._join.find_image(str(cell), self._name) or "" for cell in row])
        ]
        series = list(zip(*rows, strict=True))
        return (infer_table_columns(self._join.location, series) if rows else None) or []


def _is_prose(cells: Sequence[Any]) -> bool:
    """Return whether `cells` are captions rather than class names."""

    def count_words(cell: Any) -> float:
        text = " ".join(map(str, cell)) if isinstance(cell, list) else str(cell)
        words = [word for word in text.split() if not _NUMERIC.fullmatch(word)]
        # Thai and CJK text has no spaces, and about two characters per word.
        return len(words) + sum(character >= "\u0e00" for character in text) / 2

    return median(map(count_words, cells)) >= 3


def _split_fields(lines: Sequence[str], separator: str) -> list[list[str]]:
    if separator == " ":
        return [_split_whitespace(line.strip()) for line in lines]
    return [
        [cell.strip() for cell in row]
        for row in _read_csv_fields(repair_stray_quotes("\n".join(lines), separator), separator)
    ]


def _read_csv_fields(text: str, separator: str) -> Iterator[list[str]]:
    lines = (line + "\n" for line in text.split("\n"))
    try:
        yield from filter(None, csv.reader(lines, delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise GentkError(f"A field exceeds {csv.field_size_limit():,} characters.") from error


def _split_whitespace(line: str) -> list[str]:
    """Split `line`, keeping the spaces of a leading file name."""
    match = _LEADING_NAME.match(line[:1024])
    if match and not (" " in match[1] and _NUMERIC.fullmatch(match[1].split()[0])):
        return [match[1], *line[match.end() :].split()]
    return line.split()
