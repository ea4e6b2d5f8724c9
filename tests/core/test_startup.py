"""What `train` inherits, rejects, restores and prints before its first step."""

import json
import shutil
from pathlib import Path

import pytest

import gentk as api
from gentk.api.run_config import parse_request, resolve_new_config
from gentk.plugin.options import format_flag
from gentk.runs.directory import find_newest_run
from runs import list_differing_tensors, write_images

TINY = {"size": 32, "batch_size": 2, "steps": 1, "width": 8}


def test_init_without_data_inherits_the_source_its_split_and_reading_options(run_failing):
    write_images("data/train", 6)
    write_images("data/validation", 12, seed=1)
    first = api.train("toy", data="data", split="validation", name_pattern="{view}", steps=1)
    second = api.train("toy", init=first, steps=1).load().record
    assert second.data == first.load().record.data
    assert "--name-pattern" in second.format_command()
    assert "Give --data" in run_failing("train", "toy", "--init", first.load().export("exported"))
    shutil.rmtree("data")
    assert "name some with --data" in run_failing("train", "toy", "--init", first.path)


@pytest.mark.slow
def test_init_rejects_added_and_removed_layers(run_failing):
    sizes = {"slot_size": 8, "vocabulary": 8, "blocks": 2, **TINY}
    run = api.train("slate", data=write_images("images", 8), preset="paper", **sizes)
    for flags in (("--blocks", 3), ("--blocks", 1), ("--blocks", 3, "--dry-run")):
        assert "has other networks" in run_failing("train", "slate", "--init", run.path, *flags)


@pytest.mark.parametrize(
    "arguments",
    [
        ("toy", "--out", "images"),
        ("toy", "--minutes", 0.001),
        ("toy", "--compile"),
        ("toy", "--data", "images"),
        ("egan", "--batch-size", 1, "--data", "builtin:portraits,rows=8"),
    ],
)
def test_dry_run_reports_the_error_of_a_real_start(arguments, run_failing):
    write_images("images", 2)
    expected = run_failing("train", *arguments).partition(":")[2].partition(":")[0]
    assert expected
    assert expected in run_failing("train", *arguments, "--dry-run")
    assert not Path("runs").exists()


def test_dry_run_writes_no_run(run_ok):
    outcome = run_ok(
        "train", "toy", "--data", write_images("images", 6), "--out", "run", "--dry-run"
    )
    assert json.loads(outcome.stdout)["data"]["splits"] == {"train": 6}
    assert not Path("run").exists()


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"truncated")])
def test_resume_restores_the_model_file_of_a_finished_run(damage, run_ok):
    api.train("toy", data=write_images("images", 6), out="run", steps=2)
    shutil.copy("run/model.safetensors", "expected.safetensors")
    shutil.rmtree("images")
    damage(Path("run/model.safetensors"))
    assert "Restored" in run_ok("train", "toy", "--out", "run", "--resume").stderr
    assert list_differing_tensors("run/model.safetensors", "expected.safetensors") == []


@pytest.mark.slow
def test_summary_names_augmentations_and_the_cropped_fraction(run_ok):
    arguments = [word for name, value in TINY.items() for word in (format_flag(name), value)]
    arguments += ["--data", write_images("images", 6, size=(60, 40)), "--backbone", "none"]
    summary = run_ok("train", "egan", *arguments).stderr
    assert all(text in summary for text in ("--no-flip", "--no-augment", "removes 33%"))
    summary = run_ok("train", "egan", *arguments, "--no-flip", "--fit", "pad").stderr
    assert not any(text in summary for text in ("--no-flip", "Cropping"))


@pytest.mark.parametrize("model", ["slate", "rifegan", "egan", "pan", "tdgan", "s2gan"])
@pytest.mark.slow
def test_named_flags_turn_off_their_augmentations(model, run_ok):
    request = parse_request(model, {"preset": "fast"})
    spec = request.plugin.spec
    augmentations = spec.augmentations(resolve_new_config(request).options)
    assert any(is_active for *_, is_active in augmentations)
    flags = [word for _, off_flag, _ in augmentations for word in off_flag.split()]
    printed = run_ok("train", model, "--preset", "fast", "--dry-run", *flags).stdout
    options = spec.options(**json.loads(printed)["options"])
    assert not any(is_active for *_, is_active in spec.augmentations(options))


def test_save_images_is_rejected_for_a_model_without_image_output(run_failing):
    capgan = Path(__file__).parents[1] / "formats/1/capgan.safetensors"
    assert "has no effect" in run_failing(
        "eval", "capgan", "--run", capgan, "--save-images", "saved"
    )
    assert not Path("saved").exists()


def test_run_in_a_nested_output_directory_is_found():
    run = api.train("toy", out="experiments/night", steps=1)
    assert find_newest_run("toy").path == run.path
