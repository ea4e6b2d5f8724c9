"""Which rows a stored model trained on. Format 1 stored only a fingerprint of all of them."""

import contextlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

from gentk.api.model_files import drop_remote_source
from gentk.data import Rows, Source, open_source
from gentk.data.membership import RowIndex
from gentk.data.reading import Reading
from gentk.data.source import HOLD_OUT, divide_rows
from gentk.errors import GentkError
from gentk.plugin.options import resolve_options
from gentk.runs import serialization
from gentk.runs.directory import find_model
from gentk.runs.metadata import RunMetadata


def open_training_source(record: RunMetadata, name: str | None = None) -> Source:
    """Open the run's source, or the source `name`, with the run's reading options."""
    reading, split = resolve_options(Reading, {}, record.data.reading), record.data.split or "train"
    return open_source(name or record.data.source, reading, required_split=split)


def partition_source(record: RunMetadata, source: Source) -> tuple[Rows, Rows]:
    """Return the training and held-out rows that the run's options select from `source`."""
    return source.partition(
        columns=record.data.columns,
        size=record.options["size"],
        fit=record.options["fit"],
        split=record.data.split,
        reader_version=record.data.reading["reader_version"],
    )


def recover_row_index(record: RunMetadata, source_name: str | None) -> tuple[RowIndex | None, bool]:
    """Return the index of `record`'s training rows, and whether it covers the `--init` models.

    If none is stored, it is rebuilt from the run's source or from `source_name`, provided that
    one of them reproduces the stored fingerprint.
    """
    if record.row_index:
        return RowIndex(record.row_index), record.data.init_rows_known
    for name in dict.fromkeys(filter(None, (record.data.source, source_name))):
        with contextlib.suppress(GentkError, OSError):
            for training, held_out in _propose_partitions(record, name):
                if training.fingerprint == record.data.fingerprint:
                    return build_row_index(record, training, held_out, name)
    return None, False


def build_row_index(
    record: RunMetadata,
    training: Rows,
    held_out: Rows,
    source_name: str,
    parent: RunMetadata | None = None,
) -> tuple[RowIndex, bool]:
    """Return the index of these rows and of the `--init` model's, and whether the latter are known.

    `parent` is the record of the `--init` model, if it is already loaded.
    """
    index = RowIndex.from_rows(training, held_out, record.options["size"], record.options["fit"])
    if record.data.reading["reader_version"] == 1:
        with contextlib.suppress(GentkError):
            index = index.inherit_rows(
                _index_current_decoding(record, training, held_out, source_name)
            )
    if not record.init:
        return index, True
    if parent is None:
        try:
            parent_run, parent_file = find_model(Path(record.init))
            parent = serialization.load_file(parent_file)[1]
            drop_remote_source(parent, parent_run)
        except (GentkError, OSError):
            return index, False
        if _get_creation_time(parent) >= _get_creation_time(record):  # another run took its path
            return index, False
    parent_index, is_complete = recover_row_index(parent, source_name)
    return index.inherit_rows(parent_index) if parent_index else index, is_complete


def _index_current_decoding(
    record: RunMetadata, training: Rows, held_out: Rows, name: str
) -> RowIndex:
    """Index `training` as the current reader decodes it, which applies ICC profiles."""
    size, fit = record.options["size"], record.options["fit"]
    overrides = {key: v for key, v in record.data.reading.items() if key != "reader_version"}
    source = open_source(name, resolve_options(Reading, {}, overrides))
    rows = source.load(training.split, columns=training.columns, size=size, fit=fit)
    names = set(training.names).difference(held_out.names if held_out.split == HOLD_OUT else ())
    indices = [index for index, row_name in enumerate(rows.names) if row_name in names]
    return RowIndex.from_rows(rows.take(indices), held_out, size, fit)


def _propose_partitions(record: RunMetadata, name: str) -> Iterator[tuple[Rows, Rows]]:
    """Yield the current partition, then those without the files that are newer than the run."""
    source = open_training_source(record, name)
    training, held_out = partition_source(record, source)
    yield training, held_out

    columns = training.columns
    rows = source.load_with_identity(
        training.split, columns, record.options["size"], record.options["fit"]
    )
    statuses = [Path(source.name, row_name).stat() for row_name in rows.names]
    creation_time = _get_creation_time(record)
    for attribute in ("st_mtime", "st_ctime"):  # copying a file may preserve its mtime
        indices = [i for i, s in enumerate(statuses) if getattr(s, attribute) <= creation_time]
        if indices and record.data.held_out_split == HOLD_OUT:
            yield divide_rows(rows.take(indices), columns, record.data.reading["reader_version"])
        elif indices:
            yield training.take(indices), held_out


def _get_creation_time(record: RunMetadata) -> float:
    return datetime.fromisoformat(record.created).timestamp()
