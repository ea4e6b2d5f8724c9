"""Timing a short temporary run of a model, and sampling from it."""

import dataclasses
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gentk import clock
from gentk.api.loading import load
from gentk.api.model import Model
from gentk.api.run_config import TrainRequest, parse_request, resolve_new_config
from gentk.api.training import run_training
from gentk.events import Event, Listener, Notice, StageProgress, Started, TaskProgress, ignore_event
from gentk.plugin.options import OptionValues, get_option_specs, validate_options
from gentk.plugin.settings import BenchSettings, SetupSettings, TrainSettings
from gentk.profiling.meters import measure_matmul_flops
from gentk.runs.directory import disable_run_registration
from gentk.runtime.device import Runtime
from gentk.training.stage_timer import StageSpeed, StageTimer


@dataclass(frozen=True)
class Benchmark:
    model: str
    method: str
    preset: str
    data: str
    size: int
    batch_size: int
    hardware: str
    matrix_flops_per_second: float
    stages: list[StageSpeed]
    #: Seconds of the work that is done once: the setup, and each stage without gradients.
    once: dict[str, float]
    #: The estimated duration of a full run at these throughputs.
    minutes: float
    #: The throughput of `gentk sample` with no flags, including writing to disk.
    samples_per_second: float

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def bench(model: str, *, listener: Listener = ignore_event, **settings: Any) -> Benchmark:
    """Time `model`. The settings are the flags of `gentk bench`, with underscores."""
    request, stage_seconds = _parse_bench_request(model, settings)
    return Runtime.from_settings(request.hardware, training=True).run_with_cpu_fallback(
        lambda runtime: _run_benchmark(runtime, request, stage_seconds, listener), listener
    )


def _parse_bench_request(model: str, overrides: OptionValues) -> tuple[TrainRequest, float]:
    """Return the request and `--stage-seconds`. A config file's budget and `out` are dropped."""
    setup_names = get_option_specs(SetupSettings).keys()
    command_names = (
        get_option_specs(TrainSettings).keys() | get_option_specs(BenchSettings).keys()
    ) - setup_names
    (values,) = validate_options(
        {name: value for name, value in overrides.items() if name in command_names}, BenchSettings
    )
    request = parse_request(
        model, {name: value for name, value in overrides.items() if name not in command_names}
    )
    training = TrainSettings(**{name: getattr(request.training, name) for name in setup_names})
    return dataclasses.replace(request, training=training), BenchSettings(**values).stage_seconds


def _run_benchmark(
    runtime: Runtime, request: TrainRequest, stage_seconds: float, listener: Listener
) -> Benchmark:
    config = resolve_new_config(request, uses_cuda=runtime.is_cuda)
    matmul_flops = measure_matmul_flops(runtime)
    options, one_time_seconds, start_time = config.options, {}, clock.get_time()

    def handle_event(event: Event) -> None:
        nonlocal start_time
        if isinstance(event, Notice | StageProgress | TaskProgress):
            listener(event)
        if isinstance(event, Started):
            one_time_seconds["setup"] = clock.get_time() - start_time
        elif isinstance(event, StageProgress) and not event.step:
            if event.progress:
                one_time_seconds[event.stage] = clock.get_time() - start_time
            start_time = clock.get_time()

    with tempfile.TemporaryDirectory() as directory, disable_run_registration():
        run = Path(directory, "run")
        training = dataclasses.replace(request.training, out=run, checkpoint_every=2**62)
        request = dataclasses.replace(request, training=training)
        with StageTimer(runtime.device, options.steps, stage_seconds, matmul_flops) as timer:
            if not run_training(runtime, request, handle_event, start_time, timer).finished:
                raise KeyboardInterrupt
        listener(StageProgress("sampling", 0, 0.0))
        model = load(run, device=str(runtime.device), precision=request.hardware.precision)
        samples_per_second = _time_sampling(model, stage_seconds / 2)
        listener(StageProgress("sampling", 0, 1.0))
    step_seconds = sum(speed.steps / speed.steps_per_second for speed in timer.speeds)
    return Benchmark(
        model=request.plugin.spec.name,
        method=options.method,
        preset=config.preset,
        data=config.source.name,
        size=options.size,
        batch_size=options.batch_size,
        hardware=str(runtime),
        matrix_flops_per_second=matmul_flops,
        stages=timer.speeds,
        once=one_time_seconds,
        minutes=(step_seconds + sum(one_time_seconds.values())) / 60,
        samples_per_second=samples_per_second,
    )


def _time_sampling(model: Model, min_seconds: float) -> float:
    """Return the results per second over at least `min_seconds`."""
    model.write_samples()  # loads any backbone
    start_time, count = time.perf_counter(), model.write_samples().count
    while time.perf_counter() - start_time < min_seconds:
        count += model.write_samples().count
    return count / (time.perf_counter() - start_time)
