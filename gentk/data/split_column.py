"""Splits from a column of split names or partition codes."""

import re
from collections import defaultdict
from collections.abc import Collection

from gentk.data.names import SPLITS, parse_split_name
from gentk.data.records import Catalogue
from gentk.errors import GentkError

_PARTITION_CODES = dict(zip("012", SPLITS, strict=True))  # as in CelebA
_TRAINING_FLAGS = {"1": "train", "true": "train", "0": "test", "false": "test"}
#: The codes of every column that may hold splits, besides the split names.
_COLUMN_CODES = {
    "split": {},
    "partition": _PARTITION_CODES,
    "subset": {},
    "set": {},
    "is_train": _TRAINING_FLAGS,
    "is_training_image": _TRAINING_FLAGS,
}


def apply_split_column(
    catalogue: Catalogue, columns: Collection[str], reader_version: int
) -> str | None:
    """Move a column of splits from the cells to `Record.split`, and return its name."""
    for column in _COLUMN_CODES if reader_version > 1 else ("split",):
        if column not in columns:
            continue
        values = {record.cells[column] for record in catalogue.records} - {None}
        codes = _COLUMN_CODES[column]
        keys = {value: _normalize_code(value) for value in values}
        if column == "split" and reader_version > 1 and {*keys.values()} == _PARTITION_CODES.keys():
            codes = _PARTITION_CODES
        invalid = sorted(value for value, key in keys.items() if key not in codes)
        if 0 < 2 * len(invalid) < len(values) and not keys[invalid[0]].isdigit():
            raise GentkError(
                f"The column {column} has the value {invalid[0]!r} among its split codes "
                f"({', '.join(codes)}). Correct that cell."
            )
        if values and not invalid:
            splits = {value: codes[key] for value, key in keys.items()}
            meanings = ", ".join(f"{value} is {splits[value]}" for value in sorted(values))
            catalogue.notes.append(f"The column {column} holds splits: {meanings}.")
        elif (any if column == "split" else all)(map(parse_split_name, values or [""])):
            splits = {v: parse_split_name(v) or re.sub(r"\W", "_", v.casefold()) for v in values}
        else:
            continue  # a tag of that name
        stale_splits = _find_stale_splits(catalogue, column, splits) if reader_version > 1 else []
        for record in catalogue.records:
            if (value := record.cells.pop(column)) and record.split not in stale_splits:
                record.split = splits[value]
        if stale_splits:
            catalogue.notes.append(
                f"The column {column} contradicts the file or directory names of "
                f"{', '.join(stale_splits)}, so the names decide."
            )
        return column
    return None


def _normalize_code(value: str) -> str:
    """Return `1` for a spreadsheet's `1.0` or `1E+00`, and other text in lowercase."""
    try:
        return f"{float(value):g}"
    except ValueError:
        return value.casefold()


def _find_stale_splits(catalogue: Catalogue, column: str, splits: dict[str, str]) -> list[str]:
    """Return the splits from file names whose `column` is left over from before the division."""
    column_splits = defaultdict(set)
    for record in catalogue.records:
        if record.split and record.cells[column]:
            column_splits[record.split].add(splits[record.cells[column]])
    is_constant = len(set(splits.values())) == 1
    return [
        split
        for split, values in column_splits.items()
        if len(column_splits) > 1 and split not in values and (is_constant or values == {"train"})
    ]
