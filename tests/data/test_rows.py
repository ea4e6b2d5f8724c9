"""The cache, hold-outs, saved rows and the built-in scenes."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from data.samples import encode_image, generate_noise, load_rows, read_tuples, write_files
from hypothesis import given, settings
from hypothesis import strategies as st

from gentk.data import indexed_source, open_source
from gentk.data.holdout import select_holdout_indices
from gentk.errors import GentkError


@pytest.fixture
def cache(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("own-cache")
    monkeypatch.setenv("GENTK_CACHE", str(directory))
    return directory


def run_python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def partition_source(source, size=8, **options):
    return open_source(source).partition(columns=["image"], size=size, fit="crop", **options)


def test_any_change_refreshes_the_cache_and_replaces_the_old_copy(tmp_path, cache):
    file = write_files(tmp_path, {"a.bmp": encode_image(1, format="BMP")}) / "a.bmp"
    assert read_tuples(tmp_path) == [(1,)]
    before = file.stat()
    file.write_bytes(encode_image(2, format="BMP"))
    if os.name == "posix":  # the same size and date, as `cp -p` leaves them
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_tuples(tmp_path) == [(2,)]
    assert read_tuples(write_files(tmp_path, {"b.png": 3})) == [(2,), (3,)]
    file.unlink()
    assert read_tuples(tmp_path) == [(3,)]
    assert len(list(cache.rglob("image.npy"))) == 1


def test_concurrent_loads_decode_once(tmp_path, monkeypatch):
    write_files(tmp_path, {f"{n}.png": n for n in range(20)})
    decode_image, calls = indexed_source.decode_image, []
    monkeypatch.setattr(
        indexed_source, "decode_image", lambda *args: calls.append(1) or decode_image(*args)
    )
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(read_tuples, [tmp_path] * 3)) == [[(n,) for n in range(20)]] * 3
    assert len(calls) == 20


@pytest.mark.slow
def test_killed_cache_build_is_discarded(tmp_path, cache):
    write_files(tmp_path, {f"{n}.png": n for n in range(5)})
    code = (
        "import os, sys, numpy; from gentk.data import open_source\n"
        "numpy.save = lambda *_: os._exit(9)\n"
        "open_source(sys.argv[1]).load('all', columns=['image'], size=8, fit='crop')"
    )
    assert run_python(code, tmp_path).returncode == 9
    assert read_tuples(tmp_path) == [(n,) for n in range(5)]
    assert len(list(cache.rglob("image.npy"))) == 1


def test_cache_problems_name_their_remedy(tmp_path, cache, monkeypatch):
    load_rows(write_files(tmp_path, {"a.png": 1}))
    next(cache.rglob("image.metadata.npy")).write_bytes(b"")
    with pytest.raises(GentkError, match=r"corrupt\. Delete"):
        load_rows(tmp_path)
    monkeypatch.setenv("GENTK_CACHE", str(tmp_path / "a.png"))
    with pytest.raises(GentkError, match="set GENTK_CACHE"):
        load_rows(tmp_path)


@pytest.mark.slow
def test_loading_imports_no_heavy_library(tmp_path):
    code = (
        "import sys, gentk.data.reading\n"
        "assert not {'numpy', 'PIL'} & set(sys.modules)\n"
        "gentk.data.open_source(sys.argv[1]).load('all', columns=['image'], size=8, fit='crop')\n"
        "assert not {'torch', 'datasets', 'pyarrow'} & set(sys.modules)"
    )
    assert run_python(code, write_files(tmp_path, {"a.png": 1})).stderr == ""


def test_fingerprint_follows_content_alone(tmp_path):
    first = write_files(tmp_path / "first", {"a.png": 1, "a.txt": "one"})
    copy = shutil.copytree(first, tmp_path / "copy", copy_function=shutil.copy)
    assert load_rows(copy).fingerprint == load_rows(first).fingerprint
    edited = {
        load_rows(write_files(copy, edit)).fingerprint
        for edit in ({}, {"a.png": 2}, {"a.txt": "two"})
    }
    assert len(edited) == 3


def test_hold_out_keeps_identities_and_duplicates_together(tmp_path):
    write_files(tmp_path, {f"obj{n // 2}__{n % 2}.png": n for n in range(40)})
    training, held = partition_source(tmp_path)
    assert (len(training), len(held), held.split, held.columns) == (36, 4, "hold-out", ("image",))
    assert len({name.split("__")[0] for name in held.names}) == 2
    assert partition_source(tmp_path, size=4)[1].names == held.names
    twice = write_files(tmp_path / "twice", {f"{n}.png": n // 2 for n in range(40)})
    training, held = partition_source(twice)
    assert not set(training.get_digests("image")) & set(held.get_digests("image"))


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 40), st.none() | st.integers(0, 20)), min_size=1))
def test_holdout_never_divides_a_group(rows):
    ties = list(zip(*rows, strict=True))
    held = set(select_holdout_indices([str(row) for row in range(len(rows))], ties))
    assert held
    for values in ties:
        inside = {values[row] for row in held} - {None}
        assert all(row in held for row, value in enumerate(values) if value in inside)


def test_holdout_is_capped_and_uniform_with_repeated_names():
    held = select_holdout_indices(["image.png"] * 25_000, [])
    assert len(held) == 2000
    assert 11_000 < np.mean(held) < 14_000


def test_partition_prefers_test_then_validation(tmp_path):
    write_files(tmp_path, {"train/a.png": 1, "train/b.png": 2})
    with pytest.raises(GentkError, match="too few rows"):
        partition_source(tmp_path)
    assert partition_source(write_files(tmp_path, {"val/a.png": 3}))[1].split == "validation"
    assert partition_source(write_files(tmp_path, {"test/a.png": 4}))[1].split == "test"
    assert partition_source(tmp_path, split="all")[1].split == "hold-out"
    with pytest.raises(GentkError, match="train, validation, test, all"):
        load_rows(tmp_path, split="tset")
    with pytest.raises(GentkError, match=r"no column mask\. It has: image"):
        load_rows(tmp_path, "mask")


@pytest.mark.parametrize("columns", [(), ("mask", "depth"), ("image", "label")])
def test_saved_rows_read_back_the_same(tmp_path, columns):
    files = {}
    for n, label in enumerate(["cat", "dog", "test"]):
        files[f"images/{label}/0.png"] = generate_noise(8, 8, 3, seed=n)
        files[f"images/{label}/0.txt"] = f"é {n}\nmore"
        files[f"masks/{label}/0.png"] = [
            generate_noise(8, 8),
            generate_noise(8, 8, 3),
            generate_noise(8, 8) * np.uint16(9),
        ][n]
        files[f"depth/{label}/0.png"] = generate_noise(8, 8, seed=n) * np.uint16(251)
    rows = load_rows(write_files(tmp_path / "set", files), *columns).take([2, 0, 1])
    rows.save(tmp_path / "saved")
    again = load_rows(tmp_path / "saved")
    assert (again.columns, again.fingerprint) == (rows.columns, rows.fingerprint)


def test_points_are_read_and_saved(tmp_path):
    write_files(tmp_path / "set", {"metadata.jsonl": '{"point": [0.1, -2]}\n{"point": [3, 4]}\n'})
    load_rows(tmp_path / "set").save(tmp_path / "saved")
    points = load_rows(tmp_path / "saved").read("point", [0, 1])
    assert points.tolist() == np.float32([[0.1, -2], [3, 4]]).tolist()


def test_scenes_follow_their_settings():
    source = open_source("builtin:scenes,objects=1,rows=20")
    training, test = source.partition(columns=source.columns, size=24, fit="crop")
    assert (len(training), len(test)) == (20, 16)
    assert set(np.unique(training.read("mask", range(20)))) == {0, 1}
    assert all(captions[-1].startswith("one object") for captions in test.values("captions"))
    both = load_rows(source.name, size=24)
    assert both.get_digests("image") == training.get_digests("image") + test.get_digests("image")
    other = load_rows(source.name + ",seed=1", size=24)
    assert len({*both.get_digests("image"), *other.get_digests("image")}) == 72


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("scnes", "builtin:scenes"),
        ("scenes,size=3", "no setting 'size=3'"),
        ("towers,objects=4-2", "ascending range"),
        ("mirror,objects=99", "ascending range"),
        ("scenes,rows=0", "rows must be between"),
    ],
)
def test_wrong_scene_settings_are_explained(spec, message):
    with pytest.raises(GentkError, match=message):
        open_source(f"builtin:{spec}")
