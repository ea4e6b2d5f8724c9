import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from runs import read_json_lines

COLORS = ["red", "green", "blue", "yellow"]


def write_color_images(directory):
    """Write 48 solid-color images, with one to seven captions per image."""
    directory.mkdir()
    for index in range(48):
        color = COLORS[index % 4]
        image = Image.new("RGB", (48, 32), color)
        image.putpixel((20, 16), (5 * index, 0, 0))
        image.save(directory / f"{index}.png")
        nouns = ["wall", "card", "flag", "sheet", "sky", "door", "tile"][: 1 + index % 7]
        (directory / f"{index}.txt").write_text("".join(f"A {color} {noun}.\n" for noun in nouns))
    return directory


@pytest.fixture(scope="module")
def run(tmp_path_factory, run_ok):
    directory = tmp_path_factory.mktemp("capgan")
    data = write_color_images(directory / "data")
    sizes = [
        "--steps",
        150,
        "--batch-size",
        32,
        "--size",
        32,
        "--width",
        32,
        "--adversarial-share",
        0.1,
    ]
    run_ok(
        "train", "capgan", "--preset", "demo", "--data", data, *sizes, "--out", directory / "run"
    )
    return directory / "run"


pytestmark = [pytest.mark.xdist_group("capgan"), pytest.mark.slow]


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("", 5),
        ("-n 9 --beta 3", 9),
        ("--decoding beam -n 3", 3),
        ("--decoding greedy --captioner likelihood", 1),
    ],
)
def test_captions_are_correct_sorted_and_printed(run, flags, count, run_ok):
    image_path = run.parent / "data/2.png"
    printed = run_ok(
        "sample", "capgan", "--run", run, "--input", image_path, *flags.split(), "--out", "out"
    ).stdout
    (row,) = read_json_lines("out/metadata.jsonl")
    assert len(row["captions"]) == count
    assert row["captions"][0].startswith("a blue ")
    assert row["log_probabilities"] == sorted(row["log_probabilities"], reverse=True)
    assert [line.strip() for line in printed.splitlines()[1:-1]] == row["captions"]
    assert Image.open(f"out/{row['file_name']}").size == (32, 21)


@pytest.mark.parametrize("flags", [[], ["--score", "a red wall"]])
def test_image_unlike_the_training_data_is_flagged(run, flags, run_ok):
    Path("images").mkdir()
    Image.new("RGB", (48, 32), "blue").save("images/blue.png")
    Image.new("RGB", (48, 32), "magenta").save("images/magenta.png")
    outcome = run_ok("sample", "capgan", "--run", run, "--input", "images", *flags, "--out", "out")
    blue, magenta = read_json_lines("out/metadata.jsonl")
    assert (blue["out_of_distribution"], magenta["out_of_distribution"]) == (False, True)
    assert blue["novelty"] <= 1 < magenta["novelty"]
    assert "magenta.png is unlike the training data" in outcome.stderr
    assert "blue.png" not in outcome.stderr


def test_captions_do_not_depend_on_other_inputs(run, run_ok):
    for name, source in (("one", "data/7.png"), ("all", "data")):
        run_ok("sample", "capgan", "--run", run, "--input", run.parent / source, "--out", name)
    assert (
        read_json_lines("all/metadata.jsonl")[7]["captions"]
        == read_json_lines("one/metadata.jsonl")[0]["captions"]
    )


def test_nearly_identical_inputs_get_the_same_captions_for_a_seed(run, run_ok):
    Path("frames").mkdir()
    for index in range(3):
        image = Image.new("RGB", (32, 32), "blue")
        image.putpixel((9, 9), (index, 0, 255))
        image.save(f"frames/{index}.png")
    caption_sets = []
    for seed in (0, 1):
        flags = f"--input frames --beta 0.5 --seed {seed} --out out{seed}"
        run_ok("sample", "capgan", "--run", run, *flags.split())
        rows = read_json_lines(f"out{seed}/metadata.jsonl")
        caption_sets.append({frozenset(row["captions"]) for row in rows})
    assert [len(sets) for sets in caption_sets] == [1, 1]
    assert caption_sets[0] != caption_sets[1]


def test_the_discriminator_prefers_the_true_caption(run, run_ok, run_failing):
    command = ["sample", "capgan", "--run", run, "--input", run.parent / "data/0.png"]
    outcome = run_ok(
        *command, "--score", "a red wall", "--score", "a blue zebra wall", "--out", "out"
    )
    matched_score, mismatched_score = read_json_lines("out/metadata.jsonl")[0]["scores"]
    assert matched_score > mismatched_score + 0.2
    assert "zebra" in outcome.stderr
    assert "knows no word" in run_failing(*command, "--score", "zebra")
    assert "one caption" in run_failing(*command, "--decoding", "greedy", "-n", 2)


def test_eval_tabulates_both_models_and_references(run, run_ok):
    result = json.loads(run_ok("eval", "capgan", "--run", run, "--json").stdout)
    rows = {row["captions"]: row for row in result["tables"]["diversity"]}
    assert len(rows) == 10
    assert rows["adversarial, sample, 5 of 5"]["div2"] == result["metrics"]["div2"]
    assert rows["likelihood, beam, 1 of 5"]["div2"] is None
    assert rows["people, 5 of 5"]["novel"] == 0
    curve = [
        row["div2"] for row in result["tables"]["trade_off"] if row["captioner"] == "likelihood"
    ]
    assert curve[0] > curve[-1]
    assert {path.name for path in run.glob("plots/*/*.png")} == {
        "trade-off.png",
        "count-ratios.png",
    }


@pytest.mark.parametrize(
    "flags",
    [
        "--backbone dinov2 --size 42 --set-size 1 --no-feature-matching",
        "--preset paper --backbone resnet18 --size 32 --least-count 1 --critic-steps 2",
    ],
)
def test_ablations_train_and_evaluate_without_training_data(flags, run_ok, untrained_backbones):
    data = write_color_images(Path("data"))
    run_ok("train", "capgan", "--data", data, "--steps", 3, "--width", 16, *flags.split())
    shutil.copytree(data, "other", ignore=shutil.ignore_patterns("[1-4]?.*"))
    shutil.rmtree(data)
    result = json.loads(run_ok("eval", "capgan", "--data", "other", "--no-plots", "--json").stdout)
    assert "cider" in result["metrics"]
    assert "moved or changed" in result["unscored"]["novel"]


def test_missing_backbone_error_suggests_backbone_none(run_failing):
    assert "--backbone none" in run_failing(
        "train", "capgan", "--data", write_color_images(Path("data"))
    )
