"""Parquet, saved datasets and `datasets` objects."""

import socket

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.samples import encode_image, load_rows, read_tuples, write_files

from gentk.data import open_source
from gentk.errors import GentkError


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("used the network"))


def build_image_cell(gray, path=None):
    return {"bytes": encode_image(gray), "path": path}


def write_parquet(file, **columns):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), file, row_group_size=2)
    return file


def build_labeled_dataset(*grays):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])}
    columns = {"img": [build_image_cell(gray) for gray in grays], "label": [1, -1, 0][: len(grays)]}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def test_shards_and_splits(tmp_path):
    root = tmp_path / "set [x]"
    for name, gray in [
        ("train-00001-of-00002", 2),
        ("train-00000-of-00002", 1),
        ("val", 3),
        ("train_station", 4),
    ]:
        write_parquet(root / "data" / f"{name}.parquet", image=[build_image_cell(gray)])
    assert open_source(root).splits == {"train": 2, "validation": 1, "train_station": 1}
    assert read_tuples(root, split="train") == [(1,), (2,)]
    assert not open_source(root / "data/val.parquet").has_splits


def test_one_row_per_caption_is_grouped_and_nothing_else_is(tmp_path):
    images = [
        build_image_cell(1),
        build_image_cell(2),
        build_image_cell(1),
        build_image_cell(3),
        build_image_cell(2),
    ]
    write_parquet(tmp_path / "a.parquet", jpg=images, text=list("abcde"))
    assert read_tuples(tmp_path / "a.parquet") == [(1, ["a", "c"]), (2, ["b", "e"]), (3, ["d"])]
    assert len(load_rows(write_parquet(tmp_path / "b.parquet", jpg=images))) == 5


def test_cells_of_every_kind(tmp_path):
    write_files(tmp_path, {"a.png": 1})
    images = [
        {"bytes": None, "path": "a.png"},
        build_image_cell(2),
        None,
        {"bytes": b"junk", "path": "x.png"},
    ]
    write_parquet(
        tmp_path / "a.parquet", photo=images, Age=[3.0, None, 1, 1], vector=[[0.0] * 4] * 4
    )
    assert read_tuples(tmp_path) == [(1, "3"), (2, None)]
    assert [reason for _, reason in load_rows(tmp_path).skipped] == [
        "has no image",
        "is not an image in a known format",
    ]


def test_multiple_image_columns_require_a_flag(tmp_path):
    file = write_parquet(tmp_path / "a.parquet", day=[encode_image(1)], night=[encode_image(2)])
    with pytest.raises(GentkError, match=r"day, night.*--column image=NAME"):
        open_source(file)
    assert read_tuples(file, column=("source=night", "target=day")) == [(2, 1)]


def test_parquet_of_file_names_and_unrelated_parquet(tmp_path):
    write_files(tmp_path, {"train/a.png": 1, "test/a.png": 2})
    stray = write_parquet(tmp_path / "scores.parquet", score=[1])
    assert open_source(tmp_path).layout == "image folder"
    stray.unlink()
    for split in ("train", "test"):
        write_parquet(tmp_path / split / "metadata.parquet", file_name=["a.png"], text=[split])
    assert read_tuples(tmp_path, split="test") == [(2, ["test"])]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"PAR1 cut short", "cannot be read"), (b"version https://git-lfs.github.com", "Git LFS")],
)
def test_a_broken_shard_is_named(tmp_path, content, message):
    with pytest.raises(GentkError, match=rf"train\.parquet .*{message}"):
        open_source(write_files(tmp_path, {"train.parquet": content}))


@pytest.mark.slow
def test_saved_and_in_memory_datasets(tmp_path):
    splits = datasets.DatasetDict(
        train=build_labeled_dataset(1, 2, 3).select([2, 1, 0]), valid=build_labeled_dataset(4)
    )
    splits.save_to_disk(tmp_path)
    for source in (tmp_path, splits, open_source(splits).name):
        assert read_tuples(source, split="train") == [(3, "cat"), (2, None), (1, "dog")]
        assert read_tuples(source, split="validation") == [(4, "dog")]
    assert not open_source(splits["valid"]).has_splits
    assert read_tuples(tmp_path / "valid") == [(4, "dog")]


@pytest.mark.parametrize("typed", ["data/brids", "./data/brids", "brids", "none/a.zip", "a/b/c"])
def test_mistyped_path_fails_without_a_hub_request(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(write_files(tmp_path, {"data/birds/a.png": 1}))
    hint = "Did you mean data.birds" if "data" in typed else "Check the path"
    with pytest.raises(GentkError, match=f"does not exist. {hint}"):
        open_source(typed)
