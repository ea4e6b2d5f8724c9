"""Selection of held-out rows for sources without a test or validation split."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count
from pathlib import Path

from gentk.data.cache import compute_digest
from gentk.data.records import Record, format_list
from gentk.data.text import read_lines
from gentk.data.tokenization import tokenize
from gentk.errors import GentkError

HOLDOUT_FRACTION = 0.1
MAX_HOLDOUT_COUNT = 2000


def select_holdout_indices(
    names: Sequence[str], group_keys: Sequence[Sequence[Hashable]]
) -> list[int]:
    """Return about `HOLDOUT_FRACTION` of the row indices, ordered by a hash of `names`.

    Rows with an equal value in any sequence of `group_keys` are selected together. The result is
    independent of the seed and the image size, and changes little when files are added.
    """
    parents = list(range(len(names)))

    def find_root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for values in group_keys:
        first_rows: dict[Hashable, int] = {}
        for row, value in enumerate(values):
            if value is not None:
                parents[find_root(row)] = find_root(first_rows.setdefault(value, row))
    groups = defaultdict(list)
    for row in range(len(names)):
        groups[find_root(row)].append(row)

    target_count = min(MAX_HOLDOUT_COUNT, max(1, round(HOLDOUT_FRACTION * len(names))))
    name_counters: dict[str, Iterator[int]] = defaultdict(
        count
    )  # a table's rows may all share a name
    shuffled = sorted(
        groups.values(),
        key=lambda rows: compute_digest([name := names[rows[0]], next(name_counters[name])]),
    )
    indices: list[int] = []
    for rows in shuffled:
        if len(indices) + len(rows) <= target_count:
            indices += rows
    smallest = min(shuffled, key=len)
    return sorted(indices or smallest)


def normalize_names(names: Sequence[str]) -> list[str]:
    """Return `names` in NFC and without their common directory, which an archive may add."""
    prefix_length = _find_common_prefix(names).rfind("/") + 1
    return [unicodedata.normalize("NFC", name[prefix_length:]) for name in names]


def split_by_class(records: Sequence[Record], file: Path) -> None:
    """Make the classes that `file` lists the test split, and all other rows the training split."""
    labels = {str(r.cells["label"]) for r in records if r.cells.get("label") is not None}
    if not labels:
        raise GentkError("--test-classes needs a label column. Name one with --column label=NAME.")
    labels_by_tokens = defaultdict(list)
    for label in labels:
        labels_by_tokens[_tokenize_label(label)].append(label)
    test_labels = set()
    for line in read_lines(file):
        matches = [line] if line in labels else labels_by_tokens[_tokenize_label(line)]
        if len(matches) != 1:
            raise GentkError(
                f"{file}: '{line}' names {'several classes' if matches else 'no class'}."
                f" Write one of these on each line: {format_list(sorted(matches or labels))}."
            )
        test_labels.update(matches)
    if not 0 < len(test_labels) < len(labels):
        raise GentkError(f"{file} must list some of the {len(labels)} classes, but not all.")
    for record in records:
        record.split = "test" if str(record.cells.get("label")) in test_labels else "train"


def _find_common_prefix(names: Sequence[str]) -> str:
    first, last = min(names), max(names)
    pairs = enumerate(zip(first, last, strict=False))
    return first[: next((index for index, (a, b) in pairs if a != b), len(first))]


def _tokenize_label(label: str) -> tuple[str, ...]:
    """Return equal tokens for CUB's `17 017.Cardinal`, `017.Cardinal` and `cardinal`."""
    return tuple(tokenize(re.sub(r"^[\d\s.]+(?=[^\d\s.])", "", label)))
