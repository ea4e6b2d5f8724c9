import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from gentk import clock
from gentk.events import Ended, StageProgress
from gentk.runtime.batches import get_shuffled_indices
from gentk.runtime.device import has_native_bf16
from gentk.training import flip_horizontally
from runs import call_at_step, list_differing_tensors, read_json_lines, run_torchrun


def send_sigterm():
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.slow
def test_other_stages_take_capped_fractions_of_the_steps(run_ok):
    for steps, warm in ((1, 1), (6, 3), (50, 5)):
        run_ok("train", "toy", "--steps", steps, "--out", steps)
        ends = {line["stage"]: line["step"] for line in read_json_lines(f"{steps}/metrics.jsonl")}
        assert ends == {"warm": warm, "evolve": steps}


def test_the_seed_fixes_the_result(run_ok):
    for run, seed in (("a", 1), ("b", 1), ("c", 2)):
        run_ok("train", "toy", "--seed", seed, "--out", run, "--device", "cpu")
    assert not list_differing_tensors("a/model.safetensors", "b/model.safetensors")
    assert list_differing_tensors("a/model.safetensors", "c/model.safetensors")


@pytest.mark.slow
def test_minutes_count_the_whole_run_across_a_resume(gentk, run_ok, event_handlers, monkeypatch):
    now, events = [0.0], []
    monkeypatch.setattr(clock, "get_time", lambda: now[0])

    def advance_clock(event):
        now[0] += isinstance(event, StageProgress)
        events.append(event)

    event_handlers += [advance_clock, call_at_step("evolve", 20, send_sigterm)]
    assert gentk("train", "toy", "--minutes", 1).exit_code == 130
    now[0] += 1000  # time between the two commands is not the run's
    run_ok("train", "toy", "--resume")
    assert events[-1] == Ended(Path("runs/toy-001"), True, pytest.approx(59, abs=1))
    assert read_json_lines("runs/toy-001/metrics.jsonl")[-1]["step"] > 40


@pytest.mark.slow
def test_a_crash_resumes_from_the_checkpoint_with_no_line_doubled(run_ok, event_handlers):
    def raise_error():
        event_handlers.clear()
        raise ZeroDivisionError

    flags = ("train", "toy", "--steps", 70, "--checkpoint-every", 25, "--device", "cpu", "--out")
    run_ok(*flags, "whole")
    event_handlers.append(call_at_step("evolve", 45, raise_error))
    with pytest.raises(ZeroDivisionError):
        run_ok(*flags, "crashed")
    run_ok(*flags, "crashed", "--resume")
    assert not list_differing_tensors(
        "whole/checkpoint.safetensors", "crashed/checkpoint.safetensors"
    )
    assert [line["step"] for line in read_json_lines("crashed/metrics.jsonl")] == [
        5,
        20,
        40,
        60,
        70,
    ]


def test_resume_rejects_other_options_and_other_data(gentk, run_ok, run_failing, event_handlers):
    run_ok("train", "toy", "--out", "source")
    shutil.copytree("source/examples", "data")
    event_handlers.append(call_at_step("evolve", 2, send_sigterm))
    assert gentk("train", "toy", "--data", "data").exit_code == 130
    assert "unfinished" in run_ok("sample", "toy").stderr

    message = run_failing("train", "toy", "--resume", "--penalty", 3)
    assert "began with --penalty 1.0, so it cannot resume with --penalty 3.0" in message
    assert "not those" in run_failing(
        "train", "toy", "--resume", "--data", "builtin:towers,rows=20"
    )
    assert "not of slate" in run_failing("train", "slate", "--resume", "--out", "runs/toy-001")
    Path("data").rename("moved")
    run_ok("train", "toy", "--resume", "--data", "moved", "--penalty", 1)
    assert json.loads(run_ok("list", "--runs", "--json").stdout)[0]["state"] == "finished"


def test_a_run_is_neither_overwritten_nor_shared(run_ok, run_failing, event_handlers):
    messages = []
    second = lambda: messages.append(run_failing("train", "toy", "--out", "run", "--resume"))  # noqa: E731
    event_handlers.append(call_at_step("warm", 1, second))
    run_ok("train", "toy", "--out", "run")
    assert "Another gentk is training run" in messages[0]
    assert "not an empty directory" in run_failing("train", "toy", "--out", "run")


@pytest.mark.slow
def test_two_processes_step_as_one_does_on_the_joined_batch(run_ok):
    flags = ("train", "toy", "--method", "regress", "--batch-size", 5, "--precision", "fp32")
    run_ok(*flags, "--out", "one")
    assert run_torchrun({".": (*flags, "--out", "two")}).returncode == 0
    one, two = (load_file(f"{run}/checkpoint.safetensors") for run in ("one", "two"))
    torch.testing.assert_close(one, two)


def test_bf16_is_not_chosen_where_onednn_is_held_to_avx2(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True})
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    assert has_native_bf16(torch.device("cpu"))
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")
    assert not has_native_bf16(torch.device("cpu"))


@given(st.integers(1, 20), st.integers(1, 50))
def test_every_epoch_holds_each_row_once_whatever_the_batch(rows, batch):
    indices = np.concatenate([get_shuffled_indices(rows, 0, i * batch, batch) for i in range(rows)])
    assert (np.sort(indices.reshape(batch, rows)) == np.arange(rows)).all()


def test_flip_applies_to_every_spatial_column_and_negates_x():
    image, normals, mask = torch.rand(2, 3, 4, 4), torch.rand(2, 3, 4, 4), torch.rand(2, 4, 4)
    batch = {"image": image, "normals": normals, "mask": mask}
    flipped = flip_horizontally(batch, torch.tensor([0.1, 0.9]))
    assert all(torch.equal(flipped[name][1], batch[name][1]) for name in batch)
    assert torch.equal(flipped["image"][0], image[0].flip(2))
    assert torch.equal(flipped["mask"][0], mask[0].flip(1))
    signs = torch.tensor([-1, 1, 1])[:, None, None]
    assert torch.equal(flipped["normals"][0], normals[0].flip(2) * signs)
