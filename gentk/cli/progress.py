"""Progress on stderr: bars in a terminal, and periodic plain lines elsewhere."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from gentk.cli.output import escape_text, print_notice
from gentk.events import (
    Ended,
    Event,
    Listener,
    Logged,
    Notice,
    StageProgress,
    Started,
    TaskProgress,
)
from gentk.progress import report_progress

_SECONDS_PER_LINE = 15


class _TaskStatus:
    """The innermost unfinished task outside the training loop."""

    def __init__(self) -> None:
        #: Task name -> its first event, the time of that event, and its latest event.
        self._tasks: dict[str, tuple[TaskProgress, float, TaskProgress]] = {}

    def handle_event(self, event: TaskProgress) -> None:
        if event.finished:
            self._tasks.pop(event.task, None)
        else:
            first, start_time, _ = self._tasks.get(event.task, (event, time.monotonic(), event))
            self._tasks[event.task] = (first, start_time, event)

    def format_status(self) -> str:
        if not (tasks := list(self._tasks.values())):
            return ""
        first, start_time, latest = tasks[-1]
        if latest.total is None:
            return latest.task
        status = f"{latest.task}: {latest.completed:,} of {latest.total:,}"
        if count := latest.completed - first.completed:
            seconds = (time.monotonic() - start_time) / count * (latest.total - latest.completed)
            status += f"  {_format_duration(seconds)} left"
        return status


class _TrainingDisplay:
    def __init__(self) -> None:
        self._task_status = _TaskStatus()
        self._stage: StageProgress | None = None
        self._first_event, self._stage_start_time = StageProgress("", 0, 0), 0.0
        self._losses = ""

    def handle_event(self, event: Event) -> None:
        match event:
            case Notice():
                print_notice(event.text)
            case Started():
                verb = "Resuming" if event.resumed else "Training"
                print_notice(
                    f"{verb} {event.model} ({event.method}) in {event.run} on {event.hardware}"
                )
                print_notice(f"Data: {event.rows:,} rows of {event.data}")
            case Logged():
                losses = {k: v for k, v in event.values.items() if k != "skipped" or v}
                self._losses = "  ".join(
                    f"{name} {'nan' if value is None else format(value, '.3g')}"
                    for name, value in losses.items()
                )
            case StageProgress():
                self._update_stage(event)
            case TaskProgress():
                self._task_status.handle_event(event)
            case Ended():
                verb = "Finished" if event.finished else "Stopped and saved"
                print_notice(f"{verb} after {_format_duration(event.seconds)}")

    def _update_stage(self, event: StageProgress) -> None:
        now = time.monotonic()
        if event.stage != self._first_event.stage:
            self._first_event, self._stage_start_time, self._losses = event, now, ""
        self._stage = event if event.progress < 1 else None
        if event.progress == 1:
            steps = f"{event.step:,} step{'s' * (event.step > 1)} in " if event.step else ""
            duration = _format_duration(now - self._stage_start_time)
            print_notice(f"{event.stage}: {steps}{duration}  {self._losses}".rstrip())

    def format_status(self) -> str:
        task = self._task_status.format_status()
        if (stage := self._stage) is None:
            return task or ("saving" if self._first_event.stage else "preparing")
        status = task or self._format_throughput(stage) or "running"
        return f"{stage.stage}: {status}  {self._losses}".rstrip()

    def _format_throughput(self, event: StageProgress) -> str:
        steps, progress_delta = (
            event.step - self._first_event.step,
            event.progress - self._first_event.progress,
        )
        if not steps or not progress_delta:
            return ""
        elapsed_seconds = time.monotonic() - self._stage_start_time
        remaining = _format_duration(elapsed_seconds / progress_delta * (1 - event.progress))
        throughput = steps / elapsed_seconds
        return f"{event.progress:.0%}  step {event.step:,}  {throughput:.3g}/s  {remaining} left"

    def __rich__(self) -> RenderableType:
        if (stage := self._stage) is None:
            return Text(escape_text(self.format_status(), sys.stderr), "dim")
        bar = ProgressBar(1, stage.progress, width=24, pulse=stage.step == 0)
        line, grid = Table.grid(padding=(0, 2)), Table.grid()
        line.add_row(
            Text(stage.stage, "bold"),
            bar,
            Text(self._format_throughput(stage) or self._task_status.format_status()),
        )
        grid.add_row(line)
        grid.add_row(Text(self._losses, "dim"))
        return grid


@contextmanager
def show_training_progress() -> Iterator[Listener]:
    display = _TrainingDisplay()
    with _show_display(display, display.format_status):
        yield display.handle_event


class _ActivityDisplay:
    def __init__(self, label: str) -> None:
        self._status, self._task_status = label, _TaskStatus()

    def handle_event(self, event: Event) -> None:
        match event:
            case Notice():
                print_notice(event.text)
            case StageProgress():
                self._status = f"{event.stage}: {event.step:,}"
            case TaskProgress():
                self._task_status.handle_event(event)

    def format_status(self) -> str:
        return "  ".join(filter(None, (self._status, self._task_status.format_status())))

    def __rich__(self) -> RenderableType:
        return Text(escape_text(self.format_status(), sys.stderr), "dim")


@contextmanager
def show_activity(label: str) -> Iterator[Listener]:
    """Show `label` and task progress during work of unknown length."""
    display = _ActivityDisplay(label)
    with _show_display(display, display.format_status), report_progress(display.handle_event):
        yield display.handle_event


@contextmanager
def _print_periodically(format_status: Callable[[], str]) -> Iterator[None]:
    """Print from a thread, so that work which emits no events is reported too."""
    stopped, start_time = threading.Event(), time.monotonic()

    def print_lines() -> None:
        while not stopped.wait(_SECONDS_PER_LINE):
            print_notice(
                f"{format_status()}  ({_format_duration(time.monotonic() - start_time)} elapsed)"
            )

    thread = threading.Thread(target=print_lines, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


@contextmanager
def _show_display(view: RenderableType, format_status: Callable[[], str]) -> Iterator[None]:
    if os.environ.get("RANK", "0") != "0":
        yield
        return
    if not sys.stderr.isatty():
        with _print_periodically(format_status):
            yield
        return
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    with Live(view, console=console, transient=True, redirect_stdout=sys.stdout.isatty()):
        yield


def _format_duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}:{minutes:02}:{rest:02}" if hours else f"{minutes}:{rest:02}"
