"""Keeping the work before the first training step within `--minutes`."""

import math
from dataclasses import dataclass

from gentk import clock
from gentk.errors import GentkError

#: Set aside for the last preview, the last save and the interpreter's exit.
CLOSING_SECONDS = 2.0
_MIN_TRAINING_SECONDS = 3


@dataclass(frozen=True)
class SetupBudget:
    minutes: float | None = None
    #: The clock time from which `minutes` counts.
    start_time: float = 0.0

    def get_remaining_seconds(self) -> float:
        if self.minutes is None:
            return math.inf
        return self.minutes * 60 - CLOSING_SECONDS - (clock.get_time() - self.start_time)

    def check_estimate(
        self, task: str, seconds_per_item: float, remaining_count: int, *, max_count: int = 0
    ) -> None:
        """Raise if `task` would end too late. `max_count` includes similar tasks that follow it."""
        elapsed = clock.get_time() - self.start_time
        self.check_duration(
            elapsed + seconds_per_item * remaining_count,
            f"at the measured rate, {task} would end after",
            elapsed + seconds_per_item * max(remaining_count, max_count),
        )

    def check_duration(
        self, setup_seconds: float, cause: str = "setup took", max_setup_seconds: float = 0.0
    ) -> None:
        """Raise if `setup_seconds` leaves no time. The suggested budget is half training."""
        reserved_seconds = CLOSING_SECONDS + _MIN_TRAINING_SECONDS
        if self.minutes is None or setup_seconds + reserved_seconds <= self.minutes * 60:
            return
        suggested = math.ceil((2 * max(setup_seconds, max_setup_seconds) + reserved_seconds) / 60)
        raise GentkError(
            f"--minutes {self.minutes:g} leaves no time to train: {cause} {setup_seconds:.0f} s."
            f" Use --minutes {suggested} or more, or --steps."
        )
