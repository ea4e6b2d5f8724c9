"""Tar shards, NumPy arrays, and the scale of images with more than 8 bits."""

import gzip
import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
from data.samples import encode_image, list_skipped, load_rows, read_tuples, write_files
from PIL import Image

from gentk.data import open_source
from gentk.errors import GentkError

STACK = np.arange(1, 4, dtype=np.uint8).reshape(3, 1, 1, 1) * np.ones((8, 8, 3), np.uint8)


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def encode_tiff(value, dtype):
    return encode_image(np.full((8, 8), value, dtype), format="TIFF")


def test_webdataset_shards_with_repeated_dotted_keys(tmp_path):
    for level, name in enumerate(["train-000000", "train-000001", "val-000000"]):
        members = {"png": encode_image(level), "txt": b"gray %d" % level, "cls": b"7"}
        members["seg.png"] = encode_image(10 + level)
        write_tar(tmp_path / f"{name}.tar", {f"take.v1.0.{k}": v for k, v in members.items()})
    assert read_tuples(tmp_path, split="train") == [
        (0, 10, ["gray 0"], "7"),
        (1, 11, ["gray 1"], "7"),
    ]
    assert read_tuples(tmp_path, split="val") == read_tuples(tmp_path / "val-000000.tar")


def test_tar_members_stay_inside_the_cache(tmp_path):
    archive = write_tar(
        tmp_path / "a.tar", {"../../a.png": encode_image(1), "/b.png": encode_image(2)}
    )
    assert load_rows(archive).names == ["a.png", "b.png"]
    archive.write_bytes(archive.read_bytes()[:520])
    with pytest.raises(GentkError, match="Cannot unpack"):
        open_source(archive)


def test_backup_tar_beside_images_is_ignored(tmp_path):
    write_tar(tmp_path / "backup.tar", {"b.png": encode_image(2)})
    assert read_tuples(write_files(tmp_path, {"a.png": 1})) == [(1,)]


def test_tar_is_rejected_from_the_header_of_an_oversized_member(tmp_path):
    member = tarfile.TarInfo("a.png")
    member.size = 10**9  # no content follows, so reading it would give another error
    write_files(tmp_path, {"a.tar.gz": gzip.compress(member.tobuf())})
    with pytest.raises(GentkError, match="1,000 MB, over 200 times"):
        open_source(tmp_path / "a.tar.gz")


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": STACK, "labels": [2, 0, 1]},
        {"arr_0": STACK.transpose(0, 3, 1, 2), "arr_1": np.eye(3)[[2, 0, 1]]},
        {"x_train": STACK[..., 0], "y_train": [[2], [0], [1]]},
        {"data": STACK / 255, "label": [b"2", b"0", b"1"]},
        {"images": STACK / 127.5 - 1, "labels": [2.0, 0.0, 1.0]},
    ],
)
@pytest.mark.parametrize("suffix", ["npz", "npy"])
def test_arrays_join_by_position(tmp_path, arrays, suffix):
    if suffix == "npz":
        np.savez_compressed(tmp_path / "set.npz", **arrays)
    for name, array in arrays.items() if suffix == "npy" else ():
        np.save(tmp_path / name, array)
    assert read_tuples(tmp_path) == [(1, "2"), (2, "0"), (3, "1")]


def test_pickled_array_is_never_loaded(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    np.savez(tmp_path / "a.npz", images=STACK, labels=np.array([Payload()] * 3))
    assert list_skipped(tmp_path) == ["a.npz/labels"]
    assert not (tmp_path / "unpickled").exists()


def test_arrays_without_images_or_of_unequal_length_are_errors(tmp_path):
    np.savez(tmp_path / "a.npz", images=STACK, labels=[1, 2])
    with pytest.raises(GentkError, match="labels has 2 rows"):
        open_source(tmp_path)
    np.savez(tmp_path / "a.npz", features=np.zeros((3, 64)))
    with pytest.raises(GentkError, match=r"no array of shape .*\(3, 64\)"):
        open_source(tmp_path)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([0, 1024, 4000], np.uint16, [0, 64, 250]),
        ([0, 256, 1023], np.uint16, [0, 64, 255]),
        ([0, 1024, 65535], np.uint16, [0, 4, 255]),
        ([-1024, 0, 3071], np.int32, [0, 64, 255]),
        ([-1, 0.5, 1], np.float32, [0, 191, 255]),
        ([np.nan, 0.25, 0.5], np.float32, [0, 64, 128]),
        ([1000, 1500, 3000], np.float32, [0, 64, 255]),
    ],
)
def test_deep_images_share_one_scale(tmp_path, values, dtype, expected):
    write_files(tmp_path, {f"{i}.tif": encode_tiff(value, dtype) for i, value in enumerate(values)})
    assert read_tuples(tmp_path) == [(level,) for level in expected]


@pytest.mark.parametrize("suffix", ["tif", "npy"])
def test_depth_in_meters_becomes_millimeters(tmp_path, suffix):
    (tmp_path / "depth").mkdir()
    for index, meters in enumerate([0.5, 9.125, 1e10]):
        write_files(tmp_path, {f"images/{index}.png": 1})
        if suffix == "npy":
            np.save(tmp_path / f"depth/{index}", np.full((8, 8, 1), meters))
        else:
            write_files(tmp_path, {f"depth/{index}.tif": encode_tiff(meters, np.float32)})
    assert read_tuples(tmp_path, "depth") == [(500,), (9125,), (0,)]


def test_value_range_flag(tmp_path):
    write_files(tmp_path, {"a.tif": encode_tiff(1100, np.uint16)})
    assert read_tuples(tmp_path, value_range=("image=1000:1400",)) == [(64,)]
    assert read_tuples(tmp_path, reader_version=1) == [(4,)]
    for flag, message in [("image=3:1", "LOW < HIGH"), ("depth=0:1", "has no effect")]:
        with pytest.raises(GentkError, match=message):
            read_tuples(tmp_path, value_range=(flag,))


@pytest.mark.slow
def test_run_stores_its_scale_and_applies_it_to_later_inputs(gentk, run_ok, tmp_path):
    files = {f"set/train/{i}.tif": encode_tiff(4000 - 100 * i, np.uint16) for i in range(8)}
    files |= {
        "set/test/a.tif": files["set/train/2.tif"],
        "set/test/b.tif": encode_tiff(9, np.uint16),
    }
    write_files(tmp_path, files | {"dark.tif": encode_tiff(1023, np.uint16)})
    notices = gentk("train", "toy", "--data", "set", "--steps", 1, "--out", "run").stderr
    assert "Example row: image=train/0.tif" in notices
    assert "two splits (1): train/2.tif = test/a.tif" in notices
    reading = json.loads(Path("run/config.json").read_bytes())["data"]["reading"]
    assert reading["stored_value_range"] == ["image=0.0:4095.0"]
    write_files(tmp_path, {"same.png": 63})
    for name in ("dark.tif", "same.png"):
        run_ok("sample", "toy", "--run", "run", "--input", name, "--out", name[:4])
    first, second = (Image.open(next(Path(n).glob("images/*.png"))) for n in ("dark", "same"))
    assert np.array_equal(first, second)
    assert "two splits (1)" in gentk("data", "convert", "set", "converted").stderr
