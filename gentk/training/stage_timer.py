"""A progress schedule that times each stage and then ends it."""

import contextlib
import time
from collections.abc import Generator
from dataclasses import dataclass

import torch

from gentk.profiling.meters import PeakMemory, create_flop_counter, get_synchronized_time
from gentk.runs.metadata import TrainingPosition
from gentk.training.budget import count_planned_steps
from gentk.training.plan import Stage

#: By device type. On CUDA, every periodic branch must have been captured.
_WARM_UP_STEPS = {"cuda": 50}
_MIN_TIMED_STEPS = 3
#: A multiple of the period of any work that the built-in models do only every few steps.
_MAX_COUNTED_STEPS = 16
#: Schedules stand at the middle of a run, where every loss is on. Progress never crosses a
#: tenth, so no preview is rendered.
_FIXED_PROGRESS = 0.5


@dataclass(frozen=True)
class StageSpeed:
    name: str
    #: How many steps a whole run takes.
    steps: int
    steps_per_second: float
    #: Rows read, for every purpose.
    images_per_second: float
    peak_memory_bytes: int
    flops_per_second: float
    #: `flops_per_second` as a fraction of the machine's matrix-product throughput.
    share: float


class StageTimer(contextlib.ExitStack):
    """Each stage warms up, is timed for some seconds, and takes a few more steps to be counted."""

    def __init__(
        self, device: torch.device, steps: int, seconds: float, matmul_flops: float
    ) -> None:
        super().__init__()
        self.speeds: list[StageSpeed] = []
        self._device, self._steps, self._seconds, self._matmul_flops = (
            device,
            steps,
            seconds,
            matmul_flops,
        )
        self.requires_eager = False
        self._memory = PeakMemory(device)
        self.enter_context(self._memory.monitor_memory())

    def compute_progress(self, stage: Stage, position: TrainingPosition) -> float:
        if position.step == 1:
            self._timing = self.enter_context(contextlib.closing(self._time_stage(stage, position)))
        return 1.0 if next(self._timing, "done") else _FIXED_PROGRESS

    def _time_stage(self, stage: Stage, position: TrainingPosition) -> Generator[None, None, None]:
        """Runs after the stage's first step. Each `yield` lets the loop take one more."""
        self._memory.pop_peak()
        yield from [None] * (_WARM_UP_STEPS.get(self._device.type, 2) - 1)
        start_time, first_row, steps = get_synchronized_time(self._device), position.rows_read, 0
        while steps < _MIN_TIMED_STEPS or time.perf_counter() - start_time < self._seconds:
            yield
            steps += 1
        seconds, rows = (
            get_synchronized_time(self._device) - start_time,
            position.rows_read - first_row,
        )
        memory = self._memory.pop_peak()
        counted_steps = min(steps, _MAX_COUNTED_STEPS) if seconds < 2 * self._seconds else 1
        with create_flop_counter() as counter:
            self.requires_eager = True
            yield from [None] * counted_steps
            self.requires_eager = False
        flops_per_second = counter.get_total_flops() / counted_steps * steps / seconds
        self.speeds.append(
            StageSpeed(
                name=stage.name,
                steps=count_planned_steps(stage, self._steps),
                steps_per_second=steps / seconds,
                images_per_second=rows / seconds,
                peak_memory_bytes=memory,
                flops_per_second=flops_per_second,
                share=flops_per_second / self._matmul_flops,
            )
        )
