"""Schedules, as functions of a stage's progress from 0 to 1."""

import math
from collections.abc import Callable

from gentk.training.step import Step

#: For `Stage.schedule`: the factor on an optimizer's learning rate at a step.
type Schedule = Callable[[Step], float]


def build_linear_schedule(*, warm_up: float, decay: float) -> Schedule:
    """Return `warm_then_decay` of the step's progress. Both fractions are in [0, 1]."""
    return lambda step: warm_then_decay(step.progress, warm_up=warm_up, decay=decay)


def anneal_cosine(progress: float, start: float, end: float, *, over: float = 1.0) -> float:
    """Interpolate from `start` to `end` along half a cosine that ends at `progress` = `over`."""
    return end + (start - end) * (1 + math.cos(math.pi * min(progress / over, 1))) / 2


def warm_then_decay(progress: float, *, warm_up: float, decay: float) -> float:
    """Return a factor in [0.01, 1] that rises and then falls linearly with `progress`.

    `warm_up` and `decay` are fractions of the stage. The floor lets a run of one step learn.
    """
    warm_up_factor = progress / warm_up if warm_up else 1.0
    decay_factor = (1 - progress) / decay if decay else 1.0
    return max(min(warm_up_factor, decay_factor, 1.0), 0.01)
