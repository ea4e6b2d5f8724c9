"""`--tracker`: forwarding a run's losses and previews to TensorBoard or Weights & Biases."""

import abc
import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from gentk.errors import DownloadError, GentkError
from gentk.events import Event, Listener, Logged, Previewed, Started
from gentk.extras import import_extra
from gentk.registry.discovery import get_registry
from gentk.runs.directory import RunDirectory
from gentk.runs.redaction import redact_metadata


class _Tracker(abc.ABC):
    #: The module that must be importable.
    module_name: ClassVar[str]

    @abc.abstractmethod
    def __init__(self, run_path: Path, exit_stack: contextlib.ExitStack) -> None:
        """Open the log, and register its closing with `exit_stack`."""

    @abc.abstractmethod
    def log_scalars(self, stage: str, step: int, values: dict[str, float]) -> None: ...

    @abc.abstractmethod
    def log_preview(self, path: Path, step: int) -> None: ...


class _TensorBoardTracker(_Tracker):
    module_name = "tensorboard"

    def __init__(self, run_path: Path, exit_stack: contextlib.ExitStack) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = exit_stack.enter_context(SummaryWriter(run_path / "tensorboard"))

    def log_scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(f"{stage}/{name}", value, step)

    def log_preview(self, path: Path, step: int) -> None:
        with Image.open(path) as image:
            self._writer.add_image("preview", np.asarray(image), step, dataformats="HWC")


class _WandbTracker(_Tracker):
    """Uploads no paths, console output or code, and previews only of built-in data."""

    module_name = "wandb"

    def __init__(self, run_path: Path, exit_stack: contextlib.ExitStack) -> None:
        self._wandb = wandb = import_extra("wandb", "wandb")
        metadata = RunDirectory(run_path).read_metadata()
        metadata = redact_metadata(metadata, get_registry().get_model(metadata.model).spec.options)
        self._logs_previews = metadata.data.source.startswith("builtin:")
        settings = wandb.Settings(
            console="off",
            disable_code=True,
            disable_git=True,
            host="gentk",
            x_disable_meta=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        )
        try:
            run = wandb.init(
                id=hashlib.sha256(metadata.created.encode()).hexdigest()[:16],
                resume="allow",
                reinit="create_new",
                project=wandb.setup().settings.project or "gentk",
                name=run_path.resolve().name,
                dir=run_path,
                config={"model": metadata.model, "minutes": metadata.minutes} | metadata.options,
                settings=settings,
            )
        except wandb.Error as error:
            raise GentkError(
                f"--tracker wandb cannot start: {error} Correct that, or set WANDB_MODE=offline,"
                " and add --resume."
            ) from error
        self._run = exit_stack.enter_context(run)
        self._stages: set[str] = set()

    def log_scalars(self, stage: str, step: int, values: dict[str, float]) -> None:
        if stage not in self._stages:  # every stage counts its steps from 0
            self._stages.add(stage)
            self._run.define_metric(f"{stage}/*", step_metric=f"{stage}/step")
        self._run.log({f"{stage}/{key}": value for key, value in (values | {"step": step}).items()})

    def log_preview(self, path: Path, step: int) -> None:
        if self._logs_previews:
            self._run.log({"preview": self._wandb.Image(str(path), caption=f"step {step}")})


_TRACKER_CLASSES: dict[str, type[_Tracker]] = {
    "tensorboard": _TensorBoardTracker,
    "wandb": _WandbTracker,
}


def require_trackers(names: Sequence[str]) -> None:
    """Raise unless the library of every tracker in `names` is installed."""
    for name in names:
        try:
            import_extra(_TRACKER_CLASSES[name].module_name, name)
        except DownloadError as error:
            raise GentkError(f"--tracker {name}: {error}") from error


@contextlib.contextmanager
def open_trackers(names: Sequence[str]) -> Iterator[Listener]:
    """Yield a listener that opens the trackers in `names` at the first `Started` event."""
    require_trackers(names)
    trackers: list[_Tracker] = []

    def handle_event(event: Event) -> None:
        match event:
            case Started() if not trackers:
                for name in dict.fromkeys(names):
                    trackers.append(_TRACKER_CLASSES[name](event.run, exit_stack))
            case Logged():
                values = {name: value for name, value in event.values.items() if value is not None}
                for tracker in trackers:
                    tracker.log_scalars(event.stage, event.step, values)
            case Previewed():
                for tracker in trackers:
                    tracker.log_preview(event.path, event.step)

    with contextlib.ExitStack() as exit_stack:
        yield handle_event
