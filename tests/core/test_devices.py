"""Device selection, backend settings and process groups, without a GPU."""

import re
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.distributed import run as torchrun_cli
from torch.nn import functional

from gentk.nn import adaptive_pool
from gentk.runtime import device
from gentk.training import distributed
from runs import run_python


@pytest.fixture
def unusable_gpu(monkeypatch):
    create_ones = torch.ones

    def fail_on_cuda(*shape, device=None, **settings):
        if str(device).startswith("cuda"):
            raise RuntimeError("The NVIDIA driver on your system is too old.\nUpdate it.")
        return create_ones(*shape, device=device, **settings)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail_on_cuda)


def test_unusable_gpu_falls_back_to_cpu_unless_requested(unusable_gpu, run_ok, run_failing):
    for command in ("train", "sample", "eval"):
        assert "Using the CPU, since torch cannot use cuda:0" in run_ok(command, "toy").stderr
    assert "driver on your system is too old" in run_failing("train", "toy", "--device", "cuda")


@pytest.mark.parametrize("training", [False, True])
def test_cuda_settings_restore_the_callers_fp32_precision(training, request):
    matmul, convolution = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    for backend, precision in ((matmul, "tf32"), (convolution, "ieee")):
        request.addfinalizer(partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = precision
    with device.configure_cuda_backends(training=training, bf16=False):
        expected = "tf32" if training else "ieee"
        assert matmul.fp32_precision == convolution.fp32_precision == expected
    assert (matmul.fp32_precision, convolution.fp32_precision) == ("tf32", "ieee")


def test_process_group_outlasts_a_long_task(monkeypatch):
    settings = {}
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setattr(torch.distributed, "init_process_group", lambda _, **k: settings.update(k))
    monkeypatch.setattr(torch.distributed, "destroy_process_group", lambda: None)
    with distributed.join_process_group(torch.device("cpu")):
        assert settings["timeout"].days >= 1


def test_documented_torchrun_commands_set_the_shutdown_timeout():
    page = (Path(__file__).parents[2] / "docs/runs.md").read_text("utf-8").replace("\\\n", "")
    commands = re.findall(r"torchrun (--nnodes.*?) -m gentk", page)
    assert len(commands) == 2
    for command in commands:
        arguments = [*command.replace("\\$SLURM_NODEID", "0").split(), "script"]
        assert 30 < torchrun_cli.parse_args(arguments).shutdown_timeout < 120


@pytest.mark.slow
def test_workers_start_under_a_temporary_directory_that_needs_quoting():
    (directory := Path("tmp é #1").absolute()).mkdir()
    flags = ["--steps", 1, "--device", "cpu", "--devices", 2]
    outcome = run_python("-m", "gentk", "train", "toy", *flags, TMPDIR=str(directory))
    assert outcome.returncode == 0, outcome.stderr


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 9))
def test_pooling_matches_torch(height, width, output_size):
    maps = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    expected = functional.adaptive_avg_pool2d(maps, output_size)
    torch.testing.assert_close(adaptive_pool(maps, output_size), expected)


def test_pooling_a_large_image_needs_no_quadratic_matrix():
    """A matrix over pixel pairs would take 4 TiB."""
    torch.testing.assert_close(
        adaptive_pool(torch.ones(1, 3, 1024, 1024), 8), torch.ones(1, 3, 8, 8)
    )
