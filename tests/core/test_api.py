"""The Python API, exporting and fine-tuning."""

import dataclasses
import json
import random
import shlex
import signal
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import gentk as api
from gentk.runs import serialization
from runs import (
    call_at_step,
    list_differing_tensors,
    read_json_lines,
    read_result_images,
    write_images,
)

SLATE = {"data": "builtin:scenes,rows=40", "preset": "demo", "size": 32, "batch_size": 4}


def test_api_prints_nothing_and_restores_random_state_and_settings(capfd):
    images = [Image.open(path) for path in Path(write_images("images", 12)).iterdir()]
    data = datasets.Dataset.from_dict({"image": images})

    def get_global_state():
        return (
            torch.get_rng_state().tolist(),
            np.random.get_state()[1].tolist(),
            random.getstate(),
            torch.are_deterministic_algorithms_enabled(),
            torch.is_grad_enabled(),
            torch.get_default_dtype(),
            signal.getsignal(signal.SIGINT),
            datasets.are_progress_bars_disabled(),
        )

    with torch.no_grad():
        before = get_global_state()
        model = api.load(api.train("toy", data=data, steps=2))
        assert len(model.sample(input=data, split="all")) == 12
        assert model.evaluate(data=data, split="all").protocol["rows"] == 12
        assert get_global_state() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_api_results_match_the_commands_and_write_no_samples(run_ok):
    run = api.train("slate", steps=2, **SLATE)
    model, image = run.load(), Image.open(Path(write_images("images", 1, (50, 30)), "0.png"))
    samples = model.sample(input=[image, "images/0.png"], slots=True)
    assert not (run.path / "samples").exists()
    run_ok("sample", "slate", "--input", "images", "--slots", "--out", "out")
    (row,) = read_json_lines("out/metadata.jsonl")
    for sample in samples:
        assert np.abs(np.asarray(sample.image, int) - read_result_images(Path("out"))[0]).max() <= 1
        assert np.array_equal(sample.mask, Image.open(Path("out", row["mask_file_name"])))
    assert samples.figures["grid"].width > 100
    assert model.sample(input=image, arrays=True).arrays["masks"].shape == (1, 7, 32, 32)
    printed = json.loads(run_ok("eval", "slate", "--metric", "mse", "--json").stdout)
    assert model.evaluate(metric="mse").metrics == printed["metrics"]

    before = model.sample(n=2).images
    model.sample(concepts=True, num_concepts=2, input="images")
    assert model.sample(n=2).images == before
    with pytest.raises(api.GentkError, match="Did you mean 'slots'"):
        model.sample(slot=True)


