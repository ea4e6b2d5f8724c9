import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runs import read_json_lines, read_result_images, write_images

pytestmark = [pytest.mark.xdist_group("tdgan"), pytest.mark.slow]
POSITIONS, SHADES = ["5", "10", "20"], ["dark", "light"]


@pytest.fixture(scope="module")
def run(tmp_path_factory, run_ok):
    """An object is a colored rectangle, tagged by position and background. Some tags are empty."""
    directory, lines = tmp_path_factory.mktemp("tdgan"), ["file_name;Identity;Position;Shade"]
    (directory / "data").mkdir()
    for identity, color in enumerate(np.random.default_rng(0).integers(0, 256, (40, 3))):
        for position in POSITIONS:
            for shade in SHADES:
                pixels = np.full((32, 32, 3), 30 if shade == "dark" else 220, np.uint8)
                pixels[8:24, int(position) : int(position) + 10] = color
                Image.fromarray(pixels).save(
                    directory / "data" / (name := f"{identity}-{position}-{shade}.png")
                )
                lines.append(f"{name};{identity};{position if len(lines) % 11 else ''};{shade}")
    (directory / "data/metadata.csv").write_text("\n".join(lines))
    flags = [
        "--tags",
        "Identity, position,shade",
        "--size",
        32,
        "--width",
        8,
        "--steps",
        200,
        "--learning-rate",
        0.008,
        "--no-augment",
        "--adversarial",
        0,
    ]
    run_ok("train", "tdgan", "--data", directory / "data", *flags, "--out", directory / "run")
    return directory / "run"


@pytest.fixture
def sample(run, run_ok):
    def run_sample(*flags, input_name="3-5-dark.png"):
        input_flags = ["--input", run.parent / "data" / input_name] if input_name else []
        out = Path(
            run_ok("sample", "tdgan", "--run", run, *input_flags, *flags).stdout.splitlines()[-1]
        )
        return (
            read_json_lines(out / "metadata.jsonl"),
            np.array(read_result_images(out), float),
            out,
        )

    return run_sample


def test_edits_of_unseen_objects_are_accurate_and_preserve_identity(run, run_ok):
    result = json.loads(run_ok("eval", "tdgan", "--run", run, "--json").stdout)
    assert result["metrics"]["mse"] < result["baselines"]["mse"] / 2
    assert result["metrics"]["edit_accuracy"] > 0.8
    assert result["baseline_is"]["edit_accuracy"] == "the training mean"
    assert result["metrics"]["identity"] > 0.7
    assert [row["target position"] for row in result["tables"]["mse_by_position"]] == [
        *POSITIONS,
        "(all)",
    ]
    assert len(list(run.glob("plots/*/*.png"))) == 2


def test_two_sweeps_make_a_grid_that_holds_each_setting(sample):
    rows, grid, out = sample("--sweep", "shade", "--sweep", "position")
    assert [row["tags"] for row in rows] == [
        {"shade": s, "position": p} for s in SHADES for p in POSITIONS
    ]
    assert Image.open(out / "sweep-1.gif").n_frames == 10
    (row,), (image,), _ = sample("--set", "position=20", "--set", "Shade=Light")
    assert row["tags"] == {"position": "20", "shade": "light"}
    assert np.abs(image - grid[5]).max() <= 1
    assert image[:4].mean() > 180


def test_interpolation_joins_two_values(sample):
    _, ends, _ = sample("--sweep", "shade")
    rows, frames, _ = sample("--set", "shade=dark", "--towards", "shade=light", "--frames", 5)
    assert [row["share"] for row in rows] == [0, 0.25, 0.5, 0.75, 1]
    assert np.abs(frames[::4] - ends).max() <= 1


def test_copy_predict_and_from_tags(run, sample):
    _, (copied,), _ = sample("--copy", f"shade={run.parent / 'data/9-20-light.png'}")
    assert copied[:4].mean() > 150
    (row,), _, _ = sample("--predict", input_name="9-20-light.png")
    assert (row["tags"]["position"], row["tags"]["shade"]) == ("20", "light")
    rows, images, _ = sample("--from-tags", "--set", "shade=dark", "-n", 3, input_name=None)
    assert all(row["tags"].keys() == {"identity", "position", "shade"} for row in rows)
    assert images[:, :4].mean() < 70


def test_appearance_follows_the_identity(run, sample):
    edits = ["--set", "position=20", "--set", "shade=dark"]
    other_path = run.parent / "data/9-20-light.png"
    _, copied, _ = sample(*edits, "--copy", f"identity={other_path}")
    _, direct, _ = sample(*edits, input_name=other_path.name)
    assert np.abs(copied - direct)[:, 10:22, 22:28].mean() < 12
    identity = sample("--from-tags", "-n", 1, input_name=None)[0][0]["tags"]["identity"]
    _, frames, _ = sample(*edits, "--towards", f"identity={identity}", "--frames", 2)
    _, own, _ = sample(*edits)
    _, tagged, _ = sample(*edits, "--from-tags", "--set", f"identity={identity}", input_name=None)
    assert np.abs(frames - np.concatenate([own, tagged])).max() <= 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--set position=7", "The model knows: 5, 10, 20."),
        ("--set view=5", "Choose from: identity, position, shade."),
        ("--set position", "needs a factor and a value"),
        ("--set position=5 --sweep position", "specified twice"),
        ("--predict --sweep position", "cannot be combined"),
    ],
)
def test_invalid_edits_are_rejected(run, flags, message, run_failing):
    assert message in run_failing("sample", "tdgan", "--run", run, *flags.split())


def test_tags_must_be_columns(run, run_failing):
    assert "identity, position, shade" in run_failing(
        "train", "tdgan", "--data", run.parent / "data", "--tags", "pose"
    )
    assert "--name-pattern" in run_failing("train", "tdgan", "--data", write_images("plain", 4))


def test_one_tag_without_identities(run, run_ok):
    run_ok(
        "train",
        "tdgan",
        "--data",
        run.parent / "data",
        "--tags",
        "shade",
        "--size",
        32,
        "--steps",
        3,
    )
    run_ok("sample", "tdgan", "--sweep", "shade", "-n", 2, "--out", "out")
    assert len(read_json_lines("out/metadata.jsonl")) == 4
    result = json.loads(run_ok("eval", "tdgan", "--json").stdout)
    assert "edit_accuracy" in result["metrics"]
    assert "mse" in result["unscored"]
