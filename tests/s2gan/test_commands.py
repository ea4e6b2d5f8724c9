import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runs import read_json_lines, read_pixels, read_result_images, write_images

pytestmark = [pytest.mark.xdist_group("s2gan"), pytest.mark.slow]
DATA = ["--data", "builtin:portraits,rows=60", "--size", 32, "--width", 8, "--batch-size", 8]


@pytest.fixture(scope="module")
def run(tmp_path_factory, run_ok):
    directory = tmp_path_factory.mktemp("s2gan")
    run_ok("train", "s2gan", "--preset", "demo", *DATA, "--steps", 40, "--out", directory)
    return directory


@pytest.fixture
def sample(run, run_ok):
    def sample_results(*flags):
        out = Path(run_ok("sample", "s2gan", "--run", run, *flags).stdout.strip())
        normals = [
            read_pixels(out / row["normals_file_name"])
            for row in read_json_lines(out / "metadata.jsonl")
        ]
        return np.array(read_result_images(out), int), np.array(normals, int), out

    return sample_results


def test_all_stages_run_and_style_latent_changes_images(run, run_ok):
    stages = dict.fromkeys(line["stage"] for line in read_json_lines(run / "metrics.jsonl"))
    assert list(stages) == ["fcn", "sketch", "structure", "style", "fcn-tuning", "joint"]
    result = json.loads(run_ok("eval", "s2gan", "--run", run, "--json").stdout)
    assert result["metrics"]["diversity_style"] > 0.15
    assert "probe" in result["metrics"]
    assert result["metrics"]["memorization"] < result["baselines"]["memorization"]
    assert "could not be downloaded" in result["unscored"]["alignment"]


def test_grid_and_interpolation_fix_one_latent(sample):
    images, normals, _ = sample("--styles", 3, "-n", 2)
    assert np.abs(np.linalg.norm(normals / 127.5 - 1, axis=3) - 1).max() < 0.02
    assert np.abs(normals[:3] - normals[0]).max() <= 1 < np.abs(normals[3] - normals[0]).max()
    interpolated, fixed_normals, out = sample("--walk", "style", "-n", 4)
    assert np.abs(fixed_normals - normals[0]).max() <= 1
    assert np.abs(interpolated[::3] - images[:2]).max() <= 1
    assert Image.open(out / "walk.gif").n_frames == 6
    assert np.abs(sample("--walk", "structure", "-n", 4)[0][::3] - images[::3]).max() <= 1


def test_truncation_reduces_variance(sample):
    stds = [sample("--truncation", value, "-n", 4)[0].std(0).mean() for value in (0, 0.5, 1)]
    assert stds[0] < 0.1 < stds[1] < stds[2]


def test_input_normal_map_is_rendered_in_n_styles(run, sample, run_failing):
    _, (input_normals,), out = sample("-n", 1)
    images, normals, _ = sample("--input", out / "normals/00000.png", "-n", 3)
    assert np.abs(normals - input_normals).max() <= 1
    assert np.abs(images[0] - images[1]).mean() > 1
    assert np.array_equal(sample("--input", out)[0][0], images[0])
    assert "not a normal map" in run_failing(
        "sample", "s2gan", "--run", run, "--input", write_images("image", 1)
    )


def test_alignment_predictor_beats_shuffled_baseline(run, run_ok, untrained_backbones):
    metrics = ["--metric", "alignment", "--metric", "response", "-n", 4]
    result = json.loads(run_ok("eval", "s2gan", "--run", run, *metrics, "--json").stdout)
    angles = {row["degrees"]: row["mean"] for row in result["tables"]["angles"]}
    real, shuffled = angles["real photos"], angles["photos against other rows' normals"]
    assert real < shuffled
    expected = (shuffled - angles["rendered from real normals"]) / (shuffled - real)
    beats_constant = real < angles["the mean normal map"]
    assert result["metrics"].get("alignment_kept") == (
        pytest.approx(expected) if beats_constant else None
    )
    assert 0 < result["metrics"]["response"] <= 1


@pytest.mark.parametrize(
    "flags", ["--mode-seeking 1", "--preset paper", "--preset paper --method rgbn"]
)
def test_other_configurations_train(flags, run_ok, untrained_backbones):
    run_ok("train", "s2gan", *DATA, "--steps", 2, *flags.split(), "--out", "run")
    assert all(line["skipped"] == 0 for line in read_json_lines("run/metrics.jsonl"))


def test_only_dcgan_trains_without_geometry(run_ok, run_failing):
    flags = ["--data", write_images("plain", 6), "--backbone", "none", "--steps", 2, "--size", 32]
    assert "image and depth" in run_failing("train", "s2gan", *flags)
    run_ok("train", "s2gan", *flags, "--method", "dcgan")
    assert "no separate style" in run_failing("sample", "s2gan", "--styles", 2)


def test_structure_and_style_flags_fix_one_latent(sample):
    grid = sample("--styles", 3, "-n", 3)[0]
    assert np.abs(sample("--structure", 1, "-n", 3)[0] - grid[3:6]).max() <= 1
    assert np.abs(sample("--style", 2, "-n", 3)[0] - grid[2::3]).max() <= 1
