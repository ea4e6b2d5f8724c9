"""Starting and resuming runs: resolve the configuration, open or create the run, and train."""

import contextlib
import copy
import dataclasses
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gentk import clock
from gentk.api.bases import build_network, resolve_bases
from gentk.api.examples import save_examples
from gentk.api.loading import load
from gentk.api.model import Model
from gentk.api.provenance import build_row_index
from gentk.api.reporting import write_report
from gentk.api.run_config import (
    RunConfig,
    TrainRequest,
    parse_request,
    resolve_run_config,
    resolve_stored_options,
)
from gentk.api.run_setup import (
    RunSetup,
    StoredRun,
    TrainingContext,
    open_stored_run,
    require_batch_size,
    require_empty_output,
    resolve_new_setup,
    resolve_resumed_setup,
)
from gentk.api.summary import summarize_preprocessing
from gentk.api.tracking import open_trackers, require_trackers
from gentk.downloads import pin_commits
from gentk.errors import GentkError
from gentk.events import Ended, Event, Listener, Notice, Started, ignore_event
from gentk.nn.convolution import enable_winograd
from gentk.progress import report_progress
from gentk.registry.discovery import get_registry
from gentk.runs import serialization
from gentk.runs.directory import (
    RUNS_DIRECTORY,
    RunDirectory,
    create_numbered_directory,
    register_run,
    require_empty_directory,
    write_json,
)
from gentk.runs.extension import raise_budget
from gentk.runs.metadata import RunMetadata
from gentk.runtime.device import Runtime, explain_out_of_memory
from gentk.seeds import derive_seed
from gentk.training.budget import Budget, ProgressSchedule
from gentk.training.distributed import join_process_group
from gentk.training.job import TrainJob
from gentk.training.loop import TrainingLoop
from gentk.training.plan import Plan
from gentk.training.setup_budget import SetupBudget
from gentk.training.state import TrainingState


@dataclass(frozen=True)
class Run:
    """A run directory. It is accepted wherever a path is."""

    path: Path
    finished: bool

    def __fspath__(self) -> str:
        return str(self.path)

    def load(self, *, device: str = "auto", precision: str = "auto") -> Model:
        return load(self.path, device=device, precision=precision)


@dataclass(frozen=True)
class _Trainer:
    """The plugin's networks and plan, with their initial or restored state."""

    job: TrainJob[Any, Any]
    plan: Plan
    state: TrainingState


def train(model: str, *, listener: Listener = ignore_event, **settings: Any) -> Run:
    """Train `model`. The settings are the flags of `gentk train`, with underscores.

    `data` may be a `datasets` object. Ctrl-C saves the run, and then raises KeyboardInterrupt.
    """
    start_time = clock.get_time()
    run = execute_request(parse_request(model, settings), listener, start_time)
    if not run.finished:
        raise KeyboardInterrupt(f"Saved {run.path}. Continue it with out=... and resume=True.")
    return run


def execute_request(request: TrainRequest, listener: Listener, start_time: float) -> Run:
    """Train as requested. `--minutes` counts from `start_time`, a value of `clock.get_time()`."""

    def handle_event(event: Event) -> None:
        nonlocal request
        if isinstance(event, Started):  # a CPU fallback then resumes this run
            training = dataclasses.replace(request.training, out=event.run, resume=True)
            request = dataclasses.replace(request, training=training)
        listener(event)
        track_event(event)
        get_registry().emit_event(event)

    def train_with_runtime(runtime: Runtime) -> Run:
        attempt_start_time = start_time if runtime is requested_runtime else clock.get_time()
        return run_training(runtime, request, handle_event, attempt_start_time)

    requested_runtime = Runtime.from_settings(request.hardware, training=True)
    with open_trackers(request.training.tracker) as track_event:
        return requested_runtime.run_with_cpu_fallback(train_with_runtime, listener)


def validate_request(request: TrainRequest, process_count: int, listener: Listener) -> RunConfig:
    """Raise the error that starting `request` would raise, without writing a run."""
    training = request.training
    require_trackers(training.tracker)
    runtime = Runtime.from_settings(request.hardware, training=True)
    if not training.resume:
        require_empty_output(request)
        SetupBudget(training.minutes).check_duration(0)
    config = resolve_run_config(request, uses_cuda=runtime.is_cuda)
    require_batch_size(request, config, process_count)
    # The demo data is known to be valid, and rendering it at a paper's size takes minutes.
    if training.data or training.split or training.init or training.resume or training.compile:
        run_training(runtime, request, listener, clock.get_time(), dry_run=True)
    return config


