"""The public methods of a loaded model."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gentk.api.evaluation import Evaluation, evaluate_model
from gentk.api.exporting import export_model
from gentk.api.loaded_model import LoadedModel
from gentk.api.onnx_export import export_onnx
from gentk.api.sampling import WrittenSamples, collect_samples, write_samples
from gentk.errors import GentkError
from gentk.events import Listener, ignore_event
from gentk.progress import report_progress
from gentk.runtime.device import Runtime
from gentk.sampling import Output
from gentk.sampling.samples import Samples


@dataclass
class Model(LoadedModel):
    """A loaded model. Keyword settings are the commands' flags, with underscores."""

    def sample(self, *, listener: Listener = ignore_event, **settings: Any) -> Samples:
        """Return the results in memory, and also write them if `out` names a directory.

        `input` takes paths, PIL images and `datasets` objects, singly or in a list.
        """
        return self._run_on_device(lambda: collect_samples(self, settings, listener), listener)

    def write_samples(
        self,
        *,
        listener: Listener = ignore_event,
        on_output: Callable[[Output], None] = lambda output: None,
        **settings: Any,
    ) -> WrittenSamples:
        """Stream the results to a directory, and call `on_output` with every plugin output."""
        return self._run_on_device(
            lambda: write_samples(self, settings, listener, on_output), listener
        )

    def evaluate(self, *, listener: Listener = ignore_event, **settings: Any) -> Evaluation:
        """Compute metrics on the held-out rows, or on `data`, which may be a `datasets` object."""
        return self._run_on_device(lambda: evaluate_model(self, settings, listener), listener)

    def export(
        self,
        folder: str | os.PathLike[str],
        *,
        format: Literal["safetensors", "onnx"] = "safetensors",
        license: str = "unknown",
        include_inputs: bool = False,
        listener: Listener = ignore_event,
    ) -> Path:
        """Write the weights, a config and a model card into the new or empty directory `folder`.

        `license` is a Hub license id. With `include_inputs`, the card's sample grid may show the
        run's held-out rows. With `format="onnx"`, it holds ONNX graphs and their signatures.
        """
        if format == "onnx":
            if license != "unknown" or include_inputs:
                raise GentkError("--license and --include-inputs do not apply to --format onnx.")
            return export_onnx(self, Path(folder))
        if format != "safetensors":
            raise GentkError(f"--format must be safetensors or onnx, not {format!r}.")
        return self._run_on_device(
            lambda: export_model(
                self,
                Path(folder),
                license_id=license,
                include_inputs=include_inputs,
                listener=listener,
            ),
            listener,
        )

    def _run_on_device[T](self, function: Callable[[], T], listener: Listener) -> T:
        """Call `function`, and again on the CPU if the device lacks an operation."""

        def run_with_runtime(runtime: Runtime) -> T:
            if runtime != self.runtime:
                self.runtime, self.network = runtime, runtime.place_module(self.network)
            with report_progress(listener):
                return function()

        return self.runtime.run_with_cpu_fallback(run_with_runtime, listener)
