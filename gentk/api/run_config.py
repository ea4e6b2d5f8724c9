"""Resolving flags, a config file and a preset to a run's configuration. Imports no torch."""

import dataclasses
import functools
import os
import tomllib
import typing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gentk.api.migration import migrate_plugin_state
from gentk.api.model_files import drop_remote_source, format_reference, locate_model
from gentk.data import Source, open_source
from gentk.data.inspection import read_first_images, read_image_shapes
from gentk.data.names import parse_split_name
from gentk.data.reading import Reading
from gentk.data.text import read_text
from gentk.data.value_ranges import format_value_ranges
from gentk.errors import GentkError
from gentk.plugin.options import (
    OptionValues,
    format_option,
    get_option_specs,
    resolve_options,
    validate_options,
)
from gentk.plugin.settings import HardwareSettings, TrainSettings, get_base_settings
from gentk.plugin.spec import DataSummary, ModelSpec, Preset, TrainOptions
from gentk.registry.discovery import ModelPlugin, get_registry
from gentk.runs.directory import RunDirectory, find_newest_run
from gentk.runs.extension import raise_budget
from gentk.runs.metadata import RunMetadata, read_metadata


@dataclass(frozen=True)
class TrainRequest:
    """The arguments of `train`, validated individually."""

    plugin: ModelPlugin
    training: TrainSettings
    hardware: HardwareSettings
    reading: OptionValues
    options: OptionValues
    #: The values of `--base`.
    bases: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunConfig:
    preset: Preset
    minutes: float | None
    options: TrainOptions
    source: Source
    split: str | None
    reading: Reading
    columns: tuple[str, ...]


def parse_request(model: str, overrides: OptionValues) -> TrainRequest:
    plugin = get_registry().get_model(model)
    plugin.require_command("train")
    base_settings = get_base_settings(plugin.spec)
    groups = (TrainSettings, HardwareSettings, Reading, plugin.spec.options, base_settings)
    overrides = {
        k: convert_to_source(v) if k == "data" else v for k, v in overrides.items() if v is not None
    }
    _require_single_budget(overrides)
    if overrides.get("config"):
        path = Path(overrides["config"])
        try:
            stored = _read_config(path)
            _require_single_budget(stored)
            validate_options(stored, *groups)
        except (GentkError, tomllib.TOMLDecodeError) as error:
            raise GentkError(f"--config {path}: {error}") from error
        if overrides.keys() & {"steps", "minutes"}:
            stored = {key: v for key, v in stored.items() if key not in ("steps", "minutes")}
        overrides = {**stored, **overrides}
    training, hardware, reading, options, bases = validate_options(overrides, *groups)
    if training.get("micro_batch") and not plugin.spec.micro_batches:
        raise GentkError(
            f"--micro-batch would change {model}'s mathematics. Lower --batch-size instead."
        )
    return TrainRequest(
        plugin,
        TrainSettings(**training),
        HardwareSettings(**hardware),
        reading,
        options,
        bases.get("base", ()),
    )


def convert_to_source(data: Any) -> Any:
    """Store a `datasets` object in the cache and return its path. Other values pass through."""
    if data is None or isinstance(data, str | os.PathLike | int | float):
        return data
    from gentk.data.readers.hub import cache_dataset

    return cache_dataset(data)


def get_plugin_for_run(record: RunMetadata, file: Path) -> ModelPlugin:
    if record.model not in get_registry().models | get_registry().broken:
        raise GentkError(
            f"{file} needs the model '{record.model}'. Install the package {record.package}."
        )
    return get_registry().get_model(record.model)


def resolve_run_config(request: TrainRequest, *, uses_cuda: bool = False) -> RunConfig:
    """Return the configuration of a new or resumed run, without writing anything."""
    if request.training.resume:
        run = find_run_to_resume(request)
        migrate_plugin_state(request.plugin, run.checkpoint, record := run.read_metadata())
        raise_budget(record, request.options.get("steps"), request.training.minutes)
        return resolve_stored_config(request, record)
    return resolve_new_config(request, uses_cuda=uses_cuda)


def find_run_to_resume(request: TrainRequest) -> RunDirectory:
    model, out = request.plugin.spec.name, request.training.out
    run = RunDirectory(out) if out else find_newest_run(model, unfinished=True)
    if not run.checkpoint.exists():
        raise GentkError(f"{run.path} has no checkpoint to resume. Leave out --resume.")
    if (run_model := run.read_metadata().model) != model:
        raise GentkError(f"{run.path} is a run of {run_model}, not of {model}.")
    return run


