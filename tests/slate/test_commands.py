"""The commands on one short run of the CNN recipe."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from capture_check import CaptureChecker
from runs import read_json_lines, read_pixels, read_result_images

pytestmark = [pytest.mark.xdist_group("slate"), pytest.mark.slow]
DATA = "builtin:scenes,objects=2-3,rows=320"


@pytest.fixture(scope="module")
def run(run_ok, tmp_path_factory):
    path = tmp_path_factory.mktemp("slate") / "run"
    sizes = [
        "--size",
        32,
        "--num-slots",
        5,
        "--batch-size",
        8,
        "--fit",
        "crop",
        "--width",
        16,
        "--blocks",
        1,
    ]
    run_ok("train", "slate", "--data", DATA, *sizes, "--steps", 150, "--out", path)
    return path


@pytest.fixture
def sample(run, run_ok):
    def run_sample(*flags, run=run):
        return Path(run_ok("sample", "slate", "--run", run, *flags).stdout.splitlines()[-1])

    return run_sample


def find_saturated_pixels(image):
    """Return the object pixels. The floors are nearly gray."""
    return np.ptp(image.astype(int), axis=-1) > 70


def test_training_learns_object_masks(run, run_ok):
    result = json.loads(run_ok("eval", "slate", "--run", run, "--json").stdout)
    assert result["metrics"]["fg_ari"] > 0.75
    assert result["metrics"]["miou"] > 0.55 > result["baselines"]["miou"]
    assert result["metrics"]["mse"] < result["baselines"]["mse"] / 2


def test_label_maps_have_input_size_and_mark_cropped_pixels(run, sample):
    example = run / "examples" / read_json_lines(run / "examples/metadata.jsonl")[0]["file_name"]
    wide = Image.new("RGB", (150, 96))
    wide.paste(Image.open(example).resize((96, 96), Image.Resampling.BICUBIC), (27, 0))
    wide.save("wide.png")
    directory = sample("--slots", "--input", example, "--input", "wide.png")
    small, large = (
        read_pixels(directory / r["mask_file_name"])
        for r in read_json_lines(directory / "metadata.jsonl")
    )
    assert (small.shape, large.shape) == ((32, 32), (96, 150))
    assert (large[:, :27] == 255).all()
    assert ((large[1::3, 28:123:3] > 0) == (small > 0)).mean() > 0.95


def test_removing_a_slot_removes_its_object_and_keeps_the_rest(sample):
    segmented, edited = sample("--slots"), sample("--remove", 1)
    labels = np.array(
        [
            read_pixels(segmented / r["mask_file_name"])
            for r in read_json_lines(segmented / "metadata.jsonl")
        ]
    )
    before, after = (
        find_saturated_pixels(np.array(read_result_images(directory)))
        for directory in (segmented, edited)
    )
    assert after[before & (labels == 1)].mean() < 0.15
    assert after[before & (labels > 1)].mean() > 0.85


def test_replacement_has_source_image_color(run, sample):
    rows = read_json_lines(run / "examples/metadata.jsonl")
    segmented = sample("--slots", "-n", 8)
    masks = [
        read_pixels(segmented / r["mask_file_name"]) == 1
        for r in read_json_lines(segmented / "metadata.jsonl")
    ]

    def compute_median_colors(directory):
        return np.array(
            [np.median(i[m], 0) for i, m in zip(read_result_images(directory), masks, strict=True)]
        )

    other = run / "examples" / rows[0]["file_name"]
    old, new = (
        compute_median_colors(segmented),
        compute_median_colors(sample("--replace", 1, "--with-image", other, "-n", 8)),
    )
    assert np.abs(new - old[0]).mean() < np.abs(old - old[0]).mean() / 2
    assert len(read_result_images(sample("--replace", 1, "--with-concept", 0, "-n", 2))) == 2


def test_compositions_contain_requested_objects(sample):
    rows = read_json_lines(sample("--compose", "3,7,7", "-n", 4) / "metadata.jsonl")
    assert [row["concepts"] for row in rows] == [[3, 7, 7]] * 4
    covered = [
        find_saturated_pixels(np.array(read_result_images(sample("--objects", n)))).mean()
        for n in (0, 1, 3, 7)
    ]
    assert covered[0] < 0.002
    assert (np.diff(covered) > 0.01).all()
    assert all(
        len(row["concepts"]) > 3
        for row in read_json_lines(sample("--scenes", 2) / "metadata.jsonl")
    )


def test_objects_are_added_one_by_one(sample):
    rows = read_json_lines(sample("--compose", "1,0", "--one-by-one", "-n", 2) / "metadata.jsonl")
    assert [row["concepts"] for row in rows] == [[], [1], [1, 0]] * 2


def test_sampled_tokens_depend_on_seed_and_not_on_batch_size(sample):
    flags = ("--temperature", 1, "-n", 3, "--seed")
    first, again, other = (
        np.array(read_result_images(sample(*flags, *rest)), int)
        for rest in ([1], [1, "--batch-size", 1], [2])
    )
    assert np.abs(first - again).max() <= 1 < np.abs(first - other).max()


def test_rebuilding_library_does_not_modify_run(run, sample, run_failing):
    stored = (run / "model.safetensors").read_bytes()
    assert (
        len({r["concepts"][0] for r in read_json_lines(sample("--concepts") / "metadata.jsonl")})
        == 48
    )
    flags = ("--input", "builtin:towers,rows=20", "--num-concepts", 3, "--cluster-by", "attention")
    rebuilt = sample("--concepts", *flags)
    assert (rebuilt / "grid.png").exists()
    assert len(read_result_images(sample("--compose", 2, "-n", 1, run=rebuilt))) == 1
    assert "concepts 0 to 2" in run_failing("sample", "slate", "--run", rebuilt, "--compose", 3)
    assert (run / "model.safetensors").read_bytes() == stored


def test_arrays_stream_in_order_and_agree_with_the_label_maps(sample):
    directory = sample("--arrays", "--input", DATA, "--split", "all", "--batch-size", 100)
    slots, masks = np.load(directory / "slots.npy"), np.load(directory / "masks.npy")
    assert (slots.shape, masks.shape) == ((352, 5, 69), (352, 5, 32, 32))
    assert not (directory / "images").exists()
    segmented = sample("--slots", "--input", DATA)
    labels = [
        read_pixels(segmented / row["mask_file_name"])
        for row in read_json_lines(segmented / "metadata.jsonl")
    ]
    assert (masks[320:].argmax(1) == labels).mean() > 0.999


def test_rows_without_masks_are_still_scored_for_the_rest(run, run_ok):
    Path("unlabeled").mkdir()
    for row in read_json_lines(run / "examples/metadata.jsonl")[:3]:
        Image.open(run / "examples" / row["file_name"]).save(Path("unlabeled") / row["file_name"])
    result = json.loads(
        run_ok("eval", "slate", "--run", run, "--data", "unlabeled", "--json").stdout
    )
    assert list(result["metrics"]) == ["mse"]
    assert result["unscored"]["miou"] == "the data has no masks"


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--remove 5", "slots 0 to 4"),
        ("--remove 0", "background"),
        ("--replace 1", "--with-image"),
        ("--compose 3,x", "concept IDs"),
        ("--compose 99", "no concept 99"),
        ("--compose 1 --input builtin:towers", "takes no --input"),
        ("--slots --arrays", "different tasks"),
        ("--arrays --temperature 1", "no effect"),
        ("--input absent.png", "absent.png"),
    ],
)
def test_invalid_sample_flags_fail_without_output_directory(
    run, run_failing, flags, expected_message
):
    assert expected_message in run_failing(
        "sample", "slate", "--run", run, "--out", "out", *flags.split()
    )
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--size 50", "multiple of 16"),
        ("--slot-heads 5", "must divide"),
        ("--method mixture --vocabulary 8", "no effect with --method mixture"),
        ("--no-seeding --contact 1", "no effect with --no-seeding"),
    ],
)
def test_invalid_train_option_is_rejected(run_failing, flags, expected_message):
    assert expected_message in run_failing("train", "slate", *flags.split())


@pytest.mark.parametrize(
    "flags",
    [
        "--preset paper --slot-heads 2",
        "--preset paper --method mixture",
        "--no-seeding",
        "--no-sprites",
        "--no-sketch",
        "--tokeniser dvae",
        "--encoder tokens",
        "--size 80 --precision fp32",
    ],
)
def test_extensions_can_be_disabled(run_ok, flags):
    settings = ("--data", "builtin:towers,rows=8", "--size", 16, "--steps", 2, "--batch-size", 2)
    run_ok("train", "slate", *settings, *flags.split())
    assert all(line["skipped"] == 0 for line in read_json_lines("runs/slate-001/metrics.jsonl"))
    for task_flags in (["--remove", 1], ["--concepts"], []):
        assert read_result_images(
            Path(run_ok("sample", "slate", "-n", 1, *task_flags).stdout.strip())
        )


@pytest.mark.parametrize(
    ("flags", "expected_stages"),
    [("--preset fast", {"objects", "slots"}), ("--tokeniser dvae --no-seeding", {"slots"})],
)
def test_stages_are_capturable(run_ok, monkeypatch, flags, expected_stages):
    checker = CaptureChecker(monkeypatch)
    settings = ("--data", "builtin:towers,rows=8", "--size", 16, "--steps", 3, "--batch-size", 2)
    run_ok("train", "slate", *settings, "--blocks", 1, *flags.split())
    assert checker.captured_stages == expected_stages
