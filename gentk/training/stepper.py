"""Running the steps of one stage: seeds, micro-batches, schedules, CUDA graphs and EMA updates."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gentk.nn.cuda_graphs import GraphCache
from gentk.runs.metadata import TrainingPosition
from gentk.runtime.device import Runtime
from gentk.seeds import derive_seed
from gentk.training.distributed import DistributedContext
from gentk.training.job import TrainJob
from gentk.training.plan import Stage
from gentk.training.state import TrainingState
from gentk.training.step import Step


@dataclass(kw_only=True)
class StageStepper:
    stage: Stage
    job: TrainJob[Any, Any]
    state: TrainingState
    position: TrainingPosition
    runtime: Runtime
    distributed: DistributedContext
    resident_columns: Mapping[str, Tensor]
    micro_batch_size: int | None

    def __post_init__(self) -> None:
        batch_size = self.stage.batch_size or self.job.options.batch_size
        self._batch_size = max(batch_size, self.distributed.size)
        self._micro_batch_count = 1
        if self.micro_batch_size and self.stage.divisible:
            local_row_count = self._batch_size // self.distributed.size
            self._micro_batch_count = -(-local_row_count // self.micro_batch_size)
        self._graphs = self._create_graph_cache()
        self._average_updates = [average.bind_update() for average in self.stage.averages]
        self._vector_buffers = self.state.locate_vector_buffers()

    def run_step(self, *, cuda_graphs: bool) -> dict[str, Tensor]:
        """Take the step at `position`. Return its scalars, and `skipped`, which is 0 or 1."""
        position, seed = self.position, self.job.options.seed
        self.runtime.set_seed(
            derive_seed(seed, position.stage, position.step, self.distributed.rank)
        )
        skipped = torch.zeros((), device=self.runtime.device)
        first_row = position.rows_read
        scalars: dict[str, Tensor] = {}
        with self._roll_back_statistics_if(skipped), self.runtime.autocast():
            for micro_batch_index in range(self._micro_batch_count):
                position.rows_read = first_row
                step = Step(
                    self.job.data,
                    self._batch_size,
                    seed,
                    position,
                    self.runtime,
                    self.distributed,
                    skipped,
                    micro_batch_index,
                    self._micro_batch_count,
                    self.resident_columns,
                    self._graphs if cuda_graphs else None,
                )
                step.lr_scales = self._evaluate_schedules(step)
                for name, value in self.stage.step(step).items():
                    value = value.detach().float()
                    if self._micro_batch_count > 1:
                        value = scalars.get(name, 0) + step.fraction * value
                    scalars[name] = value
            for update_average in self._average_updates:
                update_average(position.step)
        if self.distributed.size > 1:
            self.distributed.reduce_weighted_sum(
                self.state.list_batch_statistics(), 1 / self.distributed.size
            )
        return scalars | {"skipped": skipped.clamp(max=1)}

    def _create_graph_cache(self) -> GraphCache | None:
        """Neither a collective nor a gradient that accumulates over calls can be captured."""
        is_single_pass = self.distributed.size == self._micro_batch_count == 1
        if self.runtime.is_cuda and is_single_pass:
            return GraphCache(self.runtime.device, self._handle_capture_failure)
        return None

    def _evaluate_schedules(self, step: Step) -> dict[Optimizer, float | Tensor]:
        optimizers, schedule = self.state.optimizers, self.stage.schedule
        if callable(schedule):
            return dict.fromkeys(optimizers.values(), float(schedule(step)))
        return {optimizers[name]: float(schedule[name](step)) for name in schedule}

    @contextlib.contextmanager
    def _roll_back_statistics_if(self, skipped: Tensor) -> Iterator[None]:
        """Running statistics change in the forward pass, before the gradient is known."""

        def list_buffers() -> list[Tensor]:
            return [getattr(module, name) for module, name in self._vector_buffers]

        if not self._vector_buffers:
            yield
            return
        before = torch.hstack(list_buffers())
        yield
        if skipped.is_cuda or skipped:  # reading a CUDA tensor would synchronize
            buffers = list_buffers()
            restored = torch.where(skipped > 0, before, torch.hstack(buffers))
            parts = restored.split([buffer.numel() for buffer in buffers])
            torch._foreach_copy_([torch.atleast_1d(buffer) for buffer in buffers], parts)

    def _handle_capture_failure(self, reason: str) -> None:
        for optimizer in self.state.optimizers.values():
            optimizer.zero_grad()  # gradients from an abandoned capture were never computed
        self.job.notify(f"Part of stage '{self.stage.name}' runs without a CUDA graph: {reason}")
