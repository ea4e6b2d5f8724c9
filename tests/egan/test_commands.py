import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runs import (
    list_differing_tensors,
    read_json_lines,
    read_result_images,
    run_torchrun,
    write_images,
)

pytestmark = pytest.mark.slow

SMALL = ["--width", 8, "--batch-size", 4, "--steps", 3]
DEMO = [
    "--preset",
    "demo",
    "--architecture",
    "light",
    "--data",
    "builtin:portraits,rows=40",
    *SMALL,
]


def test_ring_is_learned_and_plotted(run_ok):
    run_ok(
        "train", "egan", "--data", "builtin:ring8,rows=2000", "--steps", 2500, "--evolve-every", 8
    )
    result = json.loads(run_ok("eval", "egan", "--json").stdout)
    assert result["metrics"]["modes"] == 8
    assert result["metrics"]["high_quality"] > 0.5 > 10 * result["baselines"]["high_quality"]
    assert {p.name for p in Path("runs").glob("*/plots/*/*.png")} == {
        "mutations.png",
        "quality.png",
    }

    run_ok("sample", "egan", "-n", 50, "--out", "out")
    radii = [np.hypot(*row["point"]) for row in read_json_lines("out/metadata.jsonl")]
    assert len(radii) == 50
    assert np.median(radii) == pytest.approx(2 / 1.414, abs=0.05)
    assert Image.open("out/training.gif").n_frames > 10
    assert Path("out/grid.png").exists()


def test_points_keep_their_own_units(run_ok):
    Path("points").mkdir()
    rows = np.random.default_rng(0).normal([5000, -300], 40, (200, 2)).tolist()
    Path("points/metadata.jsonl").write_text("".join(f'{{"point": {row}}}\n' for row in rows))
    run_ok("train", "egan", "--data", "points", "--steps", 30)
    run_ok("sample", "egan", "--out", "out")
    sample_mean = np.mean([row["point"] for row in read_json_lines("out/metadata.jsonl")], 0)
    assert sample_mean == pytest.approx([5000, -300], abs=200)
    result = json.loads(run_ok("eval", "egan", "--json").stdout)
    assert "precision" in result["metrics"]
    assert "unknown" in result["unscored"]["modes"]


def test_interpolation_passes_through_the_chosen_results(run_ok, run_failing):
    run_ok("train", "egan", *DEMO)
    run_ok("sample", "egan", "-n", 8, "--out", "all")
    run_ok("sample", "egan", "--between", "3,7,1", "--frames", 4, "--out", "frames")
    samples, frames = read_result_images(Path("all")), read_result_images(Path("frames"))
    assert len(frames) == 7
    assert np.abs(np.array(frames[::3], int) - [samples[3], samples[7], samples[1]]).max() <= 1
    assert Image.open("frames/interpolation.gif").n_frames == 12

    run_ok("sample", "egan", "-n", 8, "--seed", 1, "--out", "other")
    seeds = [
        {row["seed"] for row in read_json_lines(f"{f}/metadata.jsonl")} for f in ("all", "other")
    ]
    assert not seeds[0] & seeds[1]
    assert "two or more seeds" in run_failing("sample", "egan", "--between", "3")
    assert "needs a model trained" in run_failing("sample", "egan", "--label", "ship")


@pytest.mark.parametrize("flags", ["--population 3", "--preset paper", "--method wgan-gp"])
def test_fewer_images_than_one_iteration_reads(flags, run_ok, untrained_backbones):
    run_ok(
        "train", "egan", "--data", write_images("few", 5), *SMALL, *flags.split(), "--out", "run"
    )
    assert read_json_lines("run/metrics.jsonl")[-1]["skipped"] == 0


def test_a_population_stays_the_same_in_two_processes():
    outcome = run_torchrun({".": ("train", "egan", *DEMO, "--population", 2, "--evolve-every", 1)})
    assert outcome.returncode == 0, outcome.stderr
    assert list_differing_tensors("replica-0.safetensors", "replica-1.safetensors") == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--size 48", "32, 64, 128 or 256"),
        ("--method dcgan --population 2", "no effect with --method dcgan"),
        ("--data builtin:ring8 --architecture dcgan", "is for images"),
        ("--data builtin:ring8 --augment", "no effect"),
        ("--data builtin:ring8,modes=3", "no setting"),
    ],
)
def test_impossible_flags_are_rejected(flags, message, run_failing):
    assert message in run_failing("train", "egan", *flags.split())