def run_training(
    runtime: Runtime,
    request: TrainRequest,
    listener: Listener,
    start_time: float,
    progress_schedule: ProgressSchedule | None = None,
    *,
    dry_run: bool = False,
) -> Run:
    """`progress_schedule` replaces the run's budget. `dry_run` returns before the first write."""
    batch_flag = "--micro-batch" if request.plugin.spec.micro_batches else "--batch-size"
    with explain_out_of_memory(f"{batch_flag} or --size"), contextlib.ExitStack() as exit_stack:
        exit_stack.enter_context(runtime.apply_settings(training=True))
        distributed = exit_stack.enter_context(join_process_group(runtime.device))
        listener = listener if distributed.is_main_process else ignore_event
        exit_stack.enter_context(report_progress(listener))
        context = TrainingContext(request, runtime, distributed, listener, start_time, exit_stack)

        stored_run = open_stored_run(context) if request.training.resume else None
        finished_metadata = None
        if stored_run and stored_run.metadata.position.finished:
            finished_metadata = copy.deepcopy(stored_run.metadata)
            steps, minutes = request.options.get("steps"), request.training.minutes
            if not raise_budget(stored_run.metadata, steps, minutes):
                return _report_finished_run(context, stored_run, dry_run=dry_run)
        setup = (
            resolve_resumed_setup(context, stored_run) if stored_run else resolve_new_setup(context)
        )
        trainer = _build_trainer(context, setup, stored_run, dry_run=dry_run)
        budget = Budget(trainer.plan.stages, setup.config.options.steps, setup.metadata.minutes)
        if finished_metadata:
            budget.reopen_main_stage(setup.metadata.position)
        if dry_run:
            return Run(request.training.out or RUNS_DIRECTORY, finished=False)
        run = _prepare_run_directory(context, setup, trainer.state, stored_run)
        if finished_metadata and distributed.is_main_process:
            _save_extension_start(run, trainer.state, finished_metadata, setup.metadata)
        return _run_loop(context, setup, trainer, run, progress_schedule or budget)


def _save_extension_start(
    run: RunDirectory, state: TrainingState, finished_metadata: RunMetadata, metadata: RunMetadata
) -> None:
    """Keep the finished model as a snapshot, and only then mark the checkpoint as unfinished."""
    snapshot_metadata = dataclasses.replace(
        finished_metadata, log={}, data=metadata.data, row_index=metadata.row_index
    )
    run.snapshots.mkdir(exist_ok=True)
    snapshot = run.get_snapshot_path(metadata.position.total_steps)
    serialization.save_file(snapshot, state.model.state_dict(), snapshot_metadata)
    serialization.save_file(run.checkpoint, state.get_tensors(), metadata)


def _report_finished_run(context: TrainingContext, stored_run: StoredRun, *, dry_run: bool) -> Run:
    """Resuming a finished run only restores its model file, if that is missing or damaged."""
    run = stored_run.directory
    resolve_stored_options(context.request, stored_run.metadata)
    if context.distributed.is_main_process and not dry_run:
        try:
            serialization.load_file(run.model)
        except (GentkError, FileNotFoundError):
            weights = serialization.select_prefixed("model.", stored_run.tensors)
            serialization.save_file(
                run.model, weights, dataclasses.replace(stored_run.metadata, log={})
            )
            context.listener(Notice(f"Restored {run.model} from the checkpoint."))
    context.listener(Notice(f"{run.path} is already finished."))
    return Run(run.path, finished=True)


def _build_trainer(
    context: TrainingContext, setup: RunSetup, stored_run: StoredRun | None, *, dry_run: bool
) -> _Trainer:
    """Call `gentk_build` and `gentk_train`, and load the weights of `--resume` or `--init`."""
    request, runtime, distributed = context.request, context.runtime, context.distributed
    options, metadata, parent = setup.config.options, setup.metadata, setup.parent
    require_batch_size(request, setup.config, distributed.size)
    context.exit_stack.enter_context(pin_commits(metadata.weight_commits))
    bases = resolve_bases(request.plugin.spec, request.bases, metadata, compute_digests=True)
    runtime.set_seed(derive_seed(options.seed, "weights"))
    network = build_network(request.plugin, options, metadata, bases)
    network = enable_winograd(runtime.place_module(network))
    if parent:
        parent.initialize_model(network, metadata.assets)
    job = TrainJob(
        network,
        options,
        metadata.assets,
        setup.data,
        setup.held_out,
        bool(metadata.init),
        runtime,
        context.listener,
        setup.budget,
        distributed,
        metadata,
        dry_run,
    )
    with report_progress(context.listener, None if stored_run else setup.budget.check_estimate):
        plan = request.plugin.hook.gentk_train(job=job)
    if request.training.compile:
        _compile_networks(plan, metadata.model)
    state = TrainingState(network, plan)
    if stored_run:
        state.load_tensors(stored_run.tensors)
        stored_run.tensors.clear()
    else:
        setup.budget.check_duration(
            distributed.reduce_max(clock.get_time() - context.start_time)[0]
        )
        if parent:
            parent.initialize_training_networks(state.networks["others"])
    return _Trainer(job, plan, state)


