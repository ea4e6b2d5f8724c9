import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gentk as api
from gentk.api.run_config import parse_request, resolve_new_config
from runs import read_json_lines, read_result_images, write_images

pytestmark = pytest.mark.slow

SETTINGS = {
    "architecture": "modulated",
    "backbone": "none",
    "width": 6,
    "batch_size": 8,
    "fitness_batch": 4,
}


@pytest.fixture(scope="module")
def color_run(tmp_path_factory):
    """A run on the classes red and blue."""
    directory = tmp_path_factory.mktemp("colors")
    for seed, (label, gains) in enumerate({"red": (1, 0.3, 0.3), "blue": (0.3, 0.3, 1)}.items()):
        for path in write_images(directory / "data" / label, 24, seed=seed).iterdir():
            Image.fromarray((np.asarray(Image.open(path)) * gains).astype(np.uint8)).save(path)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("GENTK_CACHE", str(directory / "cache"))
        api.train("egan", data=directory / "data", out=directory / "run", steps=60, **SETTINGS)
    return directory / "run"


@pytest.fixture
def sample_images(color_run, run_ok):
    def run_sample(output_directory, *flags):
        run_ok("sample", "egan", "--run", color_run, "--out", output_directory, *flags)
        return np.array(read_result_images(Path(output_directory)), int)

    return run_sample


def test_label_selects_class(sample_images):
    red, blue = (sample_images(label, "--label", label) for label in ("Red", "blue"))
    assert (red[..., 0] - red[..., 2]).mean((1, 2)).min() > 20
    assert (blue[..., 2] - blue[..., 0]).mean((1, 2)).min() > 20
    assert {row["label"] for row in read_json_lines("Red/metadata.jsonl")} == {"red"}
    sample_images("all")
    assert {row["label"] for row in read_json_lines("all/metadata.jsonl")} == {"red", "blue"}


def test_truncation_reduces_variance(sample_images):
    stds = [
        sample_images(f"out{value}", "--label", "red", "--truncation", value).std(0).mean()
        for value in (0, 0.5, 1)
    ]
    assert stds[0] < 0.1 < stds[1] < stds[2]  # the class has one component


def test_projected_latents_reproduce_and_interpolate(sample_images):
    targets = sample_images("targets", "-n", 2)
    projections = sample_images("projected", "--input", "targets/images")
    assert np.abs(projections - targets).mean() < min(2, np.abs(targets[0] - targets[1]).mean() / 2)
    latents = ["--latents", "projected/latents.npy"]
    assert np.abs(sample_images("repeated", *latents) - projections).max() <= 1
    frames = sample_images("frames", *latents, "--frames", 3)
    assert len(frames) == 3
    assert np.abs(frames[::2] - projections).max() <= 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--label green", "Choose from: red, blue"),
        ("--frames 3", "no effect without"),
        ("--latents short.npy", "of shape (2, 3)"),
        ("--latents missing.npy", "not a readable .npy file"),
        ("--latents short.npy --truncation 0.5", "--truncation has no effect with --latents"),
        ("--between 1,2 -n 3", "-n has no effect with --between"),
    ],
)
def test_invalid_sample_flags_are_rejected(flags, message, color_run, run_failing):
    np.save("short.npy", np.zeros((2, 3)))
    assert message in run_failing("sample", "egan", "--run", color_run, *flags.split())


def test_eval_scores_memorization_and_labels(color_run, run_ok, untrained_backbones):
    metrics = ["--metric", "memorization", "--metric", "label_accuracy"]
    result = json.loads(run_ok("eval", "egan", "--run", color_run, "--json", *metrics).stdout)
    assert result["metrics"]["memorization"] < result["baselines"]["memorization"] == 1
    assert result["metrics"]["label_accuracy"] > result["baselines"]["label_accuracy"]
    # The plot shows training images, so the report links to it instead of embedding it.
    (plot,) = color_run.glob("plots/*/nearest.png")
    assert plot.relative_to(color_run).as_posix() in (color_run / "report.html").read_text("utf-8")


def test_init_grows_model_and_names_new_layers(color_run, run_ok, sample_images):
    flags = ["--init", color_run, "--size", 64, "--steps", 1, "--out", "grown"]
    assert "generator.levels.32" in run_ok("train", "egan", *flags).stderr
    image = api.load("grown").sample(n=1, label="blue").images[0]
    red, _, blue = np.mean(image, (0, 1))
    assert image.size == (64, 64)
    assert blue > red + 20


@pytest.mark.parametrize(
    ("shapes", "size", "fit"),
    [
        ([(20, 20)], 32, "crop"),
        ([(80, 80)], 64, "crop"),
        ([(600, 400)], 128, "stretch"),
        ([(150, 100), (100, 150)], 64, "crop"),
    ],
)
def test_fast_infers_size_and_fit(shapes, size, fit):
    for index, shape in enumerate(shapes):
        write_images(f"data/{index}", 3, shape, seed=index)
    options = resolve_new_config(parse_request("egan", {"data": "data"})).options
    assert (options.size, options.fit) == (size, fit)


def test_samples_have_aspect_ratio_of_data():
    run = api.train("egan", data=write_images("data", 8, (48, 32)), steps=1, **SETTINGS)
    assert run.load().sample(n=1).images[0].size == (32, 21)
