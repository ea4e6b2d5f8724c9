"""The result of `gentk_train`: optimizers, networks and stages."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from gentk.report import Tile
from gentk.training.ema import WeightAverage
from gentk.training.schedules import Schedule
from gentk.training.step import Step


@dataclass(frozen=True)
class Stage:
    """Repeated steps. `step` returns the scalars to log, under the same names each time."""

    name: str
    step: Callable[[Step], Mapping[str, Tensor]]
    #: The step count, as a fraction of the main stage's. None marks the main stage.
    share: float | None = None
    #: A step's approximate duration relative to the main stage's, for dividing `--minutes`.
    cost: float = 1.0
    max_steps: int | None = None
    batch_size: int | None = None
    #: Whether `--micro-batch` may run a step once for each part of its batch. Every loss must be a
    #: mean over independent rows, and none may depend on an update made earlier in the step.
    divisible: bool = False
    #: Step -> the factor on the learning rates: one schedule, or one per name in `Plan.optimisers`.
    schedule: Schedule | Mapping[str, Schedule] = field(default_factory=dict)
    #: The moving averages that the loop updates after each step.
    averages: Sequence[WeightAverage[Any]] = ()


@dataclass(frozen=True)
class Task:
    """A stage without gradients. One process runs it; the others receive the networks' state."""

    name: str
    run: Callable[[], None]
    #: Its approximate duration in steps of the main stage, which `--minutes` reserves.
    cost: float = 0.0


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All state must live in the model, `networks` and `optimisers`: those are what is saved."""

    optimisers: Mapping[str, torch.optim.Optimizer]
    stages: Sequence[Stage | Task]
    #: Networks that only training needs: discriminators, a population, unaveraged weights.
    networks: Mapping[str, nn.Module] = field(default_factory=dict)
    #: What `--compile` compiles: networks with inputs of a fixed shape, and whose every output is
    #: differentiated just once. That rules out gradient penalties, and `gentk.nn.gradients`.
    compilable: Sequence[nn.Module] = ()
    #: Rows of an image grid. Runs in eval mode, without gradients, under the same seed each time.
    preview: Callable[[], Sequence[Sequence[Tile]]] | None = None
    #: Stored with each preview, for `History.read_traces`: samples to follow training by.
    trace: Callable[[], Tensor] | None = None


def adam(
    parameters: Iterable[nn.Parameter], rate: float, betas: tuple[float, float] = (0.9, 0.999)
) -> torch.optim.Adam:
    """Return a fused Adam optimizer with the learning rate `rate`."""
    return torch.optim.Adam(parameters, rate, betas, fused=True)
