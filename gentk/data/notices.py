"""Notices about a source's notes and skipped files."""

import itertools
from collections.abc import Iterable, Sequence

from gentk.data.records import format_list
from gentk.data.rows import Rows
from gentk.data.source import Source
from gentk.events import Listener, Notice

_MAX_LISTED_FILES = 50


def emit_training_notices(
    source: Source, training: Rows, held_out: Rows, listener: Listener
) -> None:
    """Emit one training row as it was read, and the held-out rows that copy a training row."""
    if example := source.format_row(training.names[0]):
        listener(Notice(f"Example row: {example}"))
    if (column := next(iter(training.array_columns), "point")) != "point" and example:
        names = dict(zip(training.get_digests(column), training.names, strict=True))
        entries = zip(held_out.get_digests(column), held_out.names, strict=True)
        if duplicates := [(names[digest], name) for digest, name in entries if digest in names]:
            listener(Notice(format_duplicates(duplicates)))


def format_duplicates(duplicates: Sequence[tuple[str, str]]) -> str:
    """Return the notice for pairs of rows in different splits that have the same image."""
    examples = format_list((" = ".join(pair) for pair in duplicates), 3)
    return f"Images that occur in two splits ({len(duplicates):,}): {examples}."


def emit_source_notices(source: Source, loaded: Iterable[Rows], listener: Listener) -> None:
    """Emit the notes of `source`, and name the files that it or the `loaded` rows skipped."""
    skipped = list(dict.fromkeys(itertools.chain(source.skipped, *(r.skipped for r in loaded))))
    listed = skipped[:_MAX_LISTED_FILES]
    lines = [*source.notes, *(f"Skipped: {file} {reason}" for file, reason in listed)]
    if len(skipped) > _MAX_LISTED_FILES:
        lines.append(f"Skipped {len(skipped):,} in all; `gentk data inspect --json` lists them.")
    for line in lines:
        listener(Notice(line))
