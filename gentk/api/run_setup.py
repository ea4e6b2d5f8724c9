"""The first part of `train`: the configuration, rows and metadata of a new or resumed run."""

import contextlib
import dataclasses
import functools
import platform
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from gentk.api.finetuning import ParentModel
from gentk.api.migration import migrate_plugin_state
from gentk.api.model_files import format_reference
from gentk.api.run_config import (
    RunConfig,
    TrainRequest,
    find_run_to_resume,
    resolve_new_config,
    resolve_stored_config,
)
from gentk.data import Rows
from gentk.data.grayscale import has_grayscale_targets
from gentk.data.notices import emit_source_notices, emit_training_notices
from gentk.data.records import IMAGE_COLUMNS
from gentk.errors import GentkError
from gentk.events import Listener, Notice
from gentk.progress import report_progress
from gentk.runs import serialization
from gentk.runs.directory import RunDirectory, require_empty_directory
from gentk.runs.metadata import RunMetadata, TrainingData
from gentk.runtime.device import Runtime
from gentk.training.distributed import DistributedContext
from gentk.training.setup_budget import SetupBudget


@dataclass(frozen=True)
class TrainingContext:
    """What all parts of one `train` call use."""

    request: TrainRequest
    runtime: Runtime
    distributed: DistributedContext
    #: Receives events on rank 0 only.
    listener: Listener
    #: The value of `clock.get_time()` from which `--minutes` counts.
    start_time: float
    #: Holds the run's lock and other contexts until the call returns.
    exit_stack: contextlib.ExitStack


@dataclass(frozen=True)
class StoredRun:
    """The run that `--resume` continues, with the migrated content of its checkpoint."""

    directory: RunDirectory
    tensors: serialization.Tensors
    metadata: RunMetadata


@dataclass(frozen=True)
class RunSetup:
    config: RunConfig
    metadata: RunMetadata
    data: Rows
    held_out: Rows
    budget: SetupBudget
    #: The `--init` model of a new run.
    parent: ParentModel | None = None


def open_stored_run(context: TrainingContext) -> StoredRun:
    """Lock and read the run to resume. Only rank 0 reads, so other nodes need no shared disk."""
    distributed = context.distributed
    tensors: serialization.Tensors = {}
    path = metadata_json = ""
    row_index = {}
    with distributed.broadcast_errors():
        if distributed.is_main_process:
            run = find_run_to_resume(context.request)
            context.exit_stack.enter_context(run.acquire_lock())
            tensors, metadata = serialization.load_file(run.checkpoint)
            migrate_plugin_state(context.request.plugin, run.checkpoint, metadata, tensors)
            path, metadata_json, row_index = str(run.path), metadata.to_json(), metadata.row_index
    run = RunDirectory(Path(distributed.broadcast_text(path)))
    tensors = distributed.broadcast_tensors(tensors)
    metadata = RunMetadata.from_json(distributed.broadcast_text(metadata_json))
    return StoredRun(run, tensors, dataclasses.replace(metadata, row_index=row_index))


def resolve_resumed_setup(context: TrainingContext, stored_run: StoredRun) -> RunSetup:
    metadata = stored_run.metadata
    config = resolve_stored_config(context.request, metadata)
    data, held_out = _load_rows(config, context.listener, SetupBudget())
    if data.fingerprint != metadata.data.fingerprint:
        raise GentkError(
            f"The rows of {config.source.name} are not those that {stored_run.directory.path}"
            " began with. Give the original with --data, or start a new run."
        )
    metadata.data.source = config.source.name
    budget = SetupBudget(metadata.minutes, context.start_time - metadata.position.seconds)
    return RunSetup(config, metadata, data, held_out, budget)


def resolve_new_setup(context: TrainingContext) -> RunSetup:
    request = context.request
    with context.distributed.broadcast_errors():
        if context.distributed.is_main_process:
            require_empty_output(request)
    config = resolve_new_config(request, uses_cuda=context.runtime.is_cuda)
    budget = SetupBudget(config.minutes, context.start_time)
    data, held_out = _load_rows(config, context.listener, budget)
    metadata = _build_metadata(request, config, data, held_out)
    if not request.training.init:
        return RunSetup(config, metadata, data, held_out, budget)

    parent = ParentModel(
        request.plugin,
        request.training.init,
        config.options.size,
        lambda text: context.listener(Notice(text)),
    )
    metadata.assets = parent.merge_assets(metadata.assets)
    metadata.weight_commits = dict(parent.metadata.weight_commits)
    metadata.bases = dict(parent.metadata.bases)
    if request.training.data is None:  # so that `RunMetadata.command` repeats the run
        overrides = parent.metadata.given.items()
        inherited = {name: value for name, value in overrides if name in metadata.data.reading}
        metadata.given = inherited | metadata.given
    return RunSetup(config, metadata, data, held_out, budget, parent)


def require_empty_output(request: TrainRequest) -> None:
    if request.training.out:
        require_empty_directory(request.training.out, ", or continue its run with --resume")


def require_batch_size(request: TrainRequest, config: RunConfig, process_count: int) -> None:
    batch_size = config.options.batch_size
    min_batch_size = request.plugin.spec.least_batch * process_count
    if batch_size < min_batch_size:
        suffix = f" for {process_count} processes" if process_count > 1 else ""
        raise GentkError(
            f"--batch-size must be at least {min_batch_size}{suffix}, not {batch_size}."
        )


def _load_rows(config: RunConfig, listener: Listener, budget: SetupBudget) -> tuple[Rows, Rows]:
    """Return the training and held-out rows."""
    image_count = sum(config.source.splits.values()) * len({*config.columns} & {*IMAGE_COLUMNS})
    with report_progress(listener, functools.partial(budget.check_estimate, max_count=image_count)):
        data, held_out = config.source.partition(
            columns=config.columns,
            size=config.options.size,
            fit=config.options.fit,
            split=config.split,
            reader_version=config.reading.reader_version,
        )
    emit_source_notices(config.source, [data, held_out], listener)
    emit_training_notices(config.source, data, held_out, listener)
    return data, held_out


def _build_metadata(
    request: TrainRequest, config: RunConfig, data: Rows, held_out: Rows
) -> RunMetadata:
    plugin, init = request.plugin, request.training.init
    packages = dict.fromkeys(("gentk-cli", plugin.package, "torch"))
    return RunMetadata(
        model=plugin.spec.name,
        package=plugin.package,
        plugin_format=plugin.spec.format_version,
        preset=config.preset,
        minutes=config.minutes,
        options=dataclasses.asdict(config.options),
        given={**request.options, **request.reading},
        init=format_reference(init) if init else None,
        assets=plugin.hook.gentk_assets(options=config.options, data=data) or {},
        data=TrainingData(
            source=config.source.name,
            split=config.split,
            reading=dataclasses.asdict(config.reading),
            columns=list(config.columns),
            rows=len(data),
            fingerprint=data.fingerprint,
            held_out_split=held_out.split,
            held_out_rows=len(held_out),
            held_out_fingerprint=held_out.fingerprint,
        ),
        versions={"python": platform.python_version()} | {name: version(name) for name in packages},
        grayscale=plugin.spec.generates_images and has_grayscale_targets(data),
        created=datetime.now(UTC).isoformat(),
    )
