"""`--tracker`, with Weights & Biases in offline mode."""

import os
import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import gentk as api
from runs import read_json_lines, write_images

EGAN_OPTIONS = {"preset": "demo", "size": 32, "width": 4, "batch_size": 2, "fitness_batch": 2}


@pytest.mark.slow
def test_tensorboard_receives_losses_and_previews_across_an_extension(run_ok):
    data = write_images("data", 12)
    api.train("egan", data=data, steps=1, out="run", tracker="tensorboard", **EGAN_OPTIONS)
    run_ok("train", "egan", "--out", "run", "--resume", "--steps", 2, "--tracker", "tensorboard")
    events = EventAccumulator("run/tensorboard").Reload()
    lines = read_json_lines("run/metrics.jsonl")
    for name in lines[0].keys() - {"stage", "step", "seconds"}:
        logged = {event.step: event.value for event in events.Scalars(f"gan/{name}")}
        assert logged == pytest.approx({line["step"]: line[name] for line in lines})
    assert len(events.Images("preview")) == 2


@pytest.mark.slow
def test_wandb_receives_losses_but_no_private_images_or_paths(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("WANDB_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    import wandb

    try:
        for name, data in (("a", write_images("holiday", 12)), ("b", "builtin:scenes,rows=12")):
            api.train("egan", data=data, steps=1, out=name, tracker="wandb", **EGAN_OPTIONS)
    finally:
        wandb.teardown()
    (log_path,) = Path("a/wandb").glob("offline-*/*.wandb")
    log = log_path.read_bytes()
    for name in read_json_lines("a/metrics.jsonl")[0].keys() - {"stage", "seconds"}:
        assert f"gan/{name}".encode() in log
    assert b"fitness_batch" in log
    assert b"holiday" not in log
    assert [len(list(Path(name).glob("wandb/offline-*/**/*.png"))) for name in "ab"] == [0, 1]


def test_missing_tracker_is_reported_before_the_run_starts(run_failing, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    for flags in ([], ["--dry-run"]):
        assert "gentk-cli[wandb]" in run_failing("train", "toy", "--tracker", "wandb", *flags)
    assert not list(Path().iterdir())
