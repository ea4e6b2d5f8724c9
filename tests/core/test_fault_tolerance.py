"""Fault tolerance: non-finite steps, full disks, kills, worker failures and forged files."""

import dataclasses
import errno
import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import gentk as api
from gentk.runs import serialization
from gentk.runs.directory import RunDirectory
from gentk.runtime.device import Runtime
from gentk.sampling import Sheet
from gentk.sampling.writer import OutputWriter
from runs import call_at_step, list_differing_tensors, read_json_lines, start_command, wait_until

REGRESS = ("train", "toy", "--method", "regress", "--device", "cpu")
posix = pytest.mark.skipif(sys.platform == "win32", reason="it sends POSIX signals")


def read_saved_steps(run):
    return (
        RunDirectory(Path(run)).read_metadata().position.total_steps
        if RunDirectory(Path(run)).exists()
        else 0
    )


def test_a_step_that_is_not_finite_is_skipped_and_counted(run_ok):
    run_ok(*REGRESS, "--out", "short", "--steps", 3)
    run_ok(*REGRESS, "--out", "poisoned", "--steps", 5, "--poison", 3, "--poison", 4)
    assert not list_differing_tensors(
        "short/checkpoint.safetensors", "poisoned/checkpoint.safetensors"
    )
    assert read_json_lines("poisoned/metrics.jsonl")[0]["skipped"] == 2


@pytest.mark.slow
def test_a_skipped_step_leaves_batch_statistics_as_they_were(run_ok):
    for steps in (6, 7):
        run_ok("train", "toy", "--steps", steps + 6, "--poison", 12, "--out", steps)
    before, after = (load_file(f"{run}/checkpoint.safetensors") for run in (6, 7))
    assert all(item.isfinite().all() for item in after.values())
    assert after["others.critic.1.running_var"].ne(1).all()
    assert (
        before["others.critic.1.num_batches_tracked"] < after["others.critic.1.num_batches_tracked"]
    )


def test_consecutive_nonfinite_steps_abort_and_keep_last_checkpoint(run_ok, run_failing):
    flags = ("--steps", 99, "--explode", 30, "--checkpoint-every", 1, "--precision", "fp32")
    assert "diverged" in run_failing(*REGRESS, *flags, "--out", "diverged")
    run_ok(*REGRESS, "--steps", 30, "--precision", "fp32", "--out", "healthy")
    for file in ("model", "checkpoint"):
        assert not list_differing_tensors(
            f"diverged/{file}.safetensors", f"healthy/{file}.safetensors"
        )


