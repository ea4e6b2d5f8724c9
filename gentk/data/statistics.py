"""The statistics of `gentk data inspect`, from one decoding pass that bypasses the cache."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from gentk.data.arrays import compute_array_digest
from gentk.data.records import IMAGE_COLUMNS, Skipped
from gentk.data.source import Example, Source

_RESOLUTION = 112
_EXAMPLE_COUNT = 24  # rows in the example grid


@dataclass
class SourceStatistics:
    splits: Counter[str] = field(default_factory=Counter)  # readable rows
    column_counts: Counter[str] = field(default_factory=Counter)  # rows that have each column
    sizes: Counter[tuple[int, int]] = field(default_factory=Counter)
    caption_counts: Counter[int] = field(default_factory=Counter)
    tags: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    duplicates: list[tuple[str, str]] = field(default_factory=list)  # across splits
    skipped: list[Skipped] = field(default_factory=list)
    examples: list[Example] = field(default_factory=list)

    def add_example(self, split: str, example: Example) -> None:
        self.splits[split] += 1
        self.column_counts.update(
            [*example.images, *(c for c, cell in example.values.items() if cell)]
        )
        self.sizes.update([image.crop.size for image in example.images.values()][:1])
        for column, cell in example.values.items():
            if column == "captions":
                self.caption_counts[len(cell)] += 1
            elif cell and column not in (*IMAGE_COLUMNS, "point"):
                self.tags[column][cell] += 1


@dataclass
class DuplicateFinder:
    """Collects the pairs of rows in different splits whose first images are equal."""

    duplicates: list[tuple[str, str]] = field(default_factory=list)
    _first_rows: dict[int, tuple[str, str]] = field(default_factory=dict)

    def scan_rows(
        self, split: str, rows: Iterable[Example | Skipped]
    ) -> Iterator[Example | Skipped]:
        """Yield `rows`, which belong to `split`, while recording their duplicates."""
        for row in rows:
            if isinstance(row, Example) and row.images:
                digest = compute_array_digest(next(iter(row.images.values())).array)
                first_row = self._first_rows.setdefault(digest, (split, row.name))
                if first_row[0] != split:
                    self.duplicates.append((": ".join(first_row), f"{split}: {row.name}"))
            yield row


def compute_statistics(source: Source) -> SourceStatistics:
    """Decode every row of `source`, and return the counts, duplicates and example rows."""
    statistics = SourceStatistics(splits=Counter(dict.fromkeys(source.splits, 0)))
    finder = DuplicateFinder(statistics.duplicates)
    stride = -(-sum(source.splits.values()) // _EXAMPLE_COUNT)
    for split in source.splits:
        for example in finder.scan_rows(split, source.stream_examples(split, _RESOLUTION, "pad")):
            if isinstance(example, Skipped):
                statistics.skipped.append(example)
                continue
            if statistics.splits.total() % stride == 0:
                statistics.examples.append(example)
            statistics.add_example(split, example)
    source.check_readable(statistics.skipped, sum(source.splits.values()))
    statistics.skipped[:0] = source.skipped
    return statistics
