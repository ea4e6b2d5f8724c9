"""A model trained on grayscale images generates grayscale images, whatever its plugin."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import gentk as api
from gentk.report import Tile
from gentk.sampling import Animation, Result, Sheet
from gentk.sampling.grayscale import convert_output
from runs import read_pixels, write_images


def write_grayscale_images(directory, count=12):
    for path in Path(write_images(directory, count)).iterdir():
        Image.open(path).convert("L").save(path)
    return directory


def get_max_chroma(image):
    return np.ptp(np.asarray(image), axis=-1).max()


def train_tinted_model(data):
    model = api.train("toy", data=data, steps=2).load()
    model.network[-1].bias.data = torch.tensor([2.0, 0.5, -1.0])
    return model


@pytest.mark.slow
def test_third_party_samples_and_scored_images_are_grayscale(untrained_backbones):
    model = train_tinted_model(write_grayscale_images("gray"))
    assert get_max_chroma(model.sample().images) == 0
    model.evaluate(metric="kid", save_images="scored")
    assert get_max_chroma([read_pixels(path) for path in Path("scored/generated").iterdir()]) == 0
    assert api.load(model.export("export")).record.grayscale


def test_color_training_images_keep_color():
    write_grayscale_images("mixed")
    write_images("mixed", 4)
    assert get_max_chroma(train_tinted_model("mixed").sample().images) > 0


def test_preview_is_grayscale():
    options = {"preset": "demo", "size": 32, "width": 4, "batch_size": 2, "fitness_batch": 2}
    run = api.train("egan", data=write_grayscale_images("gray"), steps=2, **options)
    preview = read_pixels(max((run.path / "previews").glob("*.png")))
    assert get_max_chroma(preview[45:160, 15:130]) == 0  # inside the first tile


@pytest.mark.parametrize(("direction", "expected"), [("a-to-b", True), ("b-to-a", False)])
@pytest.mark.slow
def test_target_column_decides_for_pairs(direction, expected):
    write_images("pairs/A", 12)
    write_grayscale_images("pairs/B")
    options = {"backbone": "none", "size": 32, "width": 4, "levels": 2, "batch_size": 2}
    model = api.train("pan", data="pairs", direction=direction, steps=4, **options).load()
    assert (get_max_chroma(model.sample().images) == 0) == expected


def test_conversion_skips_tiles_with_keep_color():
    red = torch.tensor([0.9, 0.0, 0.0]).view(3, 1, 1)
    tiles = [Tile(red), Tile(red, keep_color=True)]
    for converted in (
        convert_output(Result(tiles=tiles)).tiles,
        convert_output(Sheet("sheet", [tiles])).rows[0],
        convert_output(Animation("animation", tiles)).frames,
    ):
        assert converted[0].image.flatten().tolist() == pytest.approx([0.3] * 3)
        assert converted[1].image is red
