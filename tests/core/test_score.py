"""`gentk score`, on files that no run wrote."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

import gentk as api
from gentk.scoring import clip
from runs import read_pixels, write_images

REFERENCES = {
    "COCO_val2014_000000000042": ["a dog runs on the grass", "a brown dog is running"],
    "COCO_val2014_000000000007": ["two trains at a station", "a red train waits"],
    "COCO_val2014_000000000100": ["a man rides a bike", "a cyclist on the road"],
}
CANDIDATES = {100: "a man rides a train", 42: "a dog runs on the road", 7: "a red train"}


@pytest.fixture
def captioned_images():
    write_images("real", 3)
    for index, (name, captions) in enumerate(REFERENCES.items()):
        Path(f"real/{index}.png").rename(f"real/{name}.png")
        Path(f"real/{name}.txt").write_text("\n".join(captions))
    return "real"


@pytest.mark.slow
def test_saved_images_score_as_they_did_in_eval(untrained_backbones, run_ok):
    expected = api.train("toy", steps=2).load().evaluate(metric="kid", save_images="saved")
    command = ("score", "saved/generated", "--real", "saved/real")
    result = json.loads(run_ok(*command, "--json").stdout)
    assert list(result["metrics"]) == ["kid", "frechet", "precision", "recall"]
    assert result["metrics"]["kid"] == pytest.approx(expected.metrics["kid"], rel=1e-3)
    assert result["intervals"]["kid"] == pytest.approx(expected.scores[0].interval, rel=1e-3)
    assert result["protocol"]["size"] == 16


def test_pairs_are_matched_by_name_and_scored_at_their_own_size(run_failing):
    write_images("real", 5, size=(30, 20))
    Path("generated").mkdir()
    errors = []
    for index in (4, 1):
        target = read_pixels(f"real/{index}.png").astype(float)
        output = (target + 3 * index).clip(0, 255)
        Image.fromarray(output.astype(np.uint8)).save(f"generated/{index}.bmp")
        errors.append(np.mean((output - target) ** 2))
    result = api.score("generated", "real", metric=["psnr", "vif"])
    assert result.metrics == {"psnr": pytest.approx(np.mean(10 * np.log10(255**2 / np.r_[errors])))}
    assert "41 px" in result.unscored[0].reason

    command = ("score", "generated", "--real", "real", "--metric", "psnr")
    Image.new("RGB", (9, 9)).save("generated/2.png")
    assert "differ in size (9 × 9, 30 × 20)" in run_failing(*command)
    assert api.score("generated", "real", metric="psnr", size=8).protocol["pairs"] == 3
    Path("generated/2.png").rename("generated/other.png")
    assert "other.png matches no file name" in run_failing(*command)


def test_ambiguous_name_is_rejected_unless_its_directory_decides(run_failing):
    for seed, label in enumerate(("cats", "dogs")):
        write_images(f"real/{label}", 2, seed=seed)
    shutil.copytree("real", "generated")
    assert api.score("generated", "real", metric="psnr").metrics == {"psnr": 100}
    message = run_failing("score", "generated/cats", "--real", "real", "--metric", "psnr")
    assert "matches both cats/0.png and dogs/0.png" in message


@pytest.mark.parametrize("file_name", ["results.json", "results.jsonl", "results.CSV"])
def test_captions_score_as_in_pycocoevalcap(captioned_images, run_ok, file_name):
    names = {int(name[-12:]): name for name in REFERENCES}
    contents = {
        "results.json": json.dumps([{"image_id": i, "caption": c} for i, c in CANDIDATES.items()]),
        "results.jsonl": "\n".join(
            json.dumps({"file_name": "x.png", "input": f"{names[i]}.png", "captions": [c]})
            for i, c in CANDIDATES.items()
        ),
        "results.CSV": "File Name;Caption\n"
        + "".join(f"{names[i]}.JPG;{c.capitalize()}.\n\n" for i, c in CANDIDATES.items()),
    }
    Path(file_name).write_text(contents[file_name])
    result = json.loads(run_ok("score", file_name, "--real", captioned_images, "--json").stdout)
    sets = ({i: REFERENCES[names[i]] for i in CANDIDATES}, {i: [c] for i, c in CANDIDATES.items()})
    assert result["metrics"] == pytest.approx(
        {
            "cider": Cider().compute_score(*sets)[0],
            "bleu4": Bleu(4).compute_score(*sets, verbose=0)[0][3],
            "rouge_l": Rouge().compute_score(*sets)[0],
        }
    )
    assert result["baselines"]["cider"] < result["metrics"]["cider"]


def test_clip_score_is_the_clipped_cosine_of_matching_rows(monkeypatch):
    """Both towers map a color to its RGB direction, around gray."""
    colors = {"red": (255, 0, 0), "green": (0, 255, 0), "cyan": (0, 255, 255)}

    class ImageTower(torch.nn.Module):
        def __init__(self, *_, **__):
            super().__init__()
            self.register_buffer("pixel_mean", torch.tensor(0.5))
            self.register_buffer("pixel_deviation", torch.tensor(0.5))
            self.register_buffer("projection", torch.eye(3))

        def forward(self, images):
            return images.mean((2, 3))

    class TextTower:
        width = 3

        def embed_texts(self, texts):
            return (torch.tensor([colors[text] for text in texts]) / 127.5 - 1) / 3**0.5

    monkeypatch.setattr(clip, "load_transformer", ImageTower)
    monkeypatch.setitem(clip.TEXT_ENCODERS, "clip", TextTower)
    Path("generated").mkdir()
    for index, (color, caption) in enumerate([("red", "red"), ("green", "cyan"), ("cyan", "red")]):
        Image.new("RGB", (8, 8), colors[color]).save(f"generated/{index}.png")
        Path(f"generated/{index}.txt").write_text(caption)
    result = api.score("generated", metric="clip_score")
    assert result.metrics["clip_score"] == pytest.approx(100 * (1 + 1 / 3 + 0) / 3, rel=1e-4)
    assert result.baselines["clip_score"] == pytest.approx(100 * (2 + 1 / 3 + 1) / 9, rel=1e-4)


def test_invalid_arguments_are_named(run_failing):
    write_images("generated", 4)
    assert "--real" in run_failing("score", "generated")
    assert "Choose from: kid" in run_failing("score", "generated", "--metric", "fod")
    Path("results.json").write_text('{"a": 1}')
    assert "not a JSON list of rows" in run_failing("score", "results.json", "--real", "generated")
