"""Training, scoring and reporting a grid of configurations, with several seeds each."""

import dataclasses
import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gentk import clock
from gentk.api.evaluation import parse_eval_settings
from gentk.api.loading import load
from gentk.api.reporting import MAX_REPORT_RUNS, format_table, write_report
from gentk.api.run_config import RunConfig, TrainRequest, parse_request, resolve_new_config
from gentk.api.training import execute_request, validate_request
from gentk.errors import GentkError
from gentk.events import Listener, Notice, ignore_event
from gentk.plugin.options import InapplicableOptionError, OptionValues, format_flag
from gentk.report.tables import TableFormat
from gentk.runs.directory import RunDirectory, require_empty_directory, write_atomically, write_json

_STATE_FILE = "sweep.json"
_TABLE_FILES: dict[TableFormat, str] = {
    "csv": "results.csv",
    "markdown": "results.md",
    "latex": "results.tex",
}


@dataclass(frozen=True)
class Sweep:
    #: The runs that were trained and scored.
    runs: list[Path]
    #: Run name -> the error that stopped it. The other runs continue.
    failures: dict[str, str]
    report: Path
    #: The metrics as a Markdown table.
    table: str


def sweep(
    model: str,
    *,
    out: str | os.PathLike[str],
    grid: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 1,
    eval_settings: OptionValues | None = None,
    listener: Listener = ignore_event,
    **settings: Any,
) -> Sweep:
    """Train and score every combination of the values in `grid`, and write a report into `out`.

    `settings` are those of `train`, and `eval_settings` those of `Model.evaluate`. The seeds count
    up from `seed`. A repeated call resumes, and may add values, seeds or budget.
    """
    directory, grid, eval_settings = Path(out), dict(grid or {}), dict(eval_settings or {})
    _validate_grid(grid, seeds, settings)
    base_request = parse_request(model, settings)
    parse_eval_settings(base_request.plugin.spec, eval_settings)
    identity = _get_fixed_settings(base_request, grid)
    scored_runs = _read_scored_runs(directory, identity)
    settings |= {"data": base_request.training.data}  # a `datasets` object is converted once
    variants = _resolve_variants(model, grid, settings)
    for name, (request, config) in variants.items():
        # This also fills the caches, so that the first run's --minutes do not pay for all runs.
        if not RunDirectory(directory / _get_run_name(name, config.options.seed)).exists():
            validate_request(request, 1, ignore_event)

    def write_state() -> None:
        write_json(directory / _STATE_FILE, {"settings": identity, "scored": scored_runs})

    directory.mkdir(parents=True, exist_ok=True)
    write_state()
    paths, failures = [], {}
    for index, (path, request) in enumerate(_list_runs(directory, variants, seeds), 1):
        listener(Notice(f"Run {index} of {seeds * len(variants)}: {path.name}"))
        paths.append(path)
        try:
            run = execute_request(request, listener, clock.get_time())
            if not run.finished:
                raise KeyboardInterrupt(f"Saved {path}. Repeat the sweep to continue it.")
            score_key = _normalize_json(
                [RunDirectory(path).read_metadata().position, eval_settings]
            )
            if scored_runs.get(path.name) != score_key or not RunDirectory(path).scores.exists():
                loaded_model = load(path, device=request.hardware.device, base=request.bases)
                evaluation = loaded_model.evaluate(listener=listener, **eval_settings)
                if not evaluation.scores:
                    reasons = dict.fromkeys(metric.reason for metric in evaluation.unscored)
                    raise GentkError(f"No metric could be scored: {'; '.join(reasons)}.")
                scored_runs[path.name] = score_key
                write_state()
        except GentkError as error:
            failures[path.name] = str(error)
            listener(Notice(f"{path.name} failed: {error}"))
    return _write_results(directory, paths, failures)


def _validate_grid(grid: Mapping[str, Sequence[Any]], seeds: int, settings: OptionValues) -> None:
    if not isinstance(seeds, int) or seeds < 1:
        raise GentkError(f"--seeds must be an integer of at least 1, not {seeds!r}.")
    if settings.get("resume"):
        raise GentkError("A sweep resumes whenever it is repeated. Leave out --resume.")
    run_count = seeds
    for name, values in grid.items():
        if name in ("seed", "out", "resume"):
            raise GentkError(f"--grid cannot vary {name}: --seeds and --out determine it.")
        if settings.get(name) is not None:
            raise GentkError(f"{format_flag(name)} is also in --grid. Give only one of them.")
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise GentkError(f"--grid {name} needs a list of values, not {values!r}.")
        run_count *= len(values)
    if run_count > MAX_REPORT_RUNS:
        raise GentkError(f"The sweep has {run_count:,} runs, and the limit is {MAX_REPORT_RUNS}.")


