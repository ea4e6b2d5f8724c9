"""Continuing a finished run with a larger budget."""

import json
import shlex
import signal
from pathlib import Path

import pytest

import gentk as api
from gentk import clock
from gentk.events import StageProgress
from gentk.runs.directory import RunDirectory
from runs import call_at_step, list_differing_tensors, read_json_lines

RESUME = ("train", "toy", "--out", "run", "--resume")


def test_extension_with_constant_schedule_equals_one_longer_run():
    for name, steps in (("run", 4), ("short", 4), ("long", 9)):
        api.train("toy", method="regress", steps=steps, out=name)
    api.train("toy", out="run", resume=True, steps=9)
    assert not list_differing_tensors("run/checkpoint.safetensors", "long/checkpoint.safetensors")
    snapshot = "run/snapshots/step-0000004.safetensors"
    assert not list_differing_tensors(snapshot, "short/model.safetensors")
    assert api.load(snapshot).options.steps == 4


def test_extension_repeats_only_later_stages_and_continues_the_schedule(run_ok, event_handlers):
    run_ok("train", "toy", "--steps", 4, "--out", "run")
    events = []
    event_handlers.append(events.append)
    run_ok(*RESUME, "--steps", 8)
    progress = [(e.stage, e.step, e.progress) for e in events if isinstance(e, StageProgress)]
    assert progress[:5] == [("evolve", step, step / 8) for step in range(4, 9)]
    assert {stage for stage, *_ in progress[5:]} == {"again"}
    steps = [(line["stage"], line["step"]) for line in read_json_lines("run/metrics.jsonl")]
    assert steps == [("warm", 2), ("evolve", 4), ("evolve", 8)]
    assert "already finished" in run_ok(*RESUME, "--steps", 8).stderr


@pytest.mark.slow
def test_interrupted_extension_resumes_and_its_command_reproduces_it(gentk, run_ok, event_handlers):
    run_ok("train", "toy", "--steps", 2, "--keep", 1, "--out", "run")
    event_handlers.append(call_at_step("evolve", 5, lambda: signal.raise_signal(signal.SIGINT)))
    assert gentk(*RESUME, "--steps", 12, "--checkpoint-every", 1).exit_code == 130
    event_handlers.clear()
    run_ok(*RESUME, "--checkpoint-every", 1)
    run = RunDirectory(Path("run"))
    first_step, _ = run.list_snapshot_steps()  # --keep does not count or prune the first
    assert api.load(run.get_snapshot_path(first_step)).record.position.finished
    for command in run.read_metadata().format_command().splitlines():
        run_ok(*shlex.split(command)[1:])
    assert not list_differing_tensors(run.model, "extended/model.safetensors")


def test_minutes_extend_to_the_new_total(monkeypatch):
    elapsed_seconds = []
    monkeypatch.setattr(clock, "get_time", lambda: float(sum(elapsed_seconds)))
    progress = []

    def take_two_seconds(event):
        if isinstance(event, StageProgress) and event.step:
            elapsed_seconds.append(2)
            progress.append(event.progress)

    settings = {"method": "regress", "out": "run", "listener": take_two_seconds}
    api.train("toy", steps=15, **settings)
    progress.clear()
    metadata = api.train("toy", resume=True, minutes=1, **settings).load().record
    assert progress[0] == pytest.approx(0.5)
    assert progress == sorted(set(progress))
    assert metadata.position.seconds == pytest.approx(60, abs=4)
    assert metadata.position.main_steps in range(27, 32)


def test_invalid_extension_changes_nothing(run_ok, run_failing):
    run_ok("train", "toy", "--steps", 4, "--out", "run")
    expected = Path("run/checkpoint.safetensors").read_bytes()
    assert "has taken 4 steps" in run_failing(*RESUME, "--steps", 3)
    assert "does not extend it" in run_failing(*RESUME, "--minutes", 1e-9)
    assert "began with --seed 0" in run_failing(*RESUME, "--steps", 8, "--seed", 1)
    assert json.loads(run_ok(*RESUME, "--steps", 8, "--dry-run").stdout)["options"]["steps"] == 8
    assert Path("run/checkpoint.safetensors").read_bytes() == expected
    assert not Path("run/snapshots").exists()
