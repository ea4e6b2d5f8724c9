"""Rows whose captions name a side or mention text are never flipped."""

from pathlib import Path

import pytest
import torch
from PIL import Image

import gentk as api
from gentk.data.orientation import is_orientation_dependent
from gentk.training import flip_horizontally


@pytest.mark.parametrize(
    "caption",
    [
        "a bird facing LEFT",
        "the rightmost cube",
        "top-left corner",
        "ein Vogel auf der linken Seite",
        "un oiseau à gauche",
        "un pájaro a la derecha",
        "um pássaro à esquerda",
        "un uccello a sinistra",
        "птица слева",
        "左边的鸟",
        "右を向く鳥",
        "왼쪽의 새",
        "นกทางซ้าย",
        "बाईं ओर पक्षी",
        "طائر على اليسار",
        "a mug that says hello",
        "a stop sign",
        'a shirt with "OPEN" on it',
        "a shirt with 'OPEN' on it",
        "牌子上写着你好",
    ],
)
def test_side_or_text_caption_is_detected(caption):
    assert is_orientation_dependent(caption)


@pytest.mark.parametrize(
    "caption",
    ["a bright, upright bird", "a textured design", "the dog's and the cats' bowls", "红色的鸟"],
)
def test_other_caption_is_not_detected(caption):
    assert not is_orientation_dependent(caption)


def write_dataset():
    """Each image is white on the left. The red rows have a caption that names a side."""
    Path("data").mkdir()
    for index in range(12):
        image = Image.new("RGB", (32, 32), "red" if index % 2 else "blue")
        image.paste("white", (0, 0, 16, 32))
        image.putpixel((0, 0), (index, 0, 0))
        image.save(f"data/{index}.png")
        Path(f"data/{index}.txt").write_text("a flag\n" + "white on the left" * (index % 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("rifegan", {"backbone": "none"}),
        ("rifegan", {"backbone": "resnet18"}),  # caches the features of each view
        ("egan", {"backbone": "none", "fitness_batch": 4}),
        ("s2gan", {"method": "dcgan"}),
        ("slate", {"encoder": "cnn", "slot_size": 8, "num_slots": 3}),
        ("pan", {"task": "edges", "levels": 3}),
        ("pan", {"task": "derain", "levels": 3}),
    ],
)
def test_training_flips_only_unprotected_rows(model, options, monkeypatch, untrained_backbones):
    flipped_colors = set()

    def record_flips(batch, probabilities):
        result = flip_horizontally(batch, probabilities)
        column = "image" if "image" in batch else "target"
        for before, after in zip(batch[column], result[column], strict=True):
            if not torch.equal(before, after):
                flipped_colors.add("red" if before[0].mean() > before[2].mean() else "blue")
        return result

    for name in ("gentk_pan.pairs", "gentk_s2gan.reals", "gentk_slate.training"):
        monkeypatch.setattr(f"{name}.flip_horizontally", record_flips)
    monkeypatch.setattr("gentk.training.feature_cache.flip_horizontally", record_flips)
    write_dataset()
    api.train(model, data="data", steps=2, size=32, width=8, batch_size=8, **options)
    assert flipped_colors == (set() if options.get("task") == "derain" else {"blue"})