def _get_fixed_settings(request: TrainRequest, grid: Mapping[str, object]) -> dict[str, Any]:
    """Return the settings that must stay equal for earlier runs to belong to the sweep."""
    names = ("data", "split", "preset", "init")
    fields = {name: getattr(request.training, name) for name in names}
    fields |= {"base": request.bases or None}
    fields |= {"model": request.plugin.spec.name, "grid": sorted(grid)}
    options = {name: value for name, value in request.options.items() if name != "steps"}
    identity: dict[str, Any] = _normalize_json(fields | options | dict(request.reading))
    return identity


def _normalize_json(value: object) -> Any:
    return json.loads(json.dumps(value, default=str))


def _read_scored_runs(directory: Path, identity: Mapping[str, Any]) -> dict[str, Any]:
    """Return, by run name, the position and settings of its last evaluation."""
    path = directory / _STATE_FILE
    if not path.exists():
        require_empty_directory(directory)
        return {}
    try:
        state = json.loads(path.read_bytes())
        stored, scored_runs = dict(state["settings"]), dict(state["scored"])
    except (ValueError, KeyError, TypeError) as error:
        raise GentkError(f"{path} is damaged. Restore it, or choose another --out.") from error
    for name in sorted(stored.keys() | identity.keys()):
        if stored.get(name) != identity.get(name):
            raise GentkError(
                f"The sweep in {directory} began with {name} = {stored.get(name)!r}, not"
                f" {identity.get(name)!r}. Repeat its settings, or choose another --out."
            )
    return scored_runs


def _resolve_variants(
    model: str, grid: Mapping[str, Sequence[Any]], settings: OptionValues
) -> dict[str, tuple[TrainRequest, RunConfig]]:
    """Return the distinct configurations by name. Each omits the options that it has no use for."""
    variants: dict[str, tuple[TrainRequest, RunConfig]] = {}
    errors: dict[str, GentkError] = {}
    used_names: set[str] = set()
    for values in itertools.product(*grid.values()):
        point = dict(zip(grid, values, strict=True))
        request, config = parse_request(model, {**settings, **point}), None
        while config is None:
            try:
                config = resolve_new_config(request)
            except InapplicableOptionError as error:
                if error.name not in request.options:
                    raise
                errors[error.name] = error
                point.pop(error.name, None)
                options = {k: v for k, v in request.options.items() if k != error.name}
                request = dataclasses.replace(request, options=options)
        used_names.update(request.options)
        name = "_".join(f"{key}-{_format_name_part(key, point[key])}" for key in sorted(point))
        variants.setdefault(name, (request, config))
    for name in sorted(errors.keys() - used_names):
        raise errors[name]
    return variants


def _format_name_part(name: str, value: object) -> str:
    """Reports show run names, so a path is replaced by a digest."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    is_word = re.fullmatch(r"[a-z0-9-]{1,40}", text) and name not in ("data", "init", "config")
    if isinstance(value, int | float) or is_word:
        return text
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:8]


def _get_run_name(variant_name: str, seed: int) -> str:
    return f"{variant_name}_seed-{seed}".lstrip("_")


def _list_runs(
    directory: Path, variants: Mapping[str, tuple[TrainRequest, RunConfig]], seed_count: int
) -> Iterator[tuple[Path, TrainRequest]]:
    """All variants of one seed come first, so that an interrupted sweep can compare them."""
    for offset in range(seed_count):
        for name, (request, config) in variants.items():
            seed = config.options.seed + offset
            path = directory / _get_run_name(name, seed)
            resume = RunDirectory(path).checkpoint.exists()
            training = dataclasses.replace(request.training, out=path, resume=resume)
            options = {**request.options, "seed": seed}
            yield path, dataclasses.replace(request, training=training, options=options)


def _write_results(directory: Path, paths: Sequence[Path], failures: dict[str, str]) -> Sweep:
    scored_paths = [path for path in paths if path.name not in failures]
    if not scored_paths:
        raise GentkError(f"Every run failed. The first: {next(iter(failures.values()))}")
    runs = [path for path in paths if RunDirectory(path).is_run]
    report = write_report(*runs, out=directory / "report.html")
    tables = {name: format_table(*runs, format=name) for name in _TABLE_FILES}
    for name, file_name in _TABLE_FILES.items():
        write_atomically(directory / file_name, tables[name].encode(errors="replace"))
    return Sweep(scored_paths, failures, report, tables["markdown"])
