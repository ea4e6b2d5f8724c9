"""Progress events and duration estimates for work outside the training loop.

The listener is a context variable, so data readers and extractors need no parameter for it.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from gentk import clock
from gentk.events import Listener, TaskProgress, ignore_event

_EVENT_INTERVAL_SECONDS = 0.5
_MIN_MEASURED_SECONDS = 3

#: Receives a task's name, its seconds per item and its remaining item count. Raises to abort it.
EstimateCheck = Callable[[str, float, int], None]


@dataclass
class _Reporter:
    listener: Listener
    check_estimate: EstimateCheck | None = None
    is_tracking: bool = False


_reporter: ContextVar[_Reporter] = ContextVar("reporter")


@contextmanager
def report_progress(listener: Listener, check: EstimateCheck | None = None) -> Iterator[None]:
    """Send the `TaskProgress` events of this block to `listener`, and its estimates to `check`."""
    token = _reporter.set(_Reporter(listener, check))
    try:
        yield
    finally:
        _reporter.reset(token)


@contextmanager
def report_activity(task: str) -> Iterator[None]:
    """Report a block that has no item count."""
    listener = _reporter.get(_Reporter(ignore_event)).listener
    listener(TaskProgress(task, 0, None))
    try:
        yield
    finally:
        listener(TaskProgress(task, 0, None, finished=True))


def track_progress[T](
    task: str, items: Iterable[T], total: int, count_items: Callable[[T], int] = lambda _: 1
) -> Iterator[T]:
    """Yield `items`, timing the consumer too. Short tasks and nested tasks emit no event."""
    reporter = _reporter.get(_Reporter(ignore_event))
    if reporter.is_tracking:
        yield from items
        return
    reporter.is_tracking = True
    completed, first_count, first_time = 0, 0, 0.0
    start_time = event_time = time.monotonic()
    try:
        for item in items:
            yield item
            completed = min(completed + count_items(item), total)
            if time.monotonic() - event_time < _EVENT_INTERVAL_SECONDS:
                continue
            event_time = time.monotonic()
            reporter.listener(TaskProgress(task, completed, total))
            if not reporter.check_estimate:
                continue
            if not first_count:  # the first interval includes warm-up, so it is not measured
                first_count, first_time = completed, clock.get_time()
            elif (seconds := clock.get_time() - first_time) >= _MIN_MEASURED_SECONDS:
                seconds_per_item = seconds / (completed - first_count)
                reporter.check_estimate(task, seconds_per_item, total - completed)
    finally:
        reporter.is_tracking = False
        if event_time != start_time:
            reporter.listener(TaskProgress(task, completed, total, finished=True))
