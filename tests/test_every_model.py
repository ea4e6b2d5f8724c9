"""Requirements on every installed model."""

import json
import math
import re
import typing
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from gentk.plugin import Preset
from gentk.plugin.options import get_option_specs
from gentk.registry.discovery import get_registry
from gentk.runs.directory import find_newest_run
from gentk.testing import CHECKS
from runs import (
    list_differing_tensors,
    read_json_lines,
    read_result_images,
    run_python,
    run_torchrun,
)

MODELS = list(get_registry().models)
METHODS = [
    (model, method)
    for model, plugin in get_registry().models.items()
    for method in typing.get_args(get_option_specs(plugin.spec.options)["method"].hint)
]


def build_train_command(model):
    data = get_registry().get_model(model).spec.demo_data.split(",rows=")[0] + ",rows=40"
    sizes = ["--steps", 4, "--batch-size", 5, "--size", 32]
    return ["train", model, "--preset", "demo", "--data", data, *sizes]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_conformance_checks_pass(model, gentk):
    """Among the checks: a run stopped and resumed at every step ends bit-identical."""
    outcome = gentk("plugin", "check", model)
    assert outcome.stdout.splitlines() == [f"ok      {name}" for name in CHECKS]
    assert outcome.exit_code == 0


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.slow
def test_export_samples_identically_and_fine_tunes(model, run_ok):
    run_ok(*build_train_command(model), "--out", "first")
    run_ok("export", "first", "shared")
    input_flags = ["--input", "first/examples"] * bool(
        get_registry().get_model(model).spec.needs_input
    )
    for run in ("first", "shared"):
        run_ok("sample", model, "--run", run, *input_flags, "-n", 1, "--out", f"of-{run}")
    assert np.array_equal(
        read_result_images(Path("of-first")), read_result_images(Path("of-shared"))
    )

    parent = load_file("first/model.safetensors")
    data = get_registry().get_model(model).spec.demo_data.split(",")[0] + ",rows=40,seed=1"
    for start in ("first", "shared"):
        run_ok("train", model, "--init", start, "--data", data, "--steps", 1, "--seed", 9)
        tuned = load_file(find_newest_run(model).model)
        largest = max((k for k in parent if k.endswith("weight")), key=lambda k: parent[k].numel())
        old = parent[largest]
        assert (tuned[largest][: len(old)] - old).norm() < 0.6 * old.norm()  # a fresh one: 1.4


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="no CUDA or MPS device")
@pytest.mark.parametrize("model", MODELS)
def test_accelerator_samples_match_the_cpu(model, run_ok):
    device = torch.accelerator.current_accelerator().type
    run_ok(*build_train_command(model), "--device", device)
    for name in (device, "cpu"):
        run_ok("sample", model, "-n", 2, "--device", name, "--out", name)
    apart = np.array(read_result_images(Path(device)), int) - read_result_images(Path("cpu"))
    assert np.abs(apart).mean() < 8
    run_ok("eval", model, "--device", device)


@pytest.mark.slow
def test_two_processes_keep_identical_replicas():
    outcome = run_torchrun({model: build_train_command(model) for model in MODELS})
    assert outcome.returncode == 0, outcome.stderr
    for model, printed_path in zip(MODELS, outcome.stdout.splitlines(), strict=True):
        first, second = (f"{model}/replica-{rank}.safetensors" for rank in range(2))
        assert list_differing_tensors(first, second) == [], model
        (run,) = Path(model, "runs").iterdir()
        assert run == Path(model, printed_path)
        differing = list_differing_tensors(second, run / "checkpoint.safetensors")
        assert [name for name in differing if not name.startswith("gentk_rows/")] == [], model


@pytest.mark.parametrize(("model", "method"), METHODS)
@pytest.mark.slow
def test_method_trains_samples_and_scores(model, method, run_ok):
    run = Path(run_ok(*build_train_command(model), "--method", method).stdout.strip())
    assert all(line["skipped"] == 0 for line in read_json_lines(run / "metrics.jsonl"))

    run_ok("sample", model, "-n", 5, "--out", "together")
    run_ok("sample", model, "-n", 5, "--out", "apart", "--batch-size", 2)
    together, apart = read_result_images(Path("together")), read_result_images(Path("apart"))
    first, second = (read_json_lines(f"{name}/metadata.jsonl") for name in ("together", "apart"))
    assert [row.get("captions") for row in first] == [row.get("captions") for row in second]
    # A captioner's -n counts the captions in a row.
    assert len(first[0]["captions"] if "log_probabilities" in first[0] else first) == 5
    assert np.abs(np.array(together, int) - apart).max() <= 1
    assert Path("together/grid.png").exists()

    result = json.loads(run_ok("eval", model, "--json").stdout)
    assert result["metrics"].keys() == result["baselines"].keys() != set()
    assert all(map(math.isfinite, result["metrics"].values()))
    if "kid" in get_registry().get_model(model).spec.metrics:
        assert "could not be downloaded" in result["unscored"]["kid"]


@pytest.mark.parametrize(("model", "method"), METHODS)
@pytest.mark.parametrize("preset", typing.get_args(Preset))
@pytest.mark.slow
def test_preset_resolves(model, method, preset, run_ok):
    printed = run_ok("train", model, "--preset", preset, "--method", method, "--dry-run").stdout
    assert json.loads(printed)["options"]["method"] == method
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    "command",
    [
        "--help",
        "list",
        *(f"{verb} {model} --help" for model in MODELS for verb in ("train", "eval")),
    ],
)
@pytest.mark.slow
def test_help_and_list_import_no_slow_library(command):
    outcome = run_python(
        "-X", "importtime", "-m", "gentk", *command.split(), PYTHONIOENCODING="cp1252"
    )
    imported = {line.split("|")[-1].strip() for line in outcome.stderr.splitlines()}
    assert outcome.returncode == 0
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "datasets", "PIL", "gradio"}


def test_help_lists_flags_under_headings(run_ok):
    sections = run_ok("train", "toy", "--help").stdout.split("\n\n")
    flags = {
        section.split(":")[0]: re.findall(r"^  (--[\w-]+)", section, re.M) for section in sections
    }
    assert list(flags)[-5:] == ["Options", "Run", "Model", "Data format", "Hardware"]
    assert flags["Hardware"] == ["--device", "--precision"]
    assert {"--steps", "--penalty"} <= set(flags["Model"])
    assert "--data" in flags["Run"]
