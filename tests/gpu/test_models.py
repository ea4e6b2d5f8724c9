"""Every built-in model on CUDA: `make test-gpu`. Backbones have random weights, so no network."""

import json
import math
import signal
from pathlib import Path

import numpy as np
import pytest
import torch

from gentk.events import StageProgress
from gentk.registry.discovery import get_registry
from runs import read_json_lines, read_result_images

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device"),
    pytest.mark.usefixtures("untrained_backbones"),
]
MODELS = [name for name, plugin in get_registry().models.items() if plugin.package == "gentk-cli"]


def build_command(model, preset, steps=24):
    data = get_registry().get_model(model).spec.demo_data + ",rows=64"
    sizes = ["--steps", steps, "--batch-size", 8, "--size", 64]
    task = ["--task", "derain"] if model == "pan" else []
    return ["train", model, "--preset", preset, "--data", data, *sizes, *task]


def assert_no_step_skipped(run):
    assert {line["skipped"] for line in read_json_lines(Path(run, "metrics.jsonl"))} == {0}


@pytest.fixture
def interrupt_once(event_handlers):
    def interrupt(event):
        if isinstance(event, StageProgress) and event.step == 12:
            event_handlers.clear()
            signal.raise_signal(signal.SIGINT)

    event_handlers.append(interrupt)


@pytest.mark.parametrize("preset", ["demo", "fast", "paper"])
@pytest.mark.parametrize("model", MODELS)
def test_model_trains_resumes_samples_and_scores(model, preset, gentk, run_ok, interrupt_once):
    outcome = gentk(*build_command(model, preset), "--out", "run")
    assert outcome.exit_code == 130, outcome.stderr
    assert "cuda:0" in outcome.stderr
    run_ok("train", model, "--out", "run", "--resume")
    assert_no_step_skipped("run")

    for device in ("cuda", "cpu"):
        run_ok("sample", model, "--run", "run", "-n", 4, "--device", device, "--out", device)
    difference = np.array(read_result_images(Path("cuda")), int) - read_result_images(Path("cpu"))
    assert np.abs(difference).mean() < 1
    metrics = json.loads(run_ok("eval", model, "--run", "run", "-n", 16, "--json").stdout)[
        "metrics"
    ]
    assert metrics
    assert all(map(math.isfinite, metrics.values()))


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")], ids="-to-".join)
@pytest.mark.parametrize("model", MODELS)
def test_run_resumes_on_another_device(model, devices, gentk, run_ok, interrupt_once):
    command = [*build_command(model, "demo", steps=14), "--out", "run"]
    assert gentk(*command, "--device", devices[0]).exit_code == 130
    run_ok(*command, "--resume", "--device", devices[1])
    assert_no_step_skipped("run")


@pytest.mark.parametrize("model", [name for name in MODELS if name != "capgan"])
def test_compiled_model_trains(model, run_ok):
    method = ["--method", "dcgan"] if model == "egan" else []
    run_ok(*build_command(model, "demo", steps=4), *method, "--compile", "--out", "run")
    assert_no_step_skipped("run")


@pytest.mark.parametrize("model", MODELS)
def test_graphs_give_the_losses_of_eager_steps(model, run_ok):
    command = [*build_command(model, "fast", steps=10), "--precision", "fp32"]
    assert "without a CUDA graph" not in run_ok(*command, "--out", "graphs").stderr
    run_ok(*command, "--no-cuda-graphs", "--out", "eager")
    logs = (read_json_lines(Path(run, "metrics.jsonl")) for run in ("graphs", "eager"))
    for actual, expected in zip(*logs, strict=True):
        # Rounding decides which of egan's nearly equal offspring survives.
        ignored = dict.fromkeys(["stage", "seconds", "minimax", "heuristic", "least_squares"], 0)
        assert actual | ignored == pytest.approx(expected | ignored, rel=0.1, abs=0.05)