def test_a_full_disk_is_named_and_the_run_resumes(run_ok, run_failing, event_handlers, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    flags = (*REGRESS, "--steps", 30, "--checkpoint-every", 5, "--out")
    run_ok(*flags, "whole")
    with monkeypatch.context() as patch:
        event_handlers.append(
            call_at_step("regress", 12, lambda: patch.setattr(os, "fsync", raise_disk_full))
        )
        assert f"Cannot write {Path('full/model.safetensors')}: No space" in run_failing(
            *flags, "full"
        )
    assert read_saved_steps("full") == 10
    event_handlers.clear()
    run_ok(*flags, "full", "--resume")
    assert not list_differing_tensors("whole/checkpoint.safetensors", "full/checkpoint.safetensors")


@pytest.mark.parametrize(("model", "flag"), [("toy", "--micro-batch"), ("egan", "--batch-size")])
@pytest.mark.slow
def test_running_out_of_memory_names_the_flag(model, flag, run_failing, event_handlers):
    event_handlers.append(lambda event: torch.empty(2**60, dtype=torch.uint8))
    message = run_failing("train", model, "--data", "builtin:scenes,rows=9", "--preset", "demo")
    assert f"Out of memory. Lower {flag}" in message


@pytest.mark.slow
def test_micro_batches_accumulate_the_full_batch_gradient(run_ok, run_failing):
    slate = ("train", "slate", "--data", "builtin:scenes,rows=40", "--preset", "demo", "--size", 32)
    deterministic_flags = ("--no-flip", "--token-dropout", 0, "--steps", 1, "--batch-size", 7)
    for command in (REGRESS, (*slate, *deterministic_flags)):
        runs = [
            run_ok(*command, "--precision", "fp32", *parts).stdout.strip()
            for parts in ((), ("--micro-batch", 3))
        ]
        reference, accumulated = (load_file(f"{run}/checkpoint.safetensors") for run in runs)
        moments = [key for key in reference if key.endswith("exp_avg")]
        a, b = (
            torch.cat([item[key].flatten() for key in moments]) for item in (reference, accumulated)
        )
        assert 0 < (a - b).norm() < 0.02 * a.norm()
    assert "would change egan's mathematics" in run_failing("train", "egan", "--micro-batch", 2)


@pytest.mark.slow
def test_snapshots_span_the_run_and_open(run_ok):
    run_ok(*REGRESS, "--steps", 100, "--checkpoint-every", 2, "--keep", 4, "--out", "run")
    steps = RunDirectory(Path("run")).list_snapshot_steps()
    assert len(steps) == 4
    assert np.diff([0, *steps, 100]).max() <= 40
    snapshot = RunDirectory(Path("run")).get_snapshot_path(steps[1])
    run_ok(*REGRESS, "--steps", steps[1], "--out", "shorter")
    assert not list_differing_tensors(snapshot, "shorter/model.safetensors")
    assert "is a snapshot" in run_ok("sample", "toy", "--run", snapshot).stderr
    run_ok("eval", "toy", "--run", snapshot)
    assert not Path("run/eval.json").exists()


@posix
@pytest.mark.slow
def test_killed_run_resumes_to_the_uninterrupted_result(run_ok):
    flags = ("train", "toy", "--steps", 150, "--batch-size", 4, "--device", "cpu", "--out")
    run_ok(*flags, "whole")
    for index, signum in enumerate((signal.SIGKILL, signal.SIGTERM, signal.SIGKILL)):
        target_steps = read_saved_steps("run") + 8
        trainer = start_command(*flags, "run", "--checkpoint-every", 1, *["--resume"] * (index > 0))
        wait_until(lambda target_steps=target_steps: read_saved_steps("run") >= target_steps)
        time.sleep(np.random.default_rng(index).uniform(0, 0.05))
        trainer.send_signal(signum)
        stderr = trainer.communicate()[1]
        assert ("gentk train toy --out run --resume" in stderr) == (signum == signal.SIGTERM)
        run_ok("sample", "toy", "--run", "run")
    run_ok(*flags, "run", "--resume")
    assert not list_differing_tensors("whole/checkpoint.safetensors", "run/checkpoint.safetensors")
    assert [x["step"] for x in read_json_lines("run/metrics.jsonl")] == [
        5,
        *range(20, 150, 20),
        150,
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the workers in /proc")
@pytest.mark.slow
def test_two_processes_resume_after_worker_kill_and_sigterm(run_ok):
    flags = ("train", "toy", "--steps", 100, "--batch-size", 4, "--device", "cpu", "--devices", 2)
    reference = start_command(*flags, "--out", "whole")
    assert reference.communicate()[0] == "whole\n"

    job = start_command(*flags, "--out", "run", "--checkpoint-every", 1)
    wait_until(lambda: read_saved_steps("run") >= 8)
    workers = Path(f"/proc/{job.pid}/task/{job.pid}/children").read_text().split()
    os.kill(int(workers[1]), signal.SIGKILL)
    stderr = job.communicate(timeout=60)[1]
    assert job.returncode == 1
    assert "killed by signal 9" in stderr
    assert "Traceback" not in stderr

    target_steps = read_saved_steps("run") + 5
    job = start_command(*flags, "--out", "run", "--checkpoint-every", 1, "--resume")
    wait_until(lambda: read_saved_steps("run") >= target_steps)
    job.terminate()
    assert "--resume" in job.communicate()[1]
    assert job.returncode == 130
    assert start_command(*flags, "--out", "run", "--resume").communicate()[0] == "run\n"
    assert not list_differing_tensors("whole/checkpoint.safetensors", "run/checkpoint.safetensors")


@pytest.mark.parametrize("assets", [{"width": 2**31}, {"width": "wide"}, {"width": 9}, {}, None])
def test_header_inconsistent_with_tensors_is_rejected(assets, run_ok, run_failing):
    run_ok(*REGRESS, "--out", "run")
    tensors, record = serialization.load_file(Path("run/model.safetensors"))
    serialization.save_file(Path("forged"), tensors, dataclasses.replace(record, assets=assets))
    message = run_failing("sample", "toy", "--run", "forged")
    assert "forged is damaged" in message
    assert ("larger networks" in message) == (assets == {"width": 2**31})


def test_output_name_cannot_escape_the_output_directory():
    Path("a/out").mkdir(parents=True)
    with OutputWriter(Path("a/out"), "") as writer:
        writer.write_output(Sheet("../up", [], "title"))
    assert [path.parent for path in Path().rglob("*.png")] == [Path("a/out/_")]


@pytest.mark.slow
def test_unsupported_mps_operation_falls_back_to_cpu(run_ok, event_handlers, monkeypatch):
    def raise_unsupported(*_):
        event_handlers.clear()
        raise NotImplementedError("The operator 'aten::x' is not implemented for the MPS device.")

    def create_runtime(hardware, training):
        return Runtime(torch.device("cpu"), False, may_fall_back=hardware.device == "auto")

    monkeypatch.setattr(Runtime, "from_settings", create_runtime)
    run_ok("train", "toy", "--out", "whole")
    event_handlers.append(call_at_step("evolve", 2, raise_unsupported))
    assert "Using the CPU, since MPS failed" in run_ok("train", "toy", "--out", "run").stderr
    assert not list_differing_tensors("whole/checkpoint.safetensors", "run/checkpoint.safetensors")

    model, calls, events = api.load("run"), [], []
    model.network.register_forward_hook(
        lambda *_: raise_unsupported() if calls.append(1) or len(calls) == 2 else None
    )
    assert model.write_samples(n=3, batch_size=1, out="out", listener=events.append).count == 3
    assert len(read_json_lines("out/metadata.jsonl")) == 3
    assert any("Using the CPU" in str(event) for event in events)
