"""The one loop that trains every model."""

import contextlib
import io
import signal
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from gentk import clock
from gentk.errors import GentkError
from gentk.events import Listener, Previewed, StageProgress
from gentk.report import render_image_grid
from gentk.runs import serialization
from gentk.runs.directory import RunDirectory, write_atomically
from gentk.runs.metadata import RunMetadata
from gentk.runtime.batches import load_resident_columns
from gentk.runtime.device import Runtime
from gentk.sampling.grayscale import convert_tiles
from gentk.seeds import derive_seed
from gentk.training.budget import ProgressSchedule
from gentk.training.checkpoint import CheckpointWriter, build_divergence_error
from gentk.training.distributed import DistributedContext
from gentk.training.job import TrainJob
from gentk.training.metrics_logger import STEPS_PER_LINE, MetricsLogger
from gentk.training.plan import Plan, Stage, Task
from gentk.training.state import TrainingState
from gentk.training.stepper import StageStepper

_CHECKPOINT_SECONDS = 60
_PREVIEW_COUNT = 10
#: Consecutive non-finite steps that abort a run: during a stage, and at its end.
_MAX_NONFINITE_STEPS, _MAX_FINAL_NONFINITE_STEPS = 10, 3


@dataclass(kw_only=True)
class TrainingLoop:
    job: TrainJob[Any, Any]
    plan: Plan
    state: TrainingState
    metadata: RunMetadata
    #: None except on rank 0.
    run: RunDirectory | None
    runtime: Runtime
    distributed: DistributedContext
    listener: Listener
    progress_schedule: ProgressSchedule
    checkpoint_every: int | None
    micro_batch_size: int | None
    cuda_graphs: bool
    #: The clock time at which the command started.
    start_time: float

    def __post_init__(self) -> None:
        self._position = self.metadata.position
        self._time_origin = self.start_time - self._position.seconds
        self._checkpoint_seconds = self._position.seconds
        self._stop_requested = False
        log_path = self.run.log if self.run else None
        self._logger = MetricsLogger(log_path, self.metadata.log, self.distributed, self.listener)
        self._checkpoints = CheckpointWriter(self.run, self.state, self.metadata, self._logger)
        self._nonfinite_count = torch.zeros((), device=self.runtime.device)  # consecutive steps
        self._resident_columns = load_resident_columns(
            self.job.data, self.runtime.device, self.runtime.get_data_memory_budget()
        )

    def run_plan(self) -> None:
        """Train from the stored position to the end, or until SIGINT or SIGTERM."""
        try:
            with self._catch_stop_signals():
                self._position.finished = self._run_stages()
                # A state whose last step was non-finite must not replace the last checkpoint.
                if self._position.finished or not self._nonfinite_count:
                    self._capture_checkpoint()
                    self._checkpoints.write_pending()
        except OSError as error:
            path = error.filename or (self.run and self.run.path)
            raise GentkError(f"Cannot write {path}: {error.strerror}.") from error

    def _run_stages(self) -> bool:
        position = self._position
        for stage in self.plan.stages[position.stage :]:
            if self._synchronize_time_and_stop():
                return False
            if position.step == position.initial_step:
                position.stage_start_seconds = position.seconds
            self.listener(StageProgress(stage.name, position.step, position.progress))
            if isinstance(stage, Task):
                self._run_task(stage)
            elif not self._run_stage(stage):
                return False
            position.stage, position.step, position.progress = position.stage + 1, 0, 0.0
            position.initial_step, position.initial_progress = 0, 0.0
        self._write_preview()
        return True

    def _run_stage(self, stage: Stage) -> bool:
        """Take the stage's remaining steps. Return False if a stop was requested first."""
        position, is_main_stage = self._position, stage.share is None
        stepper = StageStepper(
            stage=stage,
            job=self.job,
            state=self.state,
            position=position,
            runtime=self.runtime,
            distributed=self.distributed,
            resident_columns=self._resident_columns,
            micro_batch_size=self.micro_batch_size,
        )
        while position.progress < 1:
            cuda_graphs = self.cuda_graphs and not self.progress_schedule.requires_eager
            scalars = stepper.run_step(cuda_graphs=cuda_graphs)
            self._nonfinite_count = (self._nonfinite_count + 1) * scalars["skipped"]
            should_stop = self._synchronize_time_and_stop()
            position.step += 1
            position.total_steps += 1
            position.main_steps += is_main_stage
            previous_tenth = int(position.progress * _PREVIEW_COUNT)
            position.progress = self.progress_schedule.compute_progress(stage, position)
            self._logger.add_step(stage.name, position, scalars)
            self._check_finite(stage)
            self.listener(StageProgress(stage.name, position.step, position.progress))
            if should_stop:
                return False
            is_new_tenth = previous_tenth < int(position.progress * _PREVIEW_COUNT) < _PREVIEW_COUNT
            is_milestone = is_main_stage and is_new_tenth and position.step >= STEPS_PER_LINE
            if is_milestone:
                self._write_preview()
            if self._is_checkpoint_due(is_milestone) and not self._nonfinite_count:
                self._capture_checkpoint()
        return True

    def _check_finite(self, stage: Stage) -> None:
        """The count is read only every few steps, because reading it synchronizes with a GPU."""
        step, is_last = self._position.step, self._position.progress == 1
        if self._checkpoints.pending and self._nonfinite_count:
            self._checkpoints.pending = None
        self._checkpoints.write_pending()
        limit = min(step, _MAX_FINAL_NONFINITE_STEPS) if is_last else _MAX_NONFINITE_STEPS
        if (is_last or step % STEPS_PER_LINE == 0) and self._nonfinite_count >= limit:
            steps = f"{int(self._nonfinite_count)} steps to step {step} of '{stage.name}'"
            raise build_divergence_error(f"in the {steps}, gradients were not finite")

    def _capture_checkpoint(self) -> None:
        self._checkpoint_seconds = self._position.seconds = clock.get_time() - self._time_origin
        self._checkpoints.capture_state()

    def _run_task(self, task: Task) -> None:
        networks = self.state.networks
        if self.distributed.is_main_process:
            self.runtime.set_seed(derive_seed(self.job.options.seed, self._position.stage))
            with _use_eval_mode(networks):
                task.run()
            # Loading makes a buffer contiguous, and another layout would round differently.
            for name, buffer in list(networks.named_buffers()):
                serialization.set_buffer(networks, name, buffer.contiguous())
        if self.distributed.size > 1:
            weights = self.distributed.broadcast_tensors(networks.state_dict())
            serialization.load_weights(networks, weights)
        self.listener(StageProgress(task.name, 0, 1.0))

    def _write_preview(self) -> None:
        if not (self.run and self.plan.preview):
            return
        self.runtime.set_seed(derive_seed(self.job.options.seed, "preview"))
        with _use_eval_mode(self.state.networks):
            rows = self.plan.preview()
            trace = self.plan.trace() if self.plan.trace else None
        if self.metadata.grayscale:
            rows = [convert_tiles(row) for row in rows]
        step_count = self._position.main_steps
        path = self.run.previews / f"{step_count:07d}.png"
        path.parent.mkdir(exist_ok=True)
        grid = render_image_grid(rows, f"{self.metadata.model}, step {step_count}")
        grid.save(content := io.BytesIO(), "png", compress_level=3)
        write_atomically(path, content.getvalue())
        if trace is not None:
            np.save(content := io.BytesIO(), trace.cpu().numpy())
            write_atomically(path.with_suffix(".npy"), content.getvalue())
        self.listener(Previewed(path, step_count))

    def _is_checkpoint_due(self, is_milestone: bool) -> bool:
        if self.checkpoint_every:
            return self._position.step % self.checkpoint_every == 0
        elapsed_seconds = self._position.seconds - self._checkpoint_seconds
        return is_milestone or elapsed_seconds >= _CHECKPOINT_SECONDS

    def _synchronize_time_and_stop(self) -> bool:
        """Set the position's time to the slowest process's. Return whether any wants to stop."""
        seconds = clock.get_time() - self._time_origin
        self._position.seconds, stop = self.distributed.reduce_max(seconds, self._stop_requested)
        return bool(stop)

    @contextlib.contextmanager
    def _catch_stop_signals(self) -> Iterator[None]:
        """After the first signal the step ends and is saved. A second signal acts at once."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return

        def request_stop(signum: int, _frame: object) -> None:
            self._stop_requested = True
            if self.distributed.size == 1:  # torchrun forwards a signal that its workers had too
                signal.signal(signum, previous_handlers[signal.Signals(signum)])

        previous_handlers = {
            signum: signal.signal(signum, request_stop)
            for signum in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for signum, handler in previous_handlers.items():
                signal.signal(signum, handler)


@contextlib.contextmanager
def _use_eval_mode(networks: nn.Module) -> Iterator[None]:
    modes = {layer: layer.training for layer in networks.modules()}
    networks.eval()
    with torch.no_grad():
        yield
    for layer, training in modes.items():
        layer.training = training
