import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from runs import read_json_lines, read_pixels, read_result_images, write_images

SMALL = ["--backbone", "none", "--size", 32, "--width", 8, "--batch-size", 4]


def write_inverted_pairs():
    """Write images to A, and their negatives to B."""
    Path("pairs/B").mkdir(parents=True)
    for path in Path(write_images("pairs/A", 40)).iterdir():
        ImageOps.invert(Image.open(path)).save(f"pairs/B/{path.name}")
    return "pairs"


@pytest.mark.slow
def test_translation_is_learned_and_preserves_input_size(run_ok):
    flags = [
        "--steps",
        120,
        "--levels",
        2,
        "--style-size",
        0,
        "--pixel-weight",
        50,
        "--learning-rate",
        0.01,
    ]
    run_ok("train", "pan", "--data", write_inverted_pairs(), *SMALL, *flags)
    result = json.loads(run_ok("eval", "pan", "--json").stdout)
    output, input_psnr, mean = (row["psnr"] for row in result["tables"]["baselines"])
    assert output > mean + 4 > input_psnr + 4
    assert result["protocol"]["pairs"] == "given"

    Path("mixed").mkdir()
    sizes = [(1, 1), (301, 7), (45, 90)]
    for index, size in enumerate(sizes):
        Image.open("pairs/A/0.png").convert("L").resize(size).save(f"mixed/{index}.jpg")
    for scale in ("own", "trained"):
        run_ok("sample", "pan", "--input", "mixed", "--scale", scale, "--out", scale)
        assert [image.shape[1::-1] for image in read_result_images(Path(scale))] == sizes


@pytest.mark.slow
def test_styled_result_is_independent_of_other_inputs(run_ok):
    run_ok("train", "pan", "--data", write_inverted_pairs(), *SMALL, "--steps", 30)
    run_ok("sample", "pan", "--input", "pairs", "--out", "all")
    run_ok("sample", "pan", "--input", "pairs/A/3.png", "-n", 2, "--out", "one")
    first, second = read_result_images(Path("one"))
    assert np.array_equal(first, read_result_images(Path("all"))[3])
    assert not np.array_equal(first, second)


@pytest.mark.slow
def test_desnowing_improves_psnr(run_ok, run_failing):
    run_ok(
        "train",
        "pan",
        "--data",
        write_images("clean", 40),
        "--task",
        "desnow",
        *SMALL,
        "--steps",
        150,
    )
    result = json.loads(
        run_ok("eval", "pan", "--data", write_images("more", 20, seed=1), "--json").stdout
    )
    assert result["metrics"]["psnr"] > result["baselines"]["psnr"] + 1
    assert result["protocol"]["pairs"] == "synthetic"
    assert "no effect" in run_failing("sample", "pan", "--mask", "clean/0.png")
    assert "deterministic" in run_failing("sample", "pan", "--input", "clean/0.png", "-n", 2)


@pytest.mark.parametrize("mask_color", [(255, 255, 255), (255, 0, 0), (1, 1, 1)])
@pytest.mark.slow
def test_inpainting_changes_only_masked_pixels(mask_color, run_ok, run_failing):
    run_ok(
        "train",
        "pan",
        "--data",
        write_images("clean", 8),
        "--task",
        "inpaint",
        *SMALL,
        "--steps",
        2,
    )
    write_images("big", 1, (120, 80))
    mask = np.zeros((80, 120, 3), np.uint8)
    mask[10:30, 70:115] = mask_color
    Image.fromarray(mask).save("mask.png")
    run_ok("sample", "pan", "--input", "big", "--mask", "mask.png", "--out", "out")
    changed = (read_result_images(Path("out"))[0] != read_pixels("big/0.png")).any(2)
    assert not changed[~mask.any(2)].any()
    assert changed[mask.any(2)].mean() > 0.9
    assert "same shape" in run_failing("sample", "pan", "--input", "clean", "--mask", "mask.png")


@pytest.mark.parametrize(
    "flags",
    [
        "--task edges",
        "--task edges --method pix2pix --frozen-weight 1 --pixel-loss l2",
        "--task derain --preset paper --levels 4 --layer-weights 0,0,1,0",
        "--task edges --preset paper --levels 5 --method pix2pix",
        "--task inpaint",
        "--task inpaint --preset paper",
        "--task inpaint --preset paper --method context-encoder",
    ],
)
@pytest.mark.slow
def test_combinations_of_losses_train_and_score(flags, run_ok, untrained_backbones):
    sizes = ["--size", 64, "--width", 4, "--batch-size", 2, "--steps", 2]
    run_ok(
        "train", "pan", "--data", write_images("clean", 8), *sizes, *flags.split(), "--out", "run"
    )
    assert read_json_lines("run/metrics.jsonl")[-1]["skipped"] == 0
    run_ok("sample", "pan", "--run", "run")
    assert "ssim" in run_ok("eval", "pan", "--run", "run", "--metric", "ssim").stdout


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "Give --task"),
        ("--task derain --layer-weights 1,2", "four numbers"),
        ("--task derain --method l1 --margin 2", "no effect with --method l1"),
        ("--task edges --generator bottleneck", "for --task inpaint"),
    ],
)
def test_invalid_flags_are_rejected(flags, message, run_failing):
    assert message in run_failing(
        "train", "pan", "--data", write_images("clean", 4), *flags.split()
    )
