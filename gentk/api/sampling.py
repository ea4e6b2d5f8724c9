"""Running a model's `gentk_sample` hook, and collecting or writing its outputs."""

import contextlib
import itertools
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image
from torch import nn

from gentk.api.loaded_model import LoadedModel
from gentk.api.run_config import convert_to_source
from gentk.data.cache import redirect_cache
from gentk.data.reading import Reading, resolve_input_reading
from gentk.errors import GentkError
from gentk.events import Listener, StageProgress
from gentk.plugin.options import OptionValues, format_flag, resolve_options, validate_options
from gentk.plugin.settings import SampleSettings
from gentk.runs import serialization
from gentk.runs.directory import RunDirectory, require_empty_directory, translate_write_errors
from gentk.runs.history import History
from gentk.runs.redaction import redact_metadata
from gentk.sampling import ChangedModel, Output, SampleJob, Text
from gentk.sampling.grayscale import convert_output
from gentk.sampling.samples import Samples
from gentk.sampling.writer import OutputWriter


@dataclass(frozen=True)
class WrittenSamples:
    directory: Path
    count: int


def collect_samples(
    model: LoadedModel, overrides: OptionValues, listener: Listener, title: str = ""
) -> Samples:
    """Return the outputs in memory. They are also written if `overrides` sets `out`."""
    samples = Samples(title or _format_title(model))
    if overrides.get("out"):
        write_samples(model, overrides, listener, samples.add_output)
    else:
        with _open_output_stream(model, overrides, listener) as (_, outputs):
            for output in outputs:
                samples.add_output(output)
    return samples


def write_samples(
    model: LoadedModel,
    overrides: OptionValues,
    listener: Listener,
    on_output: Callable[[Output], None],
) -> WrittenSamples:
    """Stream the outputs to `out`, or to a new numbered directory."""
    with (
        _unwind_on_sigterm(),
        _open_output_stream(model, overrides, listener) as (settings, outputs),
    ):
        # The hook validates its arguments before its first output, and so before any mkdir.
        first_outputs = list(itertools.islice(outputs, 1))
        directory = settings.out or model.run.create_output_directory("samples", "sample")
        try:
            with OutputWriter(directory, _format_title(model)) as writer:
                for output in itertools.chain(first_outputs, outputs):
                    on_output(output)
                    if isinstance(output, ChangedModel):
                        weights = model.network.state_dict()
                        metadata = redact_metadata(model.record, type(model.options))
                        serialization.save_file(RunDirectory(directory).model, weights, metadata)
                    elif not isinstance(output, Text):
                        writer.write_output(output)
                        listener(StageProgress("sampling", writer.result_count, 0.0))
        except (RuntimeError, TypeError) as error:
            if model.runtime.should_fall_back(error):
                shutil.rmtree(directory)  # it was empty, and the CPU retry writes it again
            raise
    return WrittenSamples(directory, writer.result_count)


def _format_title(model: LoadedModel) -> str:
    return f"{model.record.model}: {model.run.path.name}"


@contextlib.contextmanager
def _open_output_stream(
    model: LoadedModel, overrides: OptionValues, listener: Listener
) -> Iterator[tuple[SampleSettings, Iterator[Output]]]:
    options_class = model.plugin.spec.sample_options
    with tempfile.TemporaryDirectory(prefix="gentk-", ignore_cleanup_errors=True) as temporary:
        inputs = _convert_inputs(overrides.get("input"), Path(temporary))
        core_values, reading, plugin_values = validate_options(
            {**overrides, "input": inputs}, SampleSettings, Reading, options_class
        )
        settings = SampleSettings(**core_values)
        for name, value in (reading | {"split": settings.split}).items():
            if not inputs and value not in (None, ()):
                flag = format_flag(f"no_{name}" if value is False else name)
                raise GentkError(f"{flag} applies to --input. Give that too, or leave it out.")
        if settings.out:
            require_empty_directory(settings.out)
        job: SampleJob[nn.Module, Any] = SampleJob(
            model.network,
            resolve_options(options_class, plugin_values),
            settings,
            History(model.run),
            listener,
            model.options,
            resolve_input_reading(reading, model.record.data.reading),
            model.run.examples if model.run.is_run else None,
            Path(temporary),
        )
        with model.enter_inference_mode():
            outputs = iter(model.plugin.hook.gentk_sample(job=job))
            yield settings, map(convert_output, outputs) if model.record.grayscale else outputs


@contextlib.contextmanager
def _unwind_on_sigterm() -> Iterator[None]:
    """Run the enclosed cleanup handlers before an unhandled SIGTERM terminates the process."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def handle_signal(signum: int, _frame: object) -> None:
        signal.signal(signum, signal.SIG_DFL)
        raise SystemExit(128 + signum)

    signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        if signal.signal(signal.SIGTERM, signal.SIG_DFL) is not handle_signal:
            signal.raise_signal(signal.SIGTERM)


def _convert_inputs(value: Any, temporary_directory: Path) -> list[Any]:
    """In-memory inputs become files in `temporary_directory`. An image is named by its index."""
    inputs = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
    sources: list[Any] = []
    for is_image, group in itertools.groupby(
        enumerate(inputs), lambda entry: isinstance(entry[1], Image.Image)
    ):
        if is_image:
            (directory := temporary_directory / f"images-{len(sources)}").mkdir()
            for index, image in group:  # TIFF stores every mode of Pillow's, and EXIF
                with translate_write_errors(path := directory / f"{index}.tif"):
                    image.save(path, exif=image.getexif(), compression=None)
            sources.append(directory)
        else:
            with redirect_cache(temporary_directory):
                sources += [convert_to_source(data) for _, data in group]
    return sources