def resolve_new_config(request: TrainRequest, *, uses_cuda: bool = False) -> RunConfig:
    spec, training = request.plugin.spec, request.training
    preset = training.preset or ("demo" if training.data is None else "fast")
    inherited: OptionValues = {}
    parent = None
    if training.init:
        parent_run, parent_file = locate_model(training.init)
        drop_remote_source(parent := read_metadata(parent_file), parent_run)
        if parent.model != spec.name:
            raise GentkError(f"--init {training.init} is {parent.model}, not {spec.name}.")
        migrate_plugin_state(request.plugin, training.init, parent)
        preset = training.preset or typing.cast(Preset, parent.preset)
        if preset == parent.preset:
            inherited = {k: v for k, v in parent.options.items() if k not in ("steps", "seed")}
    if parent and training.data is None:
        source, reading = _open_inherited_source(request, parent)
        requested_split = training.split or parent.data.split
    else:
        reading, requested_split = resolve_options(Reading, request.reading), training.split
        data = spec.demo_data if training.data is None else training.data
        source = open_source(data, reading, required_split=requested_split or "train")
    reading = dataclasses.replace(
        reading, hub_pin=source.hub_pin, stored_value_range=format_value_ranges(source.value_ranges)
    )
    split = parse_split_name(requested_split or "train") or requested_split or ""
    summary = DataSummary(
        rows=source.splits.get(split, sum(source.splits.values())),
        columns=_get_default_columns(spec, source),
        offered=source.columns,
        built_in=training.data is None and (not parent or source.name == spec.demo_data),
        chosen={**inherited, **request.options},
        read_images=functools.partial(read_first_images, source, split),
        read_image_shapes=functools.partial(read_image_shapes, source, split),
        uses_cuda=uses_cuda and not parent,
    )
    method = summary.chosen.get("method", get_option_specs(spec.options)["method"].default)
    defaults = {**spec.defaults(preset, method, summary), **inherited}
    options = resolve_options(spec.options, request.options, defaults)
    columns = resolve_columns(spec, options, source)
    return RunConfig(preset, training.minutes, options, source, requested_split, reading, columns)


def _open_inherited_source(request: TrainRequest, parent: RunMetadata) -> tuple[Source, Reading]:
    """Open the data of the `--init` model, with its reading options under the requested ones."""
    init = request.training.init
    if not parent.data.source:
        raise GentkError(f"--init {init} does not record a local path of its data. Give --data.")
    reading = resolve_options(Reading, request.reading, parent.data.reading)
    try:
        split = request.training.split or parent.data.split or "train"
        return open_source(parent.data.source, reading, required_split=split), reading
    except GentkError as error:
        raise GentkError(
            f"The data of --init {init} cannot be opened; name some with --data. {error}"
        ) from error


def resolve_stored_options(
    request: TrainRequest, record: RunMetadata
) -> tuple[TrainOptions, Reading]:
    """Return the options of a run being resumed. `request` may repeat them, but not change them."""
    spec, training = request.plugin.spec, request.training
    options = resolve_options(spec.options, {}, record.options)
    reading = resolve_options(Reading, {}, record.data.reading)
    stored = dataclasses.asdict(options) | dataclasses.asdict(reading)
    stored |= {"preset": record.preset, "minutes": record.minutes}
    stored |= {"split": record.data.split or "train", "init": record.init}
    requested = {"preset": training.preset, "minutes": training.minutes, "split": training.split}
    requested["init"] = format_reference(training.init) if training.init else None
    requested_reading = dataclasses.asdict(resolve_options(Reading, request.reading))
    requested |= {name: requested_reading[name] for name in request.reading}
    if requested.get("hub_revision") == (reading.hub_pin or "").partition(":")[0]:
        del requested["hub_revision"]  # it names the commit that the run resolved
    for name, value in {**requested, **request.options}.items():
        if value is not None and value != stored[name]:
            original = f"no --{name}" if stored[name] is None else format_option(name, stored[name])
            raise GentkError(
                f"The run began with {original}, so it cannot resume with"
                f" {format_option(name, value)}. Leave that out, or start a new run."
            )
    return options, reading


def resolve_stored_config(request: TrainRequest, record: RunMetadata) -> RunConfig:
    """Return the configuration of a run being resumed."""
    options, reading = resolve_stored_options(request, record)
    data, split = request.training.data or record.data.source, record.data.split or "train"
    source = open_source(data, reading, required_split=split)
    preset = typing.cast(Preset, record.preset)
    columns = tuple(record.data.columns)
    return RunConfig(preset, record.minutes, options, source, record.data.split, reading, columns)


def resolve_columns(spec: ModelSpec, options: TrainOptions, source: Source) -> tuple[str, ...]:
    if spec.columns:
        return spec.columns(options, source.columns)
    if columns := _get_default_columns(spec, source):
        return columns
    alternatives = ", or ".join(" and ".join(required) for required in spec.needs)
    raise GentkError(
        f"{spec.name} needs the columns {alternatives}, and {source.name} has"
        f" {', '.join(source.columns)}. Name a column with --column NAME=YOURS."
    )


def _get_default_columns(spec: ModelSpec, source: Source) -> tuple[str, ...]:
    for required in spec.needs:
        if set(required) <= set(source.columns):
            return (*required, *(column for column in spec.uses if column in source.columns))
    return ()


def _read_config(path: Path) -> dict[str, Any]:
    stored = {}
    for key, value in tomllib.loads(read_text(path)).items():
        if (name := key.lower().replace("-", "_")) in stored:
            raise GentkError(f"'{name}' is set twice.")
        stored[name] = value
    return stored


def _require_single_budget(overrides: OptionValues) -> None:
    if overrides.get("steps") is not None and overrides.get("minutes") is not None:
        raise GentkError("Give --steps or --minutes, not both.")
