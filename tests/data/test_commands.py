"""`gentk data inspect` and `gentk data convert`."""

import json

import datasets
import numpy as np
import pytest
from data.samples import AWKWARD, generate_noise, load_rows, read_tuples, write_files
from PIL import Image

from gentk.data import as_datasets, open_source


def test_inspect_accounts_for_every_file(gentk):
    report = json.loads(gentk("data", "inspect", AWKWARD, "--json").stdout)
    assert (report["splits"], report["columns"]) == ({"train": 21}, ["image"])
    assert {entry["file"] for entry in report["skipped"]} == {
        "empty.jpg",
        "lfs_pointer.jpg",
        "truncated.jpg",
    }
    assert report["sizes"] == {"96x64": 21}
    assert "slate" in report["models"]


def test_inspect_reports_captions_duplicates_and_example_grid(gentk, tmp_path):
    files = {"train/[b].png": 1, "train/[b].txt": "one\ntwo", "train/c.png": 2, "test/d.png": 1}
    arguments = (
        "data",
        "inspect",
        write_files(tmp_path / "set", files),
        "--sheet",
        tmp_path / "s.png",
    )
    shown = gentk(*arguments).stdout
    assert "train 2, test 1" in shown
    assert "2 each in 1 rows" in shown
    assert "train: train/[b].png = test: test/d.png" in shown
    with Image.open(tmp_path / "s.png") as sheet:
        assert (np.asarray(sheet) == 2).any()
    assert "exists already" in gentk(*arguments).stderr


@pytest.mark.slow
def test_convert_is_lossless_and_upright(gentk, tmp_path):
    result = gentk("data", "convert", AWKWARD, tmp_path / "out")
    assert "Git LFS" in result.stderr
    assert (
        load_rows(tmp_path / "out", size=96, fit="pad").fingerprint
        == load_rows(AWKWARD, size=96, fit="pad").fingerprint
    )
    dataset = datasets.Dataset.from_parquet(
        str(tmp_path / "out/train.parquet"), cache_dir=str(tmp_path)
    )
    assert {(row["image"].mode, row["image"].size) for row in dataset} == {("RGB", (96, 64))}


@pytest.mark.parametrize("flags", [(), ("--size", "6", "--fit", "pad")])
def test_convert_keeps_every_column_and_row(gentk, tmp_path, flags):
    files = {
        "images/train/cat/a.png": generate_noise(8, 12, 3),
        "images/train/cat/a.txt": "é\ntwo",
        "masks/train/cat/a.png": generate_noise(8, 12),
        "depth/train/cat/a.png": generate_noise(8, 12) * np.uint16(255),
        "images/test/dog/b.png": 2,
    }
    source, out = write_files(tmp_path / "set", files), tmp_path / "out"
    assert gentk("data", "convert", source, out, *flags).exit_code == 0
    assert sorted(file.name for file in out.iterdir()) == ["test.parquet", "train.parquet"]
    assert (
        load_rows(out, size=6, fit="pad").fingerprint
        == load_rows(source, size=6, fit="pad").fingerprint
    )
    assert read_tuples(out, "image", "label", split="test") == [(2, "dog")]


def test_convert_renders_built_in_scenes(gentk, tmp_path):
    gentk("data", "convert", "builtin:towers,rows=3", tmp_path, "--size", "16")
    expected = load_rows("builtin:towers,rows=3", split="train", size=16)
    assert load_rows(tmp_path, split="train", size=16).fingerprint == expected.fingerprint


def test_failed_convert_modifies_no_files(gentk, tmp_path):
    source = write_files(tmp_path / "set", {"a.png": 1})
    old = write_files(tmp_path / "old", {"test.parquet": b"mine"})
    broken = write_files(tmp_path / "broken", {"a.png": b""})
    for arguments, message in [
        ((source, old), "exists already"),
        ((source, source / "out"), "is inside the source"),
        ((source, old / "test.parquet"), "Cannot write"),
        ((source, tmp_path / "new", "--fit", "pad"), "without --size"),
        ((broken, tmp_path / "new"), "a.png is empty"),
    ]:
        result = gentk("data", "convert", *arguments)
        assert result.exit_code == 1
        assert message in result.stderr
    assert (old / "test.parquet").read_bytes() == b"mine"
    assert not list((tmp_path / "new").iterdir())


@pytest.mark.slow
def test_a_source_becomes_datasets_with_gentks_columns(tmp_path):
    files = {"train/a.png": 1, "train/a.txt": "one\ntwo", "test/b.png": 2, "test/b.txt": "three"}
    splits = as_datasets(open_source(write_files(tmp_path / "set", files)))
    assert isinstance(splits, datasets.DatasetDict)
    assert splits["train"][0]["captions"] == ["one", "two"]
    assert np.array_equal(splits["test"][0]["image"], Image.open(tmp_path / "set/test/b.png"))
