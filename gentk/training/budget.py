"""Dividing `--steps` or `--minutes` among a plan's stages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from gentk.errors import GentkError
from gentk.runs.metadata import TrainingPosition
from gentk.training.plan import Stage, Task
from gentk.training.setup_budget import CLOSING_SECONDS


class ProgressSchedule(Protocol):
    @property
    def requires_eager(self) -> bool:
        """Whether the next step must run its operators, rather than replay a CUDA graph."""

    def compute_progress(self, stage: Stage, position: TrainingPosition) -> float:
        """Return the completed fraction of `stage` after `position.step` ≥ 1 steps."""


@dataclass(frozen=True)
class Budget:
    stages: Sequence[Stage | Task]
    steps: int
    minutes: float | None
    requires_eager = False

    def compute_progress(self, stage: Stage, position: TrainingPosition) -> float:
        if self.minutes is None:
            progress = position.step / count_planned_steps(stage, self.steps)
        else:
            fraction = self._compute_time_fraction(stage, position, self.minutes * 60)
            progress = position.initial_progress + (1 - position.initial_progress) * fraction
            progress = max(progress, position.step / (stage.max_steps or math.inf))
        return min(max(progress, position.progress), 1.0)

    def reopen_main_stage(self, position: TrainingPosition) -> None:
        """Move a finished run's `position` to the used fraction of this larger budget."""
        index, stage = next(
            (index, stage)
            for index, stage in enumerate(self.stages)
            if isinstance(stage, Stage) and stage.share is None
        )
        if stage.max_steps and position.main_steps >= stage.max_steps:
            raise GentkError(
                f"Stage '{stage.name}' cannot be extended past {stage.max_steps} steps."
            )
        position.stage = index
        position.step = position.initial_step = position.main_steps
        position.progress = position.initial_progress = (
            position.seconds / (self.minutes * 60)
            if self.minutes
            else position.step / count_planned_steps(stage, self.steps)
        )

    def _compute_time_fraction(
        self, stage: Stage, position: TrainingPosition, total_seconds: float
    ) -> float:
        remaining_stages = self.stages[position.stage :]
        used_seconds, remaining_seconds = (
            position.seconds - position.stage_start_seconds,
            total_seconds - CLOSING_SECONDS - position.stage_start_seconds,
        )
        # The first steps are slow, so the estimate that they give for the tasks is capped.
        task_seconds = (
            sum(
                later_stage.cost
                for later_stage in remaining_stages
                if isinstance(later_stage, Task)
            )
            * used_seconds
            / (position.step - position.initial_step)
        )
        total_cost = sum(
            _get_step_fraction(later_stage) * later_stage.cost
            for later_stage in remaining_stages
            if isinstance(later_stage, Stage)
        )
        allowed_seconds = (
            max(remaining_seconds - task_seconds, remaining_seconds / 2)
            * _get_step_fraction(stage)
            * stage.cost
            / total_cost
        )
        return used_seconds / allowed_seconds if allowed_seconds > 0 else 1.0


def count_planned_steps(stage: Stage, main_steps: int) -> int:
    steps = max(1, round(main_steps * _get_step_fraction(stage)))
    return min(steps, stage.max_steps or steps)


def _get_step_fraction(stage: Stage) -> float:
    return 1.0 if stage.share is None else stage.share
