"""Tag values, and their indices."""

import contextlib
import math
import zlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from gentk.data import Rows, get_natural_sort_key
from gentk.errors import GentkError
from gentk_tdgan.options import Options, normalize_column_name

UNKNOWN = -1
_MAX_VALUE_COUNT, _MAX_LISTED_COUNT = 100_000, 200


def select_training_tags(options: Options, rows: Rows) -> dict[str, list[str | None]]:
    """Return each factor's cells, with None for the objects that `--tagged-share` excludes."""
    cells = get_cells(rows, options.factors)
    object_ids = [
        cell or name for cell, name in zip(cells[options.factors[0]], rows.names, strict=True)
    ]
    shuffled = sorted(
        set(object_ids), key=lambda object_id: (zlib.crc32(ascii(object_id).encode()), object_id)
    )
    tagged_ids = set(shuffled[: max(1, round(options.tagged_share * len(shuffled)))])
    return {
        factor: [
            cell if object_id in tagged_ids else None
            for cell, object_id in zip(column, object_ids, strict=True)
        ]
        for factor, column in cells.items()
    }


def get_cells(rows: Rows, factors: Sequence[str]) -> dict[str, list[str | None]]:
    return {f: rows.values(f) if f in rows.columns else [None] * len(rows) for f in factors}


def collect_values(options: Options, rows: Rows) -> dict[str, list[str]]:
    values = {f: sort_values(column) for f, column in select_training_tags(options, rows).items()}
    for factor in options.tag_columns:
        if not values[factor]:
            raise GentkError(f"No training row has a value for {factor}. Leave it out of --tags.")
        if len(values[factor]) > _MAX_VALUE_COUNT:
            raise GentkError(
                f"{factor} has more than {_MAX_VALUE_COUNT:,} values. Leave it out of --tags."
            )
    return values


def sort_values(cells: Sequence[str | None]) -> list[str]:
    """Return the distinct values, sorted numerically if all are numeric, else naturally."""
    values = sorted({cell for cell in cells if cell is not None}, key=get_natural_sort_key)
    return (
        values
        if any(math.isnan(_parse_float(value)) for value in values)
        else sorted(values, key=_parse_float)
    )


class Tags:
    def __init__(self, values: Mapping[str, Sequence[str]]) -> None:
        self.values, self.factors = values, list(values)
        self._indices = {f: {v: n for n, v in enumerate(column)} for f, column in values.items()}

    def encode_cells(self, cells: Mapping[str, Sequence[str | None]]) -> Tensor:
        """Return indices (rows, factors). An empty cell or a value not in `values` is UNKNOWN."""
        columns = [[self._indices[f].get(c or "", UNKNOWN) for c in cells[f]] for f in self.factors]
        return torch.tensor(columns).T

    def parse_factor(self, text: str, flag: str) -> str:
        if (name := normalize_column_name(text)) not in self.factors:
            raise GentkError(
                f"{flag}: there is no factor '{text}'. Choose from: {', '.join(self.factors)}."
            )
        return name

    def parse_assignment(self, text: str, flag: str) -> tuple[str, str]:
        name, equals, value = text.partition("=")
        if not equals:
            raise GentkError(
                f"{flag} {text} needs a factor and a value, as in {flag} {self.factors[-1]}=..."
            )
        return self.parse_factor(name, flag), value.strip()

    def find_value_index(self, factor: str, text: str) -> int:
        """Find `text` exactly, or else the one value that is equal numerically or ignoring case."""
        known = self.values[factor]
        if text in self._indices[factor]:
            return self._indices[factor][text]
        matches = [
            n
            for n, v in enumerate(known)
            if v.casefold() == text.casefold() or _parse_float(v) == _parse_float(text)
        ]
        if len(matches) == 1:
            return matches[0]
        suffix = (
            f" and {len(known) - _MAX_LISTED_COUNT:,} more"
            if len(known) > _MAX_LISTED_COUNT
            else ""
        )
        listed = ", ".join(known[:_MAX_LISTED_COUNT]) or "none"
        raise GentkError(f"{factor} has no value '{text}'. The model knows: {listed}{suffix}.")


def group_rows(object_ids: Sequence[object]) -> list[list[int]]:
    """Return the rows of each object. A row whose ID is None forms its own group."""
    groups: dict[object, list[int]] = defaultdict(list)
    for row, object_id in enumerate(object_ids):
        groups[(row,) if object_id is None else object_id].append(row)
    return list(groups.values())


def _parse_float(value: str) -> float:
    with contextlib.suppress(ValueError):
        return float(value)
    return math.nan
