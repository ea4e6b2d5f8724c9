"""Selecting the rows that `eval` scores, so that by default none is a training row."""

import contextlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gentk.api.loaded_model import LoadedModel
from gentk.api.provenance import (
    build_row_index,
    open_training_source,
    partition_source,
    recover_row_index,
)
from gentk.api.run_config import resolve_columns
from gentk.data import Rows, Source, open_source
from gentk.data.membership import RowIndex, compute_row_digests
from gentk.data.names import parse_split_name
from gentk.data.notices import emit_source_notices
from gentk.data.reading import Reading, resolve_input_reading
from gentk.data.source import HOLD_OUT
from gentk.errors import GentkError
from gentk.events import Listener, Notice
from gentk.plugin.options import OptionValues, resolve_options
from gentk.plugin.settings import EvalSettings
from gentk.sampling.job import select_split


@dataclass(frozen=True)
class Selection:
    source: Source
    rows: Rows
    #: Training rows that were removed from the split.
    excluded_count: int = 0


@dataclass
class RowSelector:
    model: LoadedModel
    settings: EvalSettings
    reading: OptionValues
    listener: Listener

    def __post_init__(self) -> None:
        self._record, self._training_data = self.model.record, self.model.record.data
        self._training_split = _normalize_split(self._training_data.split or "train")
        self._split = self.settings.split and _normalize_split(self.settings.split)

    def select_rows(self) -> Selection:
        if self.model.file is None:
            return self._select_without_run()
        if not (self.settings.data or self._training_data.source):
            raise GentkError("An exported model does not know where its data is. Give --data.")
        source, rows = self._load_candidates()
        emit_source_notices(source, [rows], self.listener)
        index, is_complete = self._row_index
        if index is None:
            index, is_complete = self._index_unchanged_hold_out()
        if not (is_complete or self._split):
            return self._select_examples(source, rows)
        if not is_complete:
            self.listener(Notice(f"{self._format_unknown_rows()}, so some may be scored."))
        if index is None:
            if self._split == HOLD_OUT:
                return self._select_examples(source, rows)
            return Selection(source, rows)

        is_training = index.match_training(source, rows)
        training_count = int(is_training.sum())
        if self._split in ("all", "train", self._training_split):
            if training_count:
                self.listener(
                    Notice(f"--split {self._split} includes {training_count:,} training rows.")
                )
            return Selection(source, rows)

        is_selected = ~is_training
        if self._split == HOLD_OUT or not (self.settings.data or self._split):
            is_held_out = index.match_held_out(rows)
            if is_held_out.any():
                is_selected &= is_held_out
            elif 2 * training_count < self._training_data.rows:  # else it was only re-encoded
                raise GentkError(
                    f"{source.name} has changed since training, and has none of the run's"
                    " held-out rows. Name the rows to score with --data."
                )
            if is_held_out.sum() != self._training_data.held_out_rows:
                self.listener(Notice(f"The held-out rows of {source.name} have changed."))
        if not is_selected.any():
            raise GentkError(
                f"No row of {source.name} ({rows.split}) is held out: the model or its --init"
                f" model trained on {training_count:,} of {len(rows):,}. Give other --data, or"
                " --split all to score training rows."
            )
        if rows.split in ("all", self._training_split) and not is_selected.all():
            rows = replace(rows, split=HOLD_OUT)
        if rows.split == HOLD_OUT and not self.settings.data:  # count only within the hold-out
            training_count = int((is_training & index.match_held_out(rows)).sum())
        if training_count:
            self.listener(Notice(f"Excluded {training_count:,} rows that the model trained on."))
        return Selection(source, rows.take(np.flatnonzero(is_selected)), training_count)

    def load_training_rows(self) -> Rows:
        """Return the run's own training rows, from its source or else from `--data`."""
        if self.model.file is None:
            raise GentkError(f"The training rows of pretrained:{self._record.model} are unknown.")
        for name in dict.fromkeys(filter(None, (self._training_data.source, self.settings.data))):
            with contextlib.suppress(GentkError):
                source = open_training_source(self._record, name)
                rows, _ = partition_source(self._record, source)
                if rows.fingerprint == self._training_data.fingerprint:
                    return rows
                if index := self._row_index[0]:
                    rows = self._load_split(source, rows.split, rows.columns)
                    is_training = index.match_training(source, rows, inherited=False)
                    if is_training.sum() >= self._training_data.rows:
                        return rows.take(np.flatnonzero(is_training))
        source_name = self._training_data.source or self.settings.data
        raise GentkError(f"{source_name} does not hold the rows that the model trained on.")

    def _select_without_run(self) -> Selection:
        """Select the test split, or with `--split hold-out` the rows that a run would hold out."""
        spec, options = self.model.plugin.spec, self.model.options
        if not (name := self.settings.data or spec.demo_data):
            raise GentkError(f"{spec.name} has no data of its own to score on. Give --data.")
        required_split = "train" if self._split == HOLD_OUT else self._split
        source = open_source(
            name,
            resolve_input_reading(self.reading, self._training_data.reading),
            required_split=required_split,
        )
        if self._split == HOLD_OUT:
            columns = resolve_columns(spec, options, source)
            _, rows = source.partition(columns=columns, size=options.size, fit=options.fit)
        else:
            rows = self._load_split(source, select_split(source, self._split))
        emit_source_notices(source, [rows], self.listener)
        return Selection(source, rows)

    @cached_property
    def _row_index(self) -> tuple[RowIndex | None, bool]:
        return recover_row_index(self._record, self.settings.data)

    def _load_candidates(self) -> tuple[Source, Rows]:
        """Load the split to score, before training rows are removed from it."""
        run_reading = resolve_options(Reading, self.reading, self._training_data.reading)
        split = self._training_split if self._split == HOLD_OUT else self._split
        if not self.settings.data:
            try:
                split = split or self._training_split
                run_source = open_source(
                    self._training_data.source, run_reading, required_split=split
                )
                return self._load_as_run_data(run_source)
            except GentkError as error:
                if self._split:
                    raise
                raise GentkError(
                    f"The run's data cannot be opened; name some with --data. {error}"
                ) from error
        # The run's reading options and split apply only if --data is a copy of the run's data.
        reading = resolve_input_reading(self.reading, self._training_data.reading)
        source = None
        with contextlib.suppress(GentkError):
            source = open_source(self.settings.data, run_reading, required_split=split)
            _, rows = self._load_as_run_data(source)
            index = self._row_index[0]
            if self._split == HOLD_OUT or (index and index.match_held_out(rows).any()):
                return source, rows
        if source is None or reading != run_reading:
            source = open_source(self.settings.data, reading, required_split=split)
        return source, self._load_split(source, select_split(source, self._split))

    def _load_as_run_data(self, source: Source) -> tuple[Source, Rows]:
        if self._split and self._split != HOLD_OUT:
            return source, self._load_split(source, self._split)
        if self.settings.data and not self._split:
            columns = resolve_columns(self.model.plugin.spec, self.model.options, source)
            split = source.find_held_out_split(self._training_split, columns)
        else:
            columns, split = tuple(self._training_data.columns), self._training_data.held_out_split
        if split not in source.splits:
            split = self._training_split if self._training_split in source.splits else "all"
        return source, self._load_split(source, split, columns)

    def _load_split(self, source: Source, split: str, columns: tuple[str, ...] = ()) -> Rows:
        options = self.model.options
        columns = columns or resolve_columns(self.model.plugin.spec, options, source)
        return source.load(split, columns=columns, size=options.size, fit=options.fit)

    def _index_unchanged_hold_out(self) -> tuple[RowIndex | None, bool]:
        """Index a format-1 run's source whose training rows have changed, but no held-out row."""
        with contextlib.suppress(GentkError):
            source = open_training_source(self._record, self.settings.data)
            training, held_out = partition_source(self._record, source)
            if held_out.fingerprint == self._training_data.held_out_fingerprint:
                return build_row_index(self._record, training, held_out, source.name)
        return None, False

    def _select_examples(self, source: Source, rows: Rows) -> Selection:
        """Select the copies of the run's `examples/`, the only rows known to be held out."""
        is_usable = self._training_data.held_out_split == HOLD_OUT and self.model.run.is_run
        if is_usable and (self._split or not self._record.init):
            with contextlib.suppress(GentkError):
                examples = open_source(self.model.run.examples)
                digests = compute_row_digests(self._load_split(examples, "all", rows.array_columns))
                indices = np.flatnonzero(np.isin(compute_row_digests(rows), digests))
                if len(indices):
                    text = f"Scoring only the {len(indices):,} rows that match the run's examples."
                    self.listener(Notice(f"{self._format_unknown_rows()}. {text}"))
                    return Selection(source, replace(rows.take(indices), split=HOLD_OUT))
        is_own_hold_out = self._row_index[0] and not self.settings.data
        split = self._training_data.held_out_split if is_own_hold_out else rows.split
        raise GentkError(
            f"{self._format_unknown_rows()}. Restore the original data, or, if the model never"
            f" trained on the rows of {source.name} ({split}), confirm that with --split {split}."
        )

    def _format_unknown_rows(self) -> str:
        subject = "The --init model" if self._row_index[0] else str(self.model.file)
        return (
            f"{subject} has no row digests (gentk 0.1 stored none), and its training rows have"
            " changed or cannot be found"
        )


def _normalize_split(name: str) -> str:
    return parse_split_name(name) or name
