"""The interface of a source, independent of its storage."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gentk.data.decoding import DecodedImage
from gentk.data.holdout import normalize_names, select_holdout_indices
from gentk.data.names import parse_split_name
from gentk.data.orientation import is_orientation_dependent
from gentk.data.pixels import ValueRange
from gentk.data.reading import Fit
from gentk.data.records import Skipped, format_list, format_skipped
from gentk.data.rows import Rows
from gentk.errors import GentkError

MIN_TRAINING_ROW_COUNT = 2  # to train on
HOLD_OUT = "hold-out"  # the split name of rows that are held out from the training split


@dataclass(frozen=True, slots=True)
class Example:
    """A decoded row. A column without a value is absent or None."""

    name: str
    images: dict[str, DecodedImage]
    values: dict[str, Any]


@dataclass(kw_only=True, eq=False)
class Source(ABC):
    """An opened source. `splits` maps names to row counts, which include unreadable rows."""

    name: str
    layout: str
    splits: dict[str, int]
    has_splits: bool
    columns: tuple[str, ...]
    skipped: tuple[Skipped, ...] = ()
    ignored: tuple[str, ...] = ()  # files that are neither images nor annotations
    notes: tuple[str, ...] = ()
    split_errors: Mapping[str, str] = field(default_factory=dict)
    hub_pin: str | None = None  # see `Reading.hub_pin`
    value_ranges: Mapping[str, ValueRange] = field(default_factory=dict)  # by scale

    @abstractmethod
    def stream_examples(
        self, split: str, size: int | None, fit: Fit
    ) -> Iterator[Example | Skipped]:
        """Yield every row of `split` in order. A `size` of None preserves the original sizes."""

    @abstractmethod
    def _load_rows(self, split: str, columns: tuple[str, ...], size: int, fit: Fit) -> Rows: ...

    def load(self, split: str, *, columns: Sequence[str], size: int, fit: Fit) -> Rows:
        """Return the readable rows of `split` (or `all`) that have `columns`, at `size` pixels."""
        split = split if split in self.splits else parse_split_name(split) or split
        if split in self.split_errors:
            raise GentkError(self.split_errors[split])
        if split != "all" and split not in self.splits:
            raise GentkError(
                f"{self.name} has no split {split!r}. Give --split one of: "
                f"{format_list([*self.splits, 'all'])}."
            )
        if missing := [column for column in columns if column not in self.columns]:
            raise GentkError(
                f"{self.name} has no column {format_list(missing)}. "
                f"It has: {format_list(self.columns, 40)}. "
                f"To map one of them, pass --column {missing[0]}=NAME."
            )
        rows = self._load_rows(split, tuple(dict.fromkeys(columns)), size, fit)
        if not len(rows):
            raise GentkError(
                f"No {split} row of {self.name} is usable: {format_skipped(rows.skipped)}."
            )
        return rows

    def load_with_identity(self, split: str, columns: Sequence[str], size: int, fit: Fit) -> Rows:
        """Load `columns` and any `identity` column, which `divide_rows` groups by."""
        tags = ["identity"] if "identity" in self.columns else []
        return self.load(split, columns=[*columns, *tags], size=size, fit=fit)

    def reload_column(self, rows: Rows, column: str, size: int, fit: Fit) -> Rows:
        """Return `column` of `rows`, which `load` returned, decoded with `size` and `fit`."""
        return self._load_rows(rows.split, (column,), size, fit).select_like(rows)

    def partition(
        self,
        *,
        columns: Sequence[str],
        size: int,
        fit: Fit,
        split: str | None = None,
        reader_version: int = 2,
    ) -> tuple[Rows, Rows]:
        """Return the training rows and the held-out rows: `test`, `validation` or a hold-out."""
        if split is None:
            has_one_split = len(self.splits) == 1 and not self.split_errors
            split = next(iter(self.splits)) if has_one_split else "train"
        columns = tuple(dict.fromkeys(columns))
        rows = self.load_with_identity(split, columns, size, fit)
        if held_out_split := self.find_held_out_split(rows.split, columns):
            training = replace(rows, columns=columns)
            held_out = self.load(held_out_split, columns=columns, size=size, fit=fit)
        else:
            training, held_out = divide_rows(rows, columns, reader_version)
        if len(training) < MIN_TRAINING_ROW_COUNT:
            detail = f" Skipped: {format_skipped(rows.skipped)}." if rows.skipped else ""
            raise GentkError(
                f"{self.name} has too few rows: {len(training)} to train on and {len(held_out)} "
                f"held out. Training needs at least {MIN_TRAINING_ROW_COUNT} distinct rows.{detail}"
            )
        if reader_version > 1:  # a format-1 run resumes with the flips that it started with
            training = training.with_no_flip_mask(self._compute_no_flip_mask(training))
        return training, held_out

    def _compute_no_flip_mask(self, rows: Rows) -> NDArray[np.bool_]:
        """Return True for each of `rows` with an orientation-dependent caption, loaded or not."""
        if "captions" in rows.columns:
            captioned = rows
        # Built-in scenes show no text, and their captions matter only to a model that loads them.
        elif "captions" in self.columns and not self.name.startswith("builtin:"):
            captioned = self._load_rows(rows.split, ("captions",), 1, "crop")
        else:
            return np.zeros(len(rows), bool)
        entries = zip(captioned.names, captioned.values("captions"), strict=True)
        names = {name for name, captions in entries if any(map(is_orientation_dependent, captions))}
        return np.array([name in names for name in rows.names], bool)

    def format_row(self, name: str) -> str | None:
        """Return the files and values of the row `name`, or None if it has no files."""
        return None

    def check_readable(self, unreadable: Sequence[Skipped], total_count: int) -> None:
        """Raise if more than half of `total_count` rows are `unreadable`."""
        if 2 * len(unreadable) > total_count:
            raise GentkError(
                f"{len(unreadable):,} of {total_count:,} images in {self.name} cannot be read: "
                f"{format_skipped(unreadable)}. Repair or remove them."
            )

    def find_held_out_split(self, training_split: str, columns: Sequence[str]) -> str | None:
        """Return the split to score after training on `training_split`, if there is one."""
        for split in ("test", "validation"):
            if (
                split in self.splits
                and training_split not in (split, "all")
                and self._has_columns(split, columns)
            ):
                return split
        return None

    def _has_columns(self, split: str, columns: Sequence[str]) -> bool:
        """Return whether any row of `split` has `columns`. Test splits often omit the targets."""
        return True


def divide_rows(rows: Rows, columns: tuple[str, ...], reader_version: int) -> tuple[Rows, Rows]:
    """Return the `columns` of the training rows and of the hold-out of `rows`."""
    group_keys: list[list[Any]] = [rows.get_digests(name) for name in rows.array_columns[:1]]
    # A single identity cannot be held out.
    if "identity" in rows.columns and len(set(identities := rows.values("identity"))) > 1:
        group_keys.append(identities)
    indices = select_holdout_indices(
        rows.names if reader_version == 1 else normalize_names(rows.names), group_keys
    )
    rows = replace(rows, columns=columns)
    held_out = replace(rows.take(indices), split=HOLD_OUT, skipped=())
    return rows.take(np.delete(np.arange(len(rows)), indices)), held_out
