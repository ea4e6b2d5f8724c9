"""Selecting the best of a run's snapshots on validation rows, and scoring it on other rows."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock

from gentk.api.evaluation import Evaluation, evaluate_model, parse_eval_settings
from gentk.api.loading import load
from gentk.api.model import Model
from gentk.api.reporting import write_report
from gentk.api.selection import RowSelector, Selection
from gentk.data.membership import compute_row_digests
from gentk.data.names import parse_split_name
from gentk.errors import GentkError
from gentk.events import Event, Listener, Notice, ignore_event
from gentk.plugin.options import OptionValues
from gentk.progress import report_progress
from gentk.report import Plot
from gentk.runs.directory import write_json
from gentk.scoring import Score

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MIN_ROW_COUNT, _MAX_PLOTTED_METRICS = 2, 9


@dataclass(frozen=True)
class Snapshot:
    file: Path
    #: The steps of all stages, as in its file name.
    steps: int
    validation: Evaluation


@dataclass(frozen=True)
class SnapshotComparison:
    #: In training order. The last is the run's current model.
    snapshots: list[Snapshot]
    best: Snapshot
    #: The metric that selected `best`.
    metric: str
    #: The scores of `best` on rows that took no part in the selection.
    evaluation: Evaluation

    def as_json(self) -> dict[str, Any]:
        """Return the JSON of `evaluation`, with the selection under "snapshots"."""
        entries = [
            {"file": snapshot.file.name, "steps": snapshot.steps} | snapshot.validation.as_json()
            for snapshot in self.snapshots
        ]
        selection = {"best": self.best.file.name, "metric": self.metric, "validation": entries}
        return self.evaluation.as_json() | {"snapshots": selection}


def evaluate_snapshots(
    run: str | os.PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    base: Sequence[str] = (),
    listener: Listener = ignore_event,
    **settings: Any,
) -> SnapshotComparison:
    """Score the snapshots and the model of `run`. The settings are those of `Model.evaluate`.

    The first of the requested metrics that can be scored selects the best.
    """
    load_model = functools.partial(load, device=device, precision=precision, base=base)
    model = load_model(run)
    if not model.is_run_model:
        raise GentkError(f"--snapshots needs a run directory, and {os.fspath(run)} is none.")
    steps, directory = model.record.position.total_steps, model.run
    files = {
        n: directory.get_snapshot_path(n) for n in directory.list_snapshot_steps() if n != steps
    }
    if not files:
        raise GentkError(f"{directory.path} has no snapshots. Train with --keep N to store some.")
    listener = _drop_repeated_notices(listener)
    with report_progress(listener):
        validation_rows, test_rows = _select_rows(model, settings, listener)
        snapshots = []
        for count, file in sorted((files | {steps: directory.model}).items()):
            overrides = settings | {"save_images": None}
            evaluation = evaluate_model(load_model(file), overrides, listener, validation_rows)
            snapshots.append(Snapshot(file, count, evaluation))
        requested_names = parse_eval_settings(model.plugin.spec, settings)[0].metric
        scores = _sort_scores(snapshots[-1].validation, requested_names)
        name, sign = scores[0].name, 1 if scores[0].better == "higher" else -1
        best = max(  # the latest among equals
            (snapshot for snapshot in reversed(snapshots) if name in snapshot.validation.metrics),
            key=lambda snapshot: sign * snapshot.validation.metrics[name],
        )
        evaluation = evaluate_model(load_model(best.file), settings, listener, test_rows)
    comparison = SnapshotComparison(snapshots, best, name, evaluation)
    try:
        path = directory.create_output_directory("plots", "eval") / "snapshots.png"
        _build_plot(comparison, scores[:_MAX_PLOTTED_METRICS]).render_image().save(path)
        listener(Notice(f"Plots: {path}"))
        with FileLock(directory.path / ".eval.lock"):
            write_json(directory.path / "snapshots.json", comparison.as_json())
            write_report(directory.path)
    except (GentkError, OSError) as error:  # a read-only run can still be scored
        listener(Notice(str(error)))
    return comparison


def _select_rows(
    model: Model, overrides: OptionValues, listener: Listener
) -> tuple[Selection, Selection]:
    """Return disjoint validation and test rows: two splits, or else the halves of one."""
    settings, reading, _ = parse_eval_settings(model.plugin.spec, overrides)
    test = RowSelector(model, settings, reading, listener).select_rows()
    rows, training_split = test.rows, parse_split_name(model.record.data.split or "train")
    unavailable_splits = (rows.split, training_split)
    if "validation" in test.source.splits and not {"validation", "all"} & {*unavailable_splits}:
        settings = dataclasses.replace(settings, split="validation")
        validation = RowSelector(model, settings, reading, listener).select_rows()
        is_repeated = np.isin(compute_row_digests(validation.rows), compute_row_digests(rows))
        validation_rows = validation.rows.take(np.flatnonzero(~is_repeated))
        listener(Notice("Selecting on the validation split."))
    else:
        # Duplicates stay together, and so do the rows of one identity.
        keys: list[Any] = rows.get_digests(rows.array_columns[0])
        if "identity" in rows.columns and len(set(identities := rows.values("identity"))) > 1:
            keys = [identity or key for identity, key in zip(identities, keys, strict=True)]
        halves = {key: index % 2 for index, key in enumerate(dict.fromkeys(keys))}
        is_validation = np.array([halves[key] for key in keys], bool)
        validation, validation_rows = test, rows.take(np.flatnonzero(is_validation))
        test = dataclasses.replace(test, rows=rows.take(np.flatnonzero(~is_validation)))
        listener(Notice(f"Selecting on half of the {rows.split} rows, and scoring the others."))
    if min(len(validation_rows), len(test.rows)) < _MIN_ROW_COUNT:
        raise GentkError(
            f"--snapshots needs {_MIN_ROW_COUNT} validation and {_MIN_ROW_COUNT} test rows, not"
            f" {len(validation_rows)} and {len(test.rows)}. Give larger --data."
        )
    return dataclasses.replace(validation, rows=validation_rows), test


def _sort_scores(evaluation: Evaluation, requested_names: Sequence[str]) -> list[Score]:
    """Sort by `requested_names`. Variants, such as kid_enriched, come last."""
    if not evaluation.scores:
        reasons = "; ".join(dict.fromkeys(metric.reason for metric in evaluation.unscored))
        raise GentkError(f"No metric could be scored on the validation rows: {reasons}.")
    ranks = {name: index for index, name in enumerate(dict.fromkeys(requested_names))}
    return sorted(evaluation.scores, key=lambda score: ranks.get(score.name, len(ranks)))


def _build_plot(comparison: SnapshotComparison, scores: Sequence[Score]) -> Plot:
    column_count = min(3, len(scores))
    row_count = -(-len(scores) // column_count)

    def populate_figure(figure: "Figure") -> None:
        figure.suptitle(f"Validation rows: best at step {comparison.best.steps:,}")
        for index, score in enumerate(scores, 1):
            points = [
                (snapshot.steps, snapshot.validation.metrics[score.name])
                for snapshot in comparison.snapshots
                if score.name in snapshot.validation.metrics
            ]
            axes = figure.add_subplot(row_count, column_count, index)
            axes.plot(*zip(*points, strict=True), marker="o")
            axes.axvline(comparison.best.steps, color="gray", linestyle=":")
            axes.set(title=f"{score.name} ({score.better} is better)", xlabel="step")

    return Plot("snapshots", populate_figure, (1 + 3.2 * column_count, 0.5 + 2.6 * row_count))


def _drop_repeated_notices(listener: Listener) -> Listener:
    texts: set[str] = set()

    def handle_event(event: Event) -> None:
        if isinstance(event, Notice):
            if event.text in texts:
                return
            texts.add(event.text)
        listener(event)

    return handle_event
