"""Long and non-Latin captions, through the commands."""

import json
from pathlib import Path

import pytest
from PIL import Image

import gentk as api
from gentk.scoring.captions import select_constant_caption
from runs import read_json_lines

CAPTIONS = {
    "red": "一个红色圆形",
    "green": "สีเขียว",
    "blue": "the man's t-shirt isn't blue at 3:30",
    "white": " ".join("abcdefghijklmnopqrstuvw"),
}


def write_dataset():
    Path("data").mkdir()
    for index, (color, caption) in enumerate(list(CAPTIONS.items()) * 10):
        image = Image.new("RGB", (32, 32), color)
        image.putpixel((0, 0), (index, 0, 0))
        image.save(f"data/{index}.png")
        Path(f"data/{index}.txt").write_text(caption, "utf-8")


@pytest.mark.slow
def test_memorized_captions_are_generated_verbatim_and_score_as_exact(run_ok):
    write_dataset()
    flags = "--preset demo --method likelihood --size 32 --width 32 --batch-size 8 --steps 150"
    run_ok("train", "capgan", "--data", "data", *flags.split(), "--learning-rate", 0.02)
    run_ok("sample", "capgan", "--input", "data", "--decoding", "greedy", "--out", "out")
    assert {row["captions"][0] for row in read_json_lines("out/metadata.jsonl")} == set(
        CAPTIONS.values()
    )
    result = json.loads(run_ok("eval", "capgan", "--beta", 100, "--no-plots", "--json").stdout)
    assert result["metrics"]["exact"] == 1
    assert result["metrics"]["bleu4"] == pytest.approx(1)
    assert result["metrics"]["novel"] == 0


def test_truncation_is_reported_in_training_and_scoring(run_ok):
    write_dataset()
    flags = "--preset demo --size 32 --width 4 --batch-size 2 --steps 2 --set-batch 2 --length 10"
    assert (
        "limit of 10 tokens" in run_ok("train", "capgan", "--data", "data", *flags.split()).stderr
    )
    outcome = run_ok("sample", "capgan", "--input", "data/0.png", "--score", CAPTIONS["white"])
    assert "Truncated 1 of 1 captions" in outcome.stderr


def test_baseline_caption_is_the_best_constant_answer():
    references = [[("odd", "one")], [("red", "bird")], [("red", "bird")], [("blue", "fish")]]
    assert select_constant_caption(references) == ("red", "bird")


def test_format_1_model_keeps_its_limit_and_tokenizer():
    path = Path(__file__).parents[1] / "formats/1/capgan.safetensors"
    tokenizer = api.load(path).network.vocabulary.tokenizer
    assert (tokenizer.max_length, tokenizer.version) == (20, 1)
