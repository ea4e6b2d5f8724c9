"""The events that the core emits to listeners and `gentk_observe` hooks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Notice:
    text: str


@dataclass(frozen=True)
class Started:
    run: Path
    model: str
    method: str
    data: str
    rows: int
    hardware: str
    resumed: bool


@dataclass(frozen=True)
class StageProgress:
    """A stage has begun (`step` 0) or taken a step. `progress` reaches 1 as the stage ends."""

    stage: str
    step: int
    progress: float


@dataclass(frozen=True)
class TaskProgress:
    """Work outside the training loop, such as decoding. `total` is None if it is unknown."""

    task: str
    completed: int
    total: int | None
    finished: bool = False


@dataclass(frozen=True)
class Logged:
    """One line of `metrics.jsonl`: means over the steps since the line before."""

    stage: str
    step: int
    seconds: float
    values: Mapping[str, float | None]


@dataclass(frozen=True)
class Previewed:
    path: Path
    step: int


@dataclass(frozen=True)
class Ended:
    run: Path
    finished: bool
    seconds: float


Event = Notice | Started | StageProgress | TaskProgress | Logged | Previewed | Ended
Listener = Callable[[Event], None]


def ignore_event(event: Event) -> None:
    """The default listener."""
