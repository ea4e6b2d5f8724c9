"""Runs and models that a released gentk stored still open, sample and resume."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

import gentk as api
from gentk.runs import serialization
from runs import read_json_lines, read_pixels, read_result_images, write_images

FORMAT_1 = Path(__file__).parent / "1"
MODELS = ["slate", "rifegan", "capgan", "egan", "pan", "tdgan", "s2gan"]
PRESET_RUNS = [(model, preset) for model in MODELS for preset in ("fast", "paper")]
FILE_SOURCES = ["photos", "photos.zip", "profiled", "repeats", "captioned"]


def extract_archive(name):
    with tarfile.open(FORMAT_1 / f"{name}.tar.xz") as archive:
        archive.extractall(filter="data")


def get_unspaced_captions(rows):
    """The stored samples have spaces between Chinese characters."""
    return [[caption.replace(" ", "") for caption in row.get("captions", [])] for row in rows]


def assert_samples_match(directory):
    api.load(directory / "finished", device="cpu").write_samples(n=2, out="actual")
    actual, expected = read_result_images(Path("actual")), read_result_images(directory / "samples")
    assert np.abs(np.array(actual, int) - expected).mean() < 0.5
    actual, expected = (
        read_json_lines(path / "metadata.jsonl") for path in (Path("actual"), directory / "samples")
    )
    assert get_unspaced_captions(actual) == get_unspaced_captions(expected)


def assert_resumes_as_released(directory, **settings):
    """The logged losses depend on the restored weights, optimizer state, rows and noise."""
    model = json.loads((directory / "unfinished/config.json").read_bytes())["model"]
    hardware = {"device": "cpu", "precision": "fp32"}
    run = api.train(model, out=directory / "unfinished", resume=True, **hardware, **settings)
    assert run.finished
    actual, expected = (
        read_json_lines(directory / name / "metrics.jsonl")[-1] | {"seconds": 0, "stage": 0}
        for name in ("unfinished", "finished")
    )
    assert actual == pytest.approx(expected, rel=0.02, abs=0.01)
    assert run.load(device="cpu").sample(n=1).images


@pytest.mark.parametrize("name", MODELS)
def test_format_1_demo_model_gives_the_released_sample(name):
    model = api.load(FORMAT_1 / f"{name}.safetensors", device="cpu")
    inputs = {"input": "builtin:portraits,rows=1"} if model.plugin.spec.needs_input else {}
    if name == "tdgan":  # the tags that the release sampled for this input
        inputs["set"] = ["view=120", "light=front"]
    image = np.asarray(model.sample(n=1, **inputs).images[0], int)
    assert np.abs(image - read_pixels(FORMAT_1 / f"{name}.png")).mean() < 0.5


@pytest.mark.slow
def test_format_1_checkpoint_without_other_files_resumes(run_ok):
    shutil.copytree(FORMAT_1 / "run", "run")
    run_ok("train", "egan", "--out", "run", "--resume")
    assert read_json_lines("run/metrics.jsonl")[-1]["step"] == 8
    assert len(api.load("run").sample(n=3)) == 3


@pytest.mark.parametrize(("model", "preset"), PRESET_RUNS)
@pytest.mark.slow
def test_format_1_run_samples_and_resumes(model, preset, untrained_backbones):
    extract_archive(model)
    assert_samples_match(Path(f"{model}-{preset}"))
    assert_resumes_as_released(Path(f"{model}-{preset}"))


@pytest.mark.parametrize("source", FILE_SOURCES)
@pytest.mark.slow
def test_format_1_run_on_files_keeps_its_rows(source, untrained_backbones):
    """Resuming compares the training rows' fingerprint with the stored one."""
    extract_archive("files")
    assert_samples_match(Path("runs", source))
    assert_resumes_as_released(Path("runs", source), data=source)


def evaluate_stored_run(path, **settings):
    model = api.load(path, device="cpu")
    metric = "exact" if model.record.model == "capgan" else "diversity"
    return model.record.data, model.evaluate(metric=metric, plots=False, **settings)


def relocate_source(run, source):
    """Record `source` in a format-1 run, whose stored path is of another machine."""
    for path in Path(run).glob("*.safetensors"):
        tensors, record = serialization.load_file(path)
        record.data.source = str(Path(source).absolute())
        serialization.save_file(path, tensors, record)


@pytest.mark.parametrize("source", FILE_SOURCES)
@pytest.mark.slow
def test_format_1_run_on_files_keeps_its_held_out_rows(source, untrained_backbones):
    extract_archive("files")
    run = Path("runs", source, "finished")
    stored, with_data = evaluate_stored_run(run, data=source)
    relocate_source(run, source)
    for result in (with_data, evaluate_stored_run(run)[1]):
        if source == "repeats":  # test/copy.png is train/0.png
            assert (result.protocol["rows"], result.excluded_rows) == (stored.held_out_rows - 1, 1)
        else:
            assert result.protocol["fingerprint"] == stored.held_out_fingerprint


def test_format_1_run_recovers_its_training_rows_after_a_file_is_added():
    extract_archive("files")
    shutil.move(write_images("new", 1), "photos")
    os.utime("photos/new/0.png", (2**32, 2**32))
    stored, result = evaluate_stored_run("runs/photos/finished", data="photos")
    assert (result.protocol["rows"], result.excluded_rows) == (4, stored.rows)


def test_format_1_run_with_changed_data_scores_its_examples_or_is_rejected():
    extract_archive("files")
    for path in list(Path("photos").iterdir()):
        path.rename(path.with_stem(path.stem[::-1] + "x"))
    stored, result = evaluate_stored_run("runs/photos/finished", data="photos")
    assert result.protocol["rows"] == stored.held_out_rows
    api.load("runs/photos/finished").export("exported")
    with pytest.raises(api.GentkError, match=r"no row digests.*--split all"):
        evaluate_stored_run("exported", data="photos")
    assert evaluate_stored_run("exported", data="photos", split="all")[1].protocol["rows"] == 30


def test_run_fine_tuned_from_format_1_excludes_the_rows_of_both():
    extract_archive("files")
    relocate_source("runs/photos/finished", "photos")
    run = api.train("egan", init="runs/photos/finished", data="profiled", steps=1)
    assert evaluate_stored_run(run, data="photos")[1].excluded_rows == 27


def test_format_1_run_recognizes_its_rows_with_their_profiles_applied(run_ok):
    extract_archive("files")
    relocate_source("runs/profiled/finished", "profiled")
    run_ok("data", "convert", "profiled", "converted")
    stored, result = evaluate_stored_run("runs/profiled/finished", data="converted")
    assert result.excluded_rows == stored.rows
