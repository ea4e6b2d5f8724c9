"""The served runs, and the thread that loads and samples them."""

import functools
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gentk.api.loading import load
from gentk.api.model import Model
from gentk.errors import GentkError
from gentk.plugin import Control, ImageInput, SampleTask, Slider
from gentk.plugin.options import OptionValues, get_option_specs
from gentk.plugin.tasks import resolve_deferred
from gentk.runs.directory import RunDirectory, find_runs
from gentk.ui.examples import Examples

_MAX_LOADED_MODEL_COUNT = 4


@dataclass
class ServedModel:
    #: The value of `--run`.
    reference: str
    model: Model
    examples: Examples
    #: The `--device` and `--precision` that the server was started with.
    hardware: OptionValues
    worker: ThreadPoolExecutor
    #: The entries of `Gallery` controls, by their settings.
    galleries: dict[str, list[Any]] = field(default_factory=dict)

    def resolve_value(self, value: Any) -> Any:
        """Evaluate a `Deferred` value between two calls of the model."""
        if not callable(value):
            return value
        return self.run_in_worker(lambda: resolve_deferred(value, self.model.network))

    def run_in_worker[T](self, function: Callable[[], T]) -> T:
        return self.worker.submit(function).result()

    def list_tasks(self) -> list[SampleTask]:
        declared = self.model.plugin.spec.sample_tasks
        available = [task for task in declared if self.resolve_value(task.available)]
        return available or [self._build_default_task()]

    def _build_default_task(self) -> SampleTask:
        spec = self.model.plugin.spec
        specs = get_option_specs(spec.sample_options)
        columns = ("source", "image")
        return SampleTask(
            title="Sample",
            controls=[
                ImageInput(
                    "input",
                    "Image",
                    example_columns=columns,
                    is_optional="--input" not in spec.needs_input,
                ),
                *(Control(name) for name, option in specs.items() if not option.hidden),
                Slider(
                    "n",
                    "Results (0: the model's default)",
                    minimum=0,
                    maximum=64,
                    default=0,
                    convert=lambda count: count or None,
                ),
                Control("seed"),
            ],
        )


class RunCatalog:
    """Model calls change process-wide torch settings and buffers, so one thread makes them all."""

    def __init__(self, references: Sequence[str], hardware: OptionValues, directory: Path) -> None:
        self._references, self._hardware, self._directory = list(references), hardware, directory
        self._worker = ThreadPoolExecutor(1, "gentk-model")
        self._load_cached = functools.lru_cache(_MAX_LOADED_MODEL_COUNT)(self._load_model)

    def list_runs(self) -> dict[str, str]:
        """Return the label of each reference: the given ones, or else those started here."""
        if self._references:
            return {reference: reference for reference in self._references}
        return {
            run.path.as_posix(): f"{run.path.as_posix()} · {metadata.model}"
            + " (unfinished)" * (not metadata.position.finished)
            for run, metadata in reversed(find_runs())
            if run.model.exists() and not isinstance(metadata, GentkError)
        }

    def add_run(self, reference: str) -> None:
        if self._references and reference not in self._references:
            self._references.append(reference)

    def open_model(self, reference: str) -> ServedModel:
        """Load a served run, again if training has replaced its model file."""
        if reference not in self.list_runs():
            raise GentkError(f"The run {reference} is not served. Reload the page.")
        file = RunDirectory(Path(reference)).model
        version = file.stat().st_mtime_ns if file.is_file() else 0
        return self._worker.submit(self._load_cached, reference, version).result()

    def stop_worker(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def _load_model(self, reference: str, _version: int) -> ServedModel:
        model = load(reference, **self._hardware)
        examples = Examples(model, Path(tempfile.mkdtemp(dir=self._directory)))
        return ServedModel(reference, model, examples, self._hardware, self._worker)