def _compile_networks(plan: Plan, model: str) -> None:
    if not plan.compilable:
        raise GentkError(f"{model} has no network that --compile suits here. Leave it out.")
    for network in plan.compilable:
        # On CUDA, this fusion fails an assertion of Inductor's in egan's backward pass.
        network.compile(options={"triton.mix_order_reduction": False})


def _prepare_run_directory(
    context: TrainingContext, setup: RunSetup, state: TrainingState, stored_run: StoredRun | None
) -> RunDirectory:
    """Complete the metadata, create the directory of a new run, and write its static files."""
    request, distributed, metadata = context.request, context.distributed, setup.metadata
    if request.training.keep is not None:
        metadata.keep = request.training.keep
    if distributed.is_main_process and not metadata.row_index:  # a new run, or one of format 1
        parent_metadata = setup.parent.metadata if setup.parent else None
        index, metadata.data.init_rows_known = build_row_index(
            metadata, setup.data, setup.held_out, setup.config.source.name, parent_metadata
        )
        metadata.row_index = index.arrays
    run = stored_run.directory if stored_run else _create_run(context, state, metadata)
    if distributed.is_main_process:
        register_run(run.path)
        if not run.config.exists():  # config.json is written last, and marks complete examples
            shutil.rmtree(run.examples, ignore_errors=True)
            full_size = request.plugin.spec.full_size_examples
            save_examples(setup.held_out, run.examples, full_size=full_size)
        write_json(run.config, metadata.to_config())
    return run


def _create_run(
    context: TrainingContext, state: TrainingState, metadata: RunMetadata
) -> RunDirectory:
    """Create the run directory, with a checkpoint as its first file so that it always resumes."""
    distributed, requested_path = context.distributed, context.request.training.out
    state.load_tensors(distributed.broadcast_tensors(state.get_tensors()))
    path = requested_path or RUNS_DIRECTORY
    if distributed.is_main_process:
        path = requested_path or create_numbered_directory(RUNS_DIRECTORY, metadata.model)
        path.mkdir(parents=True, exist_ok=True)
        context.exit_stack.enter_context(RunDirectory(path).acquire_lock())
        require_empty_directory(path)  # again, under the lock
        serialization.save_file(RunDirectory(path).checkpoint, state.get_tensors(), metadata)
    return RunDirectory(Path(distributed.broadcast_text(str(path))))


def _run_loop(
    context: TrainingContext,
    setup: RunSetup,
    trainer: _Trainer,
    run: RunDirectory,
    progress_schedule: ProgressSchedule,
) -> Run:
    settings, distributed, listener = (
        context.request.training,
        context.distributed,
        context.listener,
    )
    options, metadata = setup.config.options, setup.metadata
    process_suffix = f", {distributed.size} processes" if distributed.size > 1 else ""
    listener(
        Started(
            run=run.path,
            model=metadata.model,
            method=options.method,
            data=setup.config.source.name,
            rows=len(setup.data),
            hardware=f"{context.runtime}{process_suffix}",
            resumed=settings.resume,
        )
    )
    for line in summarize_preprocessing(context.request.plugin.spec, options, setup.data):
        listener(Notice(line))
    TrainingLoop(
        job=trainer.job,
        plan=trainer.plan,
        state=trainer.state,
        metadata=metadata,
        run=run if distributed.is_main_process else None,
        runtime=context.runtime,
        distributed=distributed,
        listener=listener,
        progress_schedule=progress_schedule,
        checkpoint_every=settings.checkpoint_every,
        micro_batch_size=settings.micro_batch,
        cuda_graphs=settings.cuda_graphs and not settings.compile,
        start_time=context.start_time,
    ).run_plan()
    if distributed.is_main_process:
        try:
            write_report(run.path)
        except GentkError as error:  # the run itself is saved
            listener(Notice(str(error)))
    listener(Ended(run.path, metadata.position.finished, metadata.position.seconds))
    return Run(run.path, metadata.position.finished)
