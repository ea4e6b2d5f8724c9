"""Long, non-Latin and out-of-vocabulary captions, through the commands."""

from pathlib import Path

import pytest
from PIL import Image

import gentk as api
from runs import read_json_lines

pytestmark = [pytest.mark.xdist_group("rifegan-captions"), pytest.mark.slow]
CAPTIONS = ["a " * 22 + "red", "a " * 22 + "green", "一个蓝色圆形", "the man's t-shirt"]
TRAIN_FLAGS = ("--preset", "demo", "--size", 32, "--width", 4, "--steps", 2, "--batch-size", 2)


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("captions")
    for index in range(20):
        Image.new("RGB", (32, 32), (12 * index, 0, 0)).save(directory / f"{index}.png")
        (directory / f"{index}.txt").write_text("\n".join(CAPTIONS), "utf-8")
    return directory


@pytest.fixture(scope="module")
def run(data_directory, tmp_path_factory, run_ok):
    path = tmp_path_factory.mktemp("rifegan") / "run"
    outcome = run_ok("train", "rifegan", "--data", data_directory, *TRAIN_FLAGS, "--out", path)
    assert "limit: 23 tokens" in outcome.stderr
    return path


def test_long_captions_stay_distinct_and_are_retrieved_verbatim(run, run_ok):
    flags = ("--caption", "red", "--num-captions", 5, "--out", "out")
    run_ok("sample", "rifegan", "--run", run, *flags)
    (row,) = read_json_lines("out/metadata.jsonl")
    assert {entry["caption"] for entry in row["retrieved"]} == set(CAPTIONS)


def test_attention_has_one_entry_per_chinese_character(run, run_ok):
    flags = ("--caption", "蓝色圆形", "--no-enrich", "--words", 9, "--out", "out")
    run_ok("sample", "rifegan", "--run", run, *flags)
    (row,) = read_json_lines("out/metadata.jsonl")
    assert {word for word, _ in row["words"][0]["words"]} == set("蓝色圆形")


def test_unknown_prompt_lines_are_skipped_and_truncated_lines_counted(run, run_ok, run_failing):
    command = ("sample", "rifegan", "--run", run, "--prompts", "prompts.txt")
    Path("prompts.txt").write_text(f"red\nzebra\n---\n{'a ' * 24}\n")
    stderr = run_ok(*command, "--out", "out").stderr
    assert "Skipped 2 of 4 prompts" in stderr
    assert "'zebra'" in stderr
    assert "Truncated 1 of 2 captions" in stderr
    assert len(read_json_lines("out/metadata.jsonl")) == 2
    Path("prompts.txt").write_text("zebra\n")
    assert "no word of any line in prompts.txt" in run_failing(*command)


def test_explicit_length_reports_truncation_in_every_command(data_directory, run_ok):
    data_flags = ("--data", data_directory)
    training = run_ok("train", "rifegan", *data_flags, *TRAIN_FLAGS, "--length", 6)
    sampling = run_ok("sample", "rifegan", "--input", data_directory)
    scoring = run_ok("eval", "rifegan", "--metric", "matcher_accuracy")
    assert "Truncated 20 of 20 captions" in sampling.stderr
    assert "limit of 6 tokens" in training.stderr
    assert "limit of 6 tokens" in scoring.stderr


def test_format_1_model_keeps_its_limit_and_tokenizer():
    path = Path(__file__).parents[1] / "formats/1/rifegan.safetensors"
    tokenizer = api.load(path).network.vocabulary.tokenizer
    assert (tokenizer.max_length, tokenizer.version) == (18, 1)