def test_ctrl_c_saves_and_then_interrupts_the_caller(event_handlers):
    event_handlers.append(call_at_step("evolve", 2, lambda: signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt, match="resume=True"):
        api.train("toy")
    assert api.train("toy", resume=True).finished


def test_export_has_a_card_and_no_local_paths(run_ok, run_failing, tmp_path):
    data = write_images("holiday", 12)
    run_ok("train", "toy", "--data", data, "--out", "first")
    run_ok("train", "toy", "--data", data, "--init", "first", "--penalty", 2, "--out", "run")
    error = json.loads(run_ok("eval", "toy", "--run", "run", "--json").stdout)["metrics"]["error"]
    run_ok("export", "run", "shared")
    run_ok("eval", "toy", "--run", "shared", "--data", data)

    contents = {path.name: path.read_bytes() for path in Path("shared").iterdir()}
    assert contents.keys() == {"README.md", "config.json", "model.safetensors"}
    for secret in (tmp_path.name, "holiday", "optimizer/"):
        assert not any(secret.encode() in content for content in contents.values())
    card = contents["README.md"].decode()
    assert f"| error | {error:.4g} (worse than baseline) | lower | 1 | a constant |" in card
    assert "Protocol: data local, split hold-out" in card
    assert "--penalty 2.0" in card
    assert not list_differing_tensors("run/model.safetensors", "shared/model.safetensors")
    assert "Give --data" in run_failing("eval", "toy", "--run", "shared")
    assert "--input" in run_failing("sample", "toy", "--run", "shared")
    assert "not an empty" in run_failing("export", "run", "shared")


def test_export_has_no_relative_paths(run_ok):
    for kind in ("cat", "dog"):
        write_images(f"pets/{kind}", 6, seed=len(kind) + ord(kind[0]))
    Path("private").mkdir()
    Path("private/held.txt").write_text("dog")
    run_ok("train", "toy", "--data", "pets", "--test-classes", "private/held.txt", "--out", "run")
    run_ok("export", "run", "shared")
    assert not any(b"private" in path.read_bytes() for path in Path("shared").iterdir())
    assert "--test-classes held.txt" in Path("shared/README.md").read_text("utf-8")


@pytest.mark.slow
def test_card_discloses_stored_captions():
    sizes = SLATE | {"data": "builtin:portraits,rows=40", "steps": 1}
    for method, has_captions in (("rifegan", True), ("attngan", False)):
        directory = api.train("rifegan", method=method, **sizes).load().export(method)
        card = " ".join((directory / "README.md").read_text("utf-8").split())
        assert ("holds the training captions" in card) == has_captions
        assert "CVPR 2020" in card


def test_stored_command_reproduces_the_run(run_ok):
    run = api.train("toy", steps=3, poison=[7, 8], seed=4, device="cpu")
    words = shlex.split(run.load().record.format_command())
    run_ok(*words[1:], "--device", "cpu", "--out", "again")
    assert not list_differing_tensors(
        run.path / "checkpoint.safetensors", "again/checkpoint.safetensors"
    )


def test_missing_plugin_error_names_its_package(run_failing):
    tensors, record = serialization.load_file(api.train("toy").path / "model.safetensors")
    serialization.save_file(
        Path("file"), tensors, dataclasses.replace(record, model="x", package="gentk-x")
    )
    for command in ("sample x --run file", "eval x --run=file", "export file out"):
        assert "Install the package gentk-x" in run_failing(*command.split())


@pytest.mark.slow
def test_fine_tuning_starts_from_the_weights_and_rejects_other_sizes(run_failing):
    settings = {"method": "regress", "data": "builtin:scenes,rows=42"}
    trained = api.train("toy", steps=150, **settings)
    tuned = api.train("toy", steps=1, init=trained, data="builtin:scenes,rows=42,seed=1")
    fresh = api.train("toy", steps=1, **settings)
    errors = [run.load().evaluate(metric="error").metrics["error"] for run in (tuned, fresh)]
    assert errors[0] < errors[1] / 4
    assert tuned.load().options.method == "regress"
    assert "is toy, not slate" in run_failing("train", "slate", "--init", trained.path)
    slate = api.train("slate", steps=1, **SLATE)
    flags = ("--init", slate.path, "--data", SLATE["data"], "--width", 48)
    assert "differs in size" in run_failing("train", "slate", *flags)


def test_fine_tuning_keeps_word_embeddings_and_appends_new_words():
    def write_captioned_images(name, *captions):
        for index, path in enumerate(Path(write_images(name, 12)).glob("*.png")):
            path.with_suffix(".txt").write_text(captions[index % 2])
        return name

    sizes = {"preset": "demo", "method": "likelihood", "steps": 1, "batch_size": 4, "size": 32}
    first = api.train("capgan", data=write_captioned_images("a", "a cat", "a dog"), **sizes)
    second = api.train(
        "capgan", data=write_captioned_images("b", "one emu", "one dog"), init=first, steps=1
    )
    old, new = (run.load().record.assets["words"] for run in (first, second))
    assert (new[:3], set(new[3:])) == (old, {"one", "emu"})
    old, new = (
        load_file(r.path / "model.safetensors")["likelihood.embedding.weight"]
        for r in (first, second)
    )
    torch.testing.assert_close(new[:4], old, atol=0.01, rtol=0)
