"""`gentk eval --snapshots`."""

import json
from pathlib import Path

import pytest
import torch

import gentk as api
from gentk.api import snapshots
from gentk.runs import serialization
from runs import write_images


@pytest.fixture
def scored_rows(monkeypatch):
    """The pixel digests and the split of the rows in every evaluation."""
    entries, evaluate_model = [], snapshots.evaluate_model

    def record_rows(model, overrides, listener, selection):
        entries.append((set(selection.rows.get_digests("image")), selection.rows.split))
        return evaluate_model(model, overrides, listener, selection)

    monkeypatch.setattr(snapshots, "evaluate_model", record_rows)
    return entries


def train_with_snapshots(**settings):
    settings |= {"method": "regress", "steps": 6, "keep": 2, "checkpoint_every": 2, "out": "run"}
    return api.train("toy", **settings)


def test_best_snapshot_is_selected_and_scored_on_disjoint_rows(run_ok, scored_rows):
    train_with_snapshots()
    tensors, metadata = serialization.load_file(Path("run/model.safetensors"))
    tensors["2.bias"] = torch.full((3,), 9.0)  # so that the last model is the worst
    serialization.save_file(Path("run/model.safetensors"), tensors, metadata)
    command = ("eval", "toy", "--run", "run", "--snapshots", "--metric", "error")
    result = json.loads(run_ok(*command, "--json").stdout)

    *validation_sets, test_set = (digests for digests, _ in scored_rows)
    assert validation_sets == [validation_sets[0]] * 3
    assert not validation_sets[0] & test_set
    entries = result["snapshots"]["validation"]
    assert [entry["steps"] for entry in entries] == [2, 4, 6]
    best = min(entries, key=lambda entry: entry["metrics"]["error"])
    assert result["snapshots"]["best"] == best["file"] == "step-0000004.safetensors"
    # The two halves partition the held-out rows.
    total = api.load(f"run/snapshots/{best['file']}").evaluate(metric="error")
    parts = [part["metrics"]["error"] * part["protocol"]["rows"] for part in (result, best)]
    assert sum(parts) == pytest.approx(total.metrics["error"] * total.protocol["rows"])

    assert json.loads(Path("run/snapshots.json").read_text()) == result
    assert not Path("run/eval.json").exists()
    assert "snapshots.png" in Path("run/report.html").read_text("utf-8")
    assert f"Best by error: {Path('run/snapshots', best['file'])}" in run_ok(*command).stdout


def test_validation_split_selects_without_copies_of_test_rows(scored_rows):
    for seed, split in enumerate(("train", "validation", "test")):
        write_images(f"data/{split}", 6, seed=seed)
    Path("data/validation/copy.png").write_bytes(Path("data/test/0.png").read_bytes())
    comparison = api.evaluate_snapshots(train_with_snapshots(data="data"), metric="error")
    assert [(len(rows), split) for rows, split in scored_rows[-2:]] == [
        (6, "validation"),
        (6, "test"),
    ]
    assert comparison.evaluation.protocol["split"] == "test"


def test_run_without_snapshots_is_rejected(run_failing):
    api.train("toy", steps=2)
    assert "Train with --keep N" in run_failing("eval", "toy", "--snapshots")
