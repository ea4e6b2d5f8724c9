"""Task inference, training and scoring on supplied pairs, and sampling at the input's size."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps

import gentk as api
from gentk.api.run_config import parse_request, resolve_new_config
from gentk.data import open_source
from gentk_pan import crops
from gentk_pan.model import Pan
from gentk_pan.options import Options
from runs import read_pixels, read_result_images, write_images

TINY = {"backbone": "none", "size": 32, "width": 8, "batch_size": 4, "levels": 2}


def add_noise(image):
    rng = np.random.default_rng(image.getpixel((0, 0)))
    noisy = np.asarray(image) + rng.normal(0, 25, (image.height, image.width, 3))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def compress_jpeg(image):
    image.save(buffer := io.BytesIO(), "JPEG", quality=10)
    return Image.open(buffer)


def write_pairs(degrade, count=8, size=(72, 48)):
    Path("pairs/A").mkdir(parents=True)
    for path in Path(write_images("pairs/B", count, size)).iterdir():
        degrade(Image.open(path)).save(f"pairs/A/{path.name}")
    return "pairs"


@pytest.mark.parametrize(
    ("degrade", "overrides", "expected"),
    [
        (add_noise, {}, "restore"),
        (compress_jpeg, {}, "restore"),
        (lambda image: image.filter(ImageFilter.GaussianBlur(3)), {}, "restore"),
        (lambda image: image.point(lambda level: level // 6), {}, "restore"),
        (ImageOps.invert, {}, "translate"),
        (ImageOps.grayscale, {}, "translate"),
        (lambda image: image.filter(ImageFilter.CONTOUR), {}, "translate"),
        (lambda image: Image.new("RGB", image.size), {}, "translate"),
        (add_noise, {"task": "translate"}, "translate"),
        (add_noise, {"preset": "paper"}, "translate"),
        (ImageOps.invert, {"task": "restore"}, "restore"),
    ],
)
def test_task_is_inferred_from_pairs(degrade, overrides, expected):
    request = parse_request("pan", {"data": write_pairs(degrade), **overrides})
    assert resolve_new_config(request).options.task == expected


def test_untrained_restoration_is_identity():
    images = torch.rand(2, 3, 37, 50)
    model = Pan(Options(task="restore", width=4, levels=2)).eval()
    assert torch.allclose(model(images), images, atol=1e-6)


@pytest.mark.parametrize("max_pixels", [2**26, 2 * 64**2])
@pytest.mark.parametrize("size", [(120, 90), (20, 40)])
def test_crops_are_aligned_and_unscaled(max_pixels, size, monkeypatch):
    monkeypatch.setattr(crops, "_MAX_STORED_PIXELS", max_pixels)
    source = open_source(write_pairs(ImageOps.invert, 2, size))
    rows = source.load("all", columns=["source", "target"], size=32, fit="crop")
    batch = crops.PairedCropSampler(rows, Options(size=32)).sample_crops(4).numpy()
    assert batch.shape == (4, 32, 32, 6)
    assert np.array_equal(batch[..., :3], 255 - batch[..., 3:])
    targets = b"".join(
        read_pixels(f"pairs/B/{index}.png").astype(np.uint8).tobytes() for index in (0, 1)
    )
    assert all(crop[0, :20, 3:].tobytes() in targets for crop in batch)


@pytest.mark.slow
def test_default_training_denoises_at_full_size(run_ok):
    flags = ["--size", 32, "--width", 8, "--steps", 60, "--out", "run"]
    assert (
        "Task: restore" in run_ok("train", "pan", "--data", write_pairs(add_noise), *flags).stderr
    )
    model = api.load("run")
    result = model.evaluate(metric="psnr")
    assert model.options.task == "restore"
    assert result.metrics["psnr"] > result.baselines["psnr"] + 2
    assert {image.size for image in model.sample().images} == {(72, 48)}


@pytest.mark.parametrize("task", ["derain", "desnow", "restore"])
@pytest.mark.slow
def test_supplied_pairs_are_trained_on_and_scored(task):
    model = api.train("pan", data=write_pairs(add_noise), task=task, steps=2, **TINY).load()
    assert model.record.data.columns == ["source", "target"]
    result = model.evaluate(metric="psnr", split="all")
    errors = [
        np.mean(
            (read_pixels(f"pairs/A/{index}.png") * 1.0 - read_pixels(f"pairs/B/{index}.png")) ** 2
        )
        for index in range(8)
    ]
    assert result.protocol["pairs"] == "given"
    assert result.baselines["psnr"] == pytest.approx(
        np.mean(10 * np.log10(255**2 / np.array(errors)))
    )
    name = Path(model.sample(n=1)[0].input).name
    assert model.sample(n=1).images == model.sample(input=f"pairs/A/{name}").images


@pytest.mark.parametrize(
    ("degrade", "expected"), [(compress_jpeg, "the input"), (ImageOps.invert, "the mean target")]
)
def test_baseline_is_the_strongest(degrade, expected, run_ok):
    run = api.train("pan", data=write_pairs(degrade), task="translate", steps=2, **TINY)
    flags = ["--run", run.path, "--metric", "psnr", "--metric", "ssim", "--json"]
    result = json.loads(run_ok("eval", "pan", *flags).stdout)
    assert result["baseline_is"]["psnr"] == expected
    for name in ("psnr", "ssim"):
        assert result["baselines"][name] == max(
            row[name] for row in result["tables"]["baselines"][1:]
        )


def test_similar_frames_use_one_style_and_examples_keep_their_size():
    model = api.train("pan", data=write_pairs(ImageOps.invert), steps=6, **TINY).load()
    for weight in model.network.generator.body.modulation.parameters():
        torch.nn.init.normal_(weight, generator=torch.Generator().manual_seed(0))
    frames = [Image.open("pairs/A/0.png") for _ in range(2)]
    red, green, blue = frames[1].getpixel((0, 0))
    frames[1].putpixel((0, 0), (red ^ 1, green, blue))
    first, other_style, second, _ = np.array(model.sample(input=frames, n=2).images, int)
    assert np.abs(first - second).max() <= 2 < np.abs(first - other_style).max()
    assert {image.size for image in model.sample().images} == {(72, 48)}


def test_label_map_fills_objects_and_their_ignored_outline(run_ok):
    run = api.train("pan", data=write_images("clean", 8), task="inpaint", steps=2, **TINY)
    mask = np.zeros((40, 40), np.uint8)
    mask[8:24, 8:24] = 255
    mask[10:22, 10:22] = 1
    Image.fromarray(mask).save("mask.png")
    flags = ["--input", "clean/0.png", "--mask", "mask.png", "--out", "out"]
    run_ok("sample", "pan", "--run", run.path, *flags)
    changed = (read_result_images(Path("out"))[0] != read_pixels("clean/0.png")).any(2)
    assert changed[mask == 1].mean() > 0.9
    assert not changed[mask == 0].any()
