"""Scoring a loaded model on held-out rows."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from filelock import FileLock

from gentk.api.loaded_model import LoadedModel
from gentk.api.reporting import write_report
from gentk.api.run_config import convert_to_source
from gentk.api.selection import RowSelector, Selection
from gentk.data.reading import Reading
from gentk.errors import GentkError
from gentk.events import Listener, Notice
from gentk.plugin.options import OptionValues, resolve_options, validate_options
from gentk.plugin.settings import EvalSettings
from gentk.plugin.spec import ModelSpec
from gentk.report import Plot
from gentk.runs.directory import require_empty_directory, write_json
from gentk.runs.history import History
from gentk.runtime.batches import select_evenly_spaced_indices
from gentk.sampling.writer import sanitize_filename
from gentk.scoring import IMAGE_METRICS, EvalJob, Measure, Score, Table, Unscored
from gentk.scoring.results import NON_FINITE_REASON


@dataclass(frozen=True)
class Evaluation:
    scores: list[Score]
    unscored: list[Unscored]
    protocol: dict[str, Any]
    tables: list[Table]
    plots: list[Plot]
    #: Rows of the split that were not scored because the model trained on them.
    excluded_rows: int = 0

    @property
    def metrics(self) -> dict[str, float]:
        return {score.name: score.value for score in self.scores}

    @property
    def baselines(self) -> dict[str, float]:
        return {score.name: score.baseline for score in self.scores}

    def as_json(self) -> dict[str, Any]:
        return {
            "metrics": self.metrics,
            "baselines": self.baselines,
            "intervals": {score.name: score.interval for score in self.scores if score.interval},
            "protocol": self.protocol,
            "excluded_rows": self.excluded_rows,
            "better": {score.name: score.better for score in self.scores},
            "baseline_is": {score.name: score.baseline_is for score in self.scores},
            "unscored": {metric.name: metric.reason for metric in self.unscored},
            "tables": {
                table.name: [dict(zip(table.header, row, strict=True)) for row in table.rows]
                for table in self.tables
            },
        }


def parse_eval_settings(
    spec: ModelSpec, overrides: OptionValues
) -> tuple[EvalSettings, OptionValues, Any]:
    """Return the core's settings, the reading options that were set, and the plugin's flags."""
    overrides = {**overrides, "data": convert_to_source(overrides.get("data"))}
    core_values, reading, plugin_values = validate_options(
        overrides, EvalSettings, Reading, spec.eval_options
    )
    settings = EvalSettings(**core_values)
    settings = dataclasses.replace(settings, metric=_resolve_metric_names(spec, settings.metric))
    return settings, reading, resolve_options(spec.eval_options, plugin_values)


def evaluate_model(
    model: LoadedModel,
    overrides: OptionValues,
    listener: Listener,
    selection: Selection | None = None,
) -> Evaluation:
    """Run `gentk_eval` with the flags in `overrides`, and store the result in the model's run.

    With `selection`, those rows are scored instead, and nothing is stored.
    """
    model.plugin.require_command("eval")
    spec, stores_result = model.plugin.spec, selection is None
    settings, reading, flags = parse_eval_settings(spec, overrides)
    if settings.save_images:
        require_empty_directory(settings.save_images, flag="--save-images")
        has_image_metrics = set(spec.available_metrics) & set(IMAGE_METRICS)
        if "point" in model.record.data.columns or not has_image_metrics:
            raise GentkError(
                f"--save-images has no effect: this {spec.name} model generates no images."
                " Leave it out."
            )

    selector = RowSelector(model, settings, reading, listener)
    selection = selection or selector.select_rows()
    rows = selection.rows.take(select_evenly_spaced_indices(len(selection.rows), settings.n))
    job = EvalJob(
        model.network,
        flags,
        settings,
        History(model.run),
        listener,
        model.options,
        rows,
        selection.source,
        selector.load_training_rows,
        _grayscale=model.record.grayscale,
    )
    with model.enter_inference_mode():
        outputs = list(model.plugin.hook.gentk_eval(job=job))
    if settings.save_images and not any(settings.save_images.glob("*")):
        raise GentkError(
            f"--save-images has no effect: {spec.name} generated no images for these rows and"
            " metrics. Leave it out."
        )

    metrics = select_metrics(outputs, settings.metric)
    scores = [metric for metric in metrics if isinstance(metric, Score)]
    evaluation = Evaluation(
        scores=scores,
        unscored=[metric for metric in metrics if isinstance(metric, Unscored)],
        protocol={
            "data": selection.source.name,
            "split": rows.split,
            "rows": len(rows),
            "fingerprint": rows.fingerprint,
            "size": model.options.size,
            "fit": model.options.fit,
            "seed": settings.seed,
            "precision": model.runtime.precision,
            **{key: value for score in scores for key, value in score.protocol.items()},
        },
        tables=[output for output in outputs if isinstance(output, Table)],
        plots=[output for output in outputs if isinstance(output, Plot)],
        excluded_rows=selection.excluded_count,
    )
    if not stores_result:
        return evaluation
    try:
        _write_plots(model, evaluation.plots, listener)
        if model.run.is_run:
            # The report is written under the lock too, so that the last one has every result.
            with FileLock(model.run.path / ".eval.lock"):
                _store_result(model, evaluation)
                write_report(model.run.path)
    except (GentkError, OSError) as error:  # a read-only run can still be scored
        listener(Notice(str(error)))
    return evaluation


def _resolve_metric_names(spec: ModelSpec, requested_names: Sequence[str]) -> tuple[str, ...]:
    available_names = spec.available_metrics
    names = tuple(name.lower().replace("-", "_") for name in requested_names) or spec.metrics
    for name in set(names).difference(available_names):
        raise GentkError(
            f"{spec.name} has no --metric {name}. Choose from: {', '.join(available_names)}."
        )
    return names


def select_metrics(outputs: Iterable[object], names: Sequence[str]) -> list[Measure]:
    """Return the metrics in `names` under their full names. A non-finite one becomes `Unscored`."""
    metrics: list[Measure] = []
    for output in outputs:
        if isinstance(output, Measure) and output.name in names:
            if isinstance(output, Score) and not math.isfinite(output.value + output.baseline):
                metrics.append(Unscored(output.full_name, NON_FINITE_REASON))
            else:
                metrics.append(dataclasses.replace(output, name=output.full_name, variant=""))
    return metrics


def _write_plots(model: LoadedModel, plots: Sequence[Plot], listener: Listener) -> None:
    if not plots:
        return
    directory = model.run.create_output_directory("plots", "eval")
    paths = [directory / f"{sanitize_filename(plot.name)}.png" for plot in plots]
    for plot, path in zip(plots, paths, strict=True):
        plot.render_image().save(path)
    listener(Notice("Plots: " + ", ".join(map(str, paths))))


def _store_result(model: LoadedModel, evaluation: Evaluation) -> None:
    """eval.json has one result per protocol. Results for the same step count are merged."""
    if not (evaluation.scores and model.is_run_model):
        return
    stored_results = model.run.read_results()
    result = evaluation.as_json() | {"steps": model.record.position.total_steps}
    for previous in [entry for entry in stored_results if entry["protocol"] == result["protocol"]]:
        stored_results.remove(previous)
        if previous["steps"] == result["steps"]:
            for section in ("metrics", "baselines", "intervals", "better", "baseline_is", "tables"):
                result[section] = previous.get(section, {}) | result[section]
    write_json(model.run.scores, [*stored_results, result])
