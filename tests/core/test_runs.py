"""The run directory, and what `sample` and `eval` do with it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from gentk.errors import GentkError
from gentk.metrics import extractor
from gentk.runs.directory import write_atomically
from runs import read_json_lines, run_python


@pytest.fixture
def run(run_ok):
    return Path(run_ok("train", "toy").stdout.strip())


def write_noise_image(path, image_seed=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(image_seed).integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(noise).save(path)


@pytest.mark.parametrize("offset", [-3, 700])
def test_flipped_bit_error_names_the_file(run, run_failing, offset):
    content = bytearray((run / "model.safetensors").read_bytes())
    content[content.index(b"penalty") if offset > 0 else offset] ^= 1
    (run / "model.safetensors").write_bytes(content)
    assert "model.safetensors is damaged" in run_failing("sample", "toy")


def test_truncated_foreign_and_newer_files_are_rejected(run, run_failing):
    file = run / "model.safetensors"
    Path("cut").write_bytes(file.read_bytes()[:-9])
    assert "cut is damaged" in run_failing("sample", "toy", "--run", "cut")
    save_file(load_file(file), "foreign")
    assert "not written by gentk" in run_failing("sample", "toy", "--run", "foreign")
    with safe_open(file, "pt") as opened:
        save_file(load_file(file), "newer", opened.metadata() | {"gentk_format": "99"})
    assert "Upgrade" in run_failing("sample", "toy", "--run", "newer")
    assert "is a run of toy, not of slate" in run_failing("sample", "slate", "--run", run)


def test_a_failed_write_keeps_the_old_file(monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    write_atomically(Path("file"), b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(GentkError, match="Cannot write file: No space"):
        write_atomically(Path("file"), b"new")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"file": b"old"}


def test_model_file_samples_without_its_run(run, run_ok, run_failing):
    Path("shared").mkdir()
    shutil.move(run / "model.safetensors", "shared/toy.safetensors")
    shutil.rmtree("runs")
    write_noise_image("a.png")
    assert "--input" in run_failing("sample", "toy", "--run", "shared/toy.safetensors")
    run_ok("sample", "toy", "--run", "shared/toy.safetensors", "--input", "a.png", "--out", "o")
    assert read_json_lines("o/metadata.jsonl") == [{"file_name": "images/a.png", "input": "a.png"}]


def test_the_newest_run_is_the_default_and_is_named(run, run_ok):
    run_ok("train", "toy", "--method", "regress", "--out", "runs/a [x]")
    outcome = run_ok("sample", "toy")
    assert f"Using {Path('runs/a [x]')}: method regress, trained on builtin:" in outcome.stderr
    assert Path(outcome.stdout.strip()) == Path("runs/a [x]/samples/sample-001")
    assert "a [x]" in run_ok("list", "--runs").stdout


def test_results_keep_order_and_names_and_never_collide(run, run_ok, run_failing):
    for image_seed, name in enumerate(["in/10.png", "in/2.png", "in/2.jpg", "other/2.png"]):
        write_noise_image(name, image_seed)
    run_ok("sample", "toy", "--input", "in", "--input", "other/2.png", "-n", 2, "--out", "o")
    rows = read_json_lines("o/metadata.jsonl")
    assert [row["input"] for row in rows[::2]] == ["2.jpg", "2.png", "10.png", "other/2.png"]
    assert len({row["file_name"] for row in rows}) == len(list(Path("o/images").iterdir())) == 8
    assert "not an empty" in run_failing("sample", "toy", "--out", "o")


@pytest.mark.slow
def test_sampling_an_image_imports_no_dataset_or_vision_library(run):
    write_noise_image("a.png")
    outcome = run_python("-X", "importtime", "-m", "gentk", "sample", "toy", "--input", "a.png")
    imported = {line.split("|")[-1].strip() for line in outcome.stderr.splitlines()}
    assert outcome.returncode == 0
    assert not imported & {"datasets", "torchvision", "timm", "scipy", "torch._dynamo"}


def test_eval_scores_the_recorded_hold_out_and_detects_changes(run_ok, run_failing):
    for image_seed in range(30):
        write_noise_image(f"images/{image_seed}.png", image_seed)
    protocols = []
    for seed in (0, 1):
        run_ok("train", "toy", "--data", "images", "--seed", seed)
        protocols.append(json.loads(run_ok("eval", "toy", "--json").stdout)["protocol"])
    assert protocols[0] == protocols[1]
    assert protocols[0]["split"] == "hold-out"
    trained = json.loads(Path("runs/toy-002/config.json").read_text())["data"]["rows"]
    assert trained + protocols[0]["rows"] == 30

    for image_seed in range(30):
        write_noise_image(f"images/{image_seed}.png", image_seed + 100)
    assert "has changed since training" in run_failing("eval", "toy")
    result = json.loads(run_ok("eval", "toy", "--data", "images", "--json").stdout)
    assert result["protocol"]["rows"] == 30


def test_the_run_keeps_one_result_per_protocol(run, run_ok, run_failing):
    for count in (4, 8, 4):
        assert "a constant" in run_ok("eval", "toy", "-n", count).stdout
    stored_results = json.loads((run / "eval.json").read_text())
    assert sorted(result["protocol"]["rows"] for result in stored_results) == [4, 8]
    assert "Choose from: error, kid" in run_failing("eval", "toy", "--metric", "unknown")
    assert "could be scored" in run_failing("eval", "toy", "--metric", "kid")


def test_kid_comes_with_its_protocol_and_real_features_are_cached(run, run_ok, monkeypatch):
    input_sizes = []

    class Pooling(torch.nn.Module):
        commit = "pooling"  # a separate cache key: other tests cache DINOv2 features of these rows

        def __init__(self):
            super().__init__()
            self.register_buffer("pixel_mean", torch.tensor(0.5))
            self.register_buffer("pixel_deviation", torch.tensor(0.25))

        def forward(self, images):
            input_sizes.extend([images.shape[-1]] * len(images))
            return torch.nn.functional.adaptive_avg_pool2d(images, 4).flatten(1)

    monkeypatch.setattr(extractor, "load_transformer", lambda name, size: Pooling())
    first, again = (json.loads(run_ok("eval", "toy", "--json").stdout) for _ in range(2))
    assert first == again
    assert first["metrics"]["kid"] > 0
    assert first["protocol"]["real_images"] == first["protocol"]["generated_images"] == 16
    assert input_sizes == [112] * (16 + 2 * 17)
