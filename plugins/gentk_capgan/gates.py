"""Accuracy gates, which pause the generator's updates while the discriminator is weak."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

_MIN_ACCURACY, _MAX_ACCEPTED_FRACTION = 0.6, 0.45
_STATISTICS_DECAY = 0.9
_CHECK_INTERVAL = 500  # generator updates
_RECHECK_INTERVAL = 100  # discriminator updates
_MAX_FAILED_CHECKS = 10  # the authors' loop is unbounded


def is_discriminator_strong(statistics: Tensor) -> bool:
    """`statistics` holds the accuracy, and the fraction of generated sets classified as real."""
    accuracy, accepted_fraction = statistics.tolist()
    return bool(accuracy > _MIN_ACCURACY and accepted_fraction < _MAX_ACCEPTED_FRACTION)


class AccuracyGate(nn.Module):
    def begin_step(self, evaluate_discriminator: Callable[[], Tensor]) -> None:
        """Start an adversarial step. The callback computes statistics on newly sampled sets."""

    def record_statistics(self, statistics: Tensor) -> None:
        """Receive the statistics of a training batch."""

    def is_open(self, step_index: int) -> bool:
        raise NotImplementedError


class PeriodicGate(AccuracyGate):
    """The paper's: check every 500 generator updates, and every 100 of D's while D is weak."""

    steps_until_check: Tensor
    failed_check_count: Tensor

    def __init__(self, discriminator_updates_per_step: int) -> None:
        super().__init__()
        self._recheck_steps = math.ceil(_RECHECK_INTERVAL / discriminator_updates_per_step)
        self.register_buffer("steps_until_check", torch.tensor(_CHECK_INTERVAL))
        self.register_buffer("failed_check_count", torch.tensor(0))

    def begin_step(self, evaluate_discriminator: Callable[[], Tensor]) -> None:
        if not self.steps_until_check:
            is_exhausted = self.failed_check_count >= _MAX_FAILED_CHECKS
            if is_exhausted or is_discriminator_strong(evaluate_discriminator()):
                self.failed_check_count.zero_()
                self.steps_until_check.fill_(_CHECK_INTERVAL)
            else:
                self.failed_check_count.add_(1)
                self.steps_until_check.fill_(self._recheck_steps)
        self.steps_until_check.sub_(1)

    def is_open(self, step_index: int) -> bool:
        return not self.failed_check_count


class RunningGate(AccuracyGate):
    """Follows an EMA of the training batches' statistics, and closes on odd steps only."""

    statistics: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("statistics", torch.tensor([1.0, 0.0]))

    def record_statistics(self, statistics: Tensor) -> None:
        self.statistics.lerp_(statistics, 1 - _STATISTICS_DECAY)

    def is_open(self, step_index: int) -> bool:
        return step_index % 2 == 0 or is_discriminator_strong(self.statistics)
