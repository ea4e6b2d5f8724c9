"""Reports of runs. No torch is needed."""

import dataclasses
import itertools
import os
import typing
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gentk.data import get_natural_sort_key
from gentk.errors import GentkError
from gentk.plugin.spec import TrainOptions
from gentk.registry.discovery import get_registry
from gentk.report import page, tables
from gentk.report.comparison import RunSummary
from gentk.report.plots import NEAREST_IMAGES_PLOT
from gentk.runs.directory import RunDirectory, require_outside_export, write_atomically
from gentk.runs.metadata import RunMetadata
from gentk.runs.redaction import redact_options

MAX_REPORT_RUNS = 200
_MAX_PREVIEWS, _MAX_REAL_IMAGES = 60, 24


def write_report(
    *runs: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    include_inputs: bool = False,
) -> Path:
    """Write one page about the runs: by default in a single run's directory, or else here.

    Only with `include_inputs` does it hold local paths, or images that may show the user's data.
    """
    summaries = _load_summaries(runs, include_inputs)
    if out is not None:
        path = Path(out)
        if path.exists() and not (
            path.is_file() and path.read_bytes().startswith(page.REPORT_PREFIX)
        ):
            raise GentkError(f"--out {path} exists, and is no report. Choose another name.")
    elif len(runs) == 1:
        path = Path(runs[0], "report.html")
    else:
        names = itertools.chain(["report"], (f"report-{n}" for n in itertools.count(2)))
        path = next(file for name in names if not (file := Path(f"{name}.html")).exists())
    require_outside_export(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, page.render_page(summaries, path.parent))
    return path


def format_table(
    *runs: str | os.PathLike[str],
    format: tables.TableFormat = "markdown",
    include_inputs: bool = False,
) -> str:
    """Return the runs' metrics as a "markdown", "latex" (booktabs) or "csv" table."""
    if format not in (formats := typing.get_args(tables.TableFormat)):
        raise GentkError(f"format must be one of {', '.join(formats)}, not {format!r}.")
    if not (table := tables.format_table(_load_summaries(runs, include_inputs), format)):
        raise GentkError("None of these runs has been scored. Run `gentk eval` on them first.")
    return table


def _load_summaries(
    paths: Sequence[str | os.PathLike[str]], include_inputs: bool
) -> list[RunSummary]:
    runs = list({Path(path).resolve(): RunDirectory(Path(path)) for path in paths}.values())
    if not 1 <= len(runs) <= MAX_REPORT_RUNS:
        raise GentkError(f"A report takes 1 to {MAX_REPORT_RUNS} runs, not {len(runs)}.")
    for run in runs:
        if not (run.exists() and run.is_run):
            raise GentkError(f"{run.path} is not a run directory. `gentk list --runs` shows some.")
    names = _get_unique_names([run.path.resolve() for run in runs])
    placeholders: dict[str, str] | None = None if include_inputs else {}
    return [
        _load_summary(run, name, max(1, _MAX_PREVIEWS // len(runs)), placeholders)
        for run, name in zip(runs, names, strict=True)
    ]


def _get_unique_names(paths: Sequence[Path]) -> list[str]:
    """Return, per path, the fewest trailing components that no other path ends with."""

    def get_suffix(path: Path) -> str:
        for length in range(1, len(path.parts)):
            suffix = path.parts[-length:]
            if sum(other.parts[-length:] == suffix for other in paths) == 1:
                return "/".join(suffix)
        return "/".join(path.parts[1:])

    return [get_suffix(path) for path in paths]


def _load_summary(
    run: RunDirectory, name: str, max_previews: int, placeholders: dict[str, str] | None
) -> RunSummary:
    """`placeholders` maps the report's local paths to their replacements. None keeps the paths."""
    record = run.read_metadata()
    results = run.read_results(record)
    previews = sorted(run.previews.glob("[0-9]*.png"))
    samples = _list_newest_images(run.path / "samples")
    examples = sorted(run.examples.glob("target/*.png"))
    examples = examples or sorted(run.examples.glob("*.png"))
    real_images = examples[:: max(1, len(examples) // _MAX_REAL_IMAGES)][:_MAX_REAL_IMAGES]
    plots = _list_newest_images(run.path / "plots")
    private_images = []
    if placeholders is not None:
        is_built_in = record.data.source.startswith("builtin:")
        data_plots = [path for path in plots if path.stem == NEAREST_IMAGES_PLOT]
        private_images = samples + ([] if is_built_in else previews + real_images + data_plots)
        record, results = _replace_paths(record, results, placeholders)
    options = {key: value for key, value in record.options.items() if key != "seed"}
    data = {"data": record.data.source, "rows": record.data.fingerprint[:8]}
    budget: dict[str, Any] = {"minutes": record.minutes} | (
        {"steps": None} if record.minutes else {}
    )
    budget["extended after"] = (
        ", ".join(str(entry.get("minutes") or entry["steps"]) for entry in record.earlier_budgets)
        or None
    )
    stopped = {"stopped at": None if record.position.finished else record.position.total_steps}
    return RunSummary(
        name=name,
        model=record.model,
        recipe={"model": record.model, **data, "init": record.init} | options | budget | stopped,
        explicit_names=frozenset(record.given),
        seed=record.options["seed"],
        command=record.format_command(),
        finished=record.position.finished,
        seconds=record.position.seconds,
        results=results,
        log=run.read_log_lines(),
        previews=previews[:: -(len(previews) // (max_previews + 1) + 1)][::-1],
        samples=samples,
        plots=plots,
        real_images=real_images,
        private_images=frozenset(private_images),
    )


def _replace_paths(
    record: RunMetadata, results: list[dict[str, Any]], placeholders: dict[str, str]
) -> tuple[RunMetadata, list[dict[str, Any]]]:
    """Equal paths get equal placeholders, so that runs are grouped as they are with their paths."""
    plugin = get_registry().models.get(record.model)
    options_class = plugin.spec.options if plugin else TrainOptions

    def get_placeholder(path: str) -> str:
        return placeholders.setdefault(path, f"PATH_{len(placeholders) + 1}")

    def redact_values(values: dict[str, Any]) -> dict[str, Any]:
        return redact_options(values, options_class, get_placeholder)

    redacted_metadata = dataclasses.replace(
        record,
        data=dataclasses.replace(record.data, **redact_values({"source": record.data.source})),
        init=record.init and get_placeholder(record.init),
        options=redact_values(record.options),
        given=redact_values(record.given),
    )
    return redacted_metadata, [
        result | {"protocol": redact_values(result["protocol"])} for result in results
    ]


def _list_newest_images(parent: Path) -> list[Path]:
    directories = sorted(
        parent.glob("*/"), key=lambda directory: get_natural_sort_key(directory.name)
    )
    return [
        path
        for directory in directories[-1:]
        for path in sorted(directory.iterdir())
        if path.suffix in (".png", ".gif")
    ]
