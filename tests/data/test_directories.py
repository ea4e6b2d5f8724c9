"""Layouts that are inferred from the names of files and directories."""

import zipfile

import numpy as np
import pytest
from data.samples import encode_image, list_skipped, load_rows, read_tuples, write_files

from gentk.data import Catalogue, Reader, Reading, Record, archives, open_source
from gentk.errors import GentkError
from gentk.plugin import entry_points, hookimpl


def build_pair(left, right):
    return np.repeat(np.array([[left, right]] * 8, np.uint8), 8, axis=1)


def test_files_come_in_natural_order_and_all_are_accounted_for(tmp_path):
    files = {"10.png": 10, "2.PNG": 2, "c[1].png": 11, "test.png": 12, "train_station.png": 13}
    clutter = {"notes.md": "", "raw.CR2": "", "._2.PNG": "", "__MACOSX/x.png": ""}
    source = open_source(write_files(tmp_path / "set [x]", files | clutter))
    assert read_tuples(source.name) == [(2,), (10,), (11,), (12,), (13,)]
    assert (source.splits, source.has_splits) == ({"train": 5}, False)
    assert (list_skipped(source.name), source.ignored) == (["raw.CR2"], ("notes.md",))


@pytest.mark.parametrize(
    "classes",
    [
        ("cat", "test"),
        ("car", "train"),
        ("mask", "no_mask"),
        ("a", "b", "c"),
        ("drawings", "photos"),
        ("normal", "pneumonia"),
        ("cat", "depth", "dog"),
    ],
)
def test_classes_with_role_or_split_names_stay_classes(tmp_path, classes):
    write_files(tmp_path, {f"{name}/0.png": index for index, name in enumerate(classes)})
    assert read_tuples(tmp_path, split="train") == list(enumerate(classes))


@pytest.mark.parametrize(
    "form",
    ["{split}/{label}", "all/images/{split}/{label}", "{label}/{split}", "{split}/{label}/images"],
)
def test_splits_and_classes_in_any_nesting(tmp_path, form):
    rows = {1: ("Train", "cat"), 2: ("Train", "test"), 3: ("val", "cat")}
    if form.startswith("{label}"):
        rows[2] = ("Train", "dog")
    write_files(
        tmp_path, {form.format(split=s, label=c) + "/0.png": n for n, (s, c) in rows.items()}
    )
    assert read_tuples(tmp_path, split="train") == [(1, "cat"), (2, rows[2][1])]
    assert read_tuples(tmp_path, split="val") == [(3, "cat")]


def test_file_outside_split_directories_counts_as_train(tmp_path):
    source = open_source(write_files(tmp_path, {"train/a.png": 1, "test/a.png": 2, "loose.png": 3}))
    assert source.splits == {"train": 2, "test": 1}
    assert "loose.png" in source.notes[0]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}.jpg", "masks/{}.png"),
        ("{}.png", "Masks/{}.PNG"),
        ("shots/{}.png", "masks/{}_mask.png"),
        ("images/img_{}.png", "masks/mask_{}.png"),
        ("train/rgb/{}.png", "train/masks/{}.png"),
        ("images/train/{}.png", "masks/train/{}.png.png"),
        ("{}.png", "{}_mask.png"),
        ("1/1/{}.png", "1/1/maps/{}-map.png"),
    ],
)
def test_masks_join_by_name(tmp_path, image, mask):
    write_files(
        tmp_path,
        {name.format(n): n + add for n in (1, 2) for name, add in [(image, 0), (mask, 10)]},
    )
    assert read_tuples(tmp_path) == [(1, 11), (2, 12)]


def test_incomplete_sidecars_are_reported(tmp_path):
    files = {
        "images/a.png": 1,
        "images/b.png": 2,
        "normals/a.png": 3,
        "normals/z.png": 4,
        "depth/a.png": 1,
    }
    write_files(tmp_path, files)
    assert read_tuples(tmp_path) == [(1, 257, 3)]
    assert list_skipped(tmp_path) == ["normals/z.png"]
    assert load_rows(tmp_path, "image", "normals").skipped == (("images/b.png", "has no normals"),)
    assert len(load_rows(tmp_path, "image")) == 2


def test_single_image_with_mask_suffix_is_a_row(tmp_path):
    write_files(tmp_path, {"a.png": 1, "b.png": 2, "cat.png": 3, "cat_mask.png": 4})
    assert read_tuples(tmp_path) == [(1,), (2,), (3,), (4,)]


@pytest.mark.parametrize("text", ["images/{}.txt", "images/{}.png.txt", "captions/{}.TXT"])
def test_caption_sidecars(tmp_path, text):
    captions = {
        text.format("a"): "un café\r\n\r\n two \r\n".encode("utf-16"),
        text.format("z"): "x",
    }
    write_files(tmp_path, {"images/a.png": 1, "images/b.png": 2, **captions})
    assert read_tuples(tmp_path) == [(1, ["un café", "two"])]
    assert list_skipped(tmp_path) == [text.format("z")]


def test_side_by_side_pairs_in_either_direction(tmp_path):
    write_files(tmp_path, {"train/1.png": build_pair(0, 200), "test/1.png": build_pair(3, 4)})
    assert read_tuples(tmp_path, split="train") == [(0, 200)]
    assert read_tuples(tmp_path, split="train", direction="b-to-a") == [(200, 0)]
    assert (load_rows(tmp_path, split="train", size=3).read("source", [0]) == 0).all()
    assert load_rows(tmp_path).get_crop(0).size == (8, 8)
    assert open_source(tmp_path, Reading(pairs="none")).columns == ("image",)


def test_two_to_one_images_keep_the_image_column(tmp_path):
    write_files(tmp_path, {"1.png": build_pair(1, 2)})
    assert open_source(tmp_path).columns == ("image", "source", "target")
    assert open_source(tmp_path / "1.png").columns == ("image",)
    assert read_tuples(tmp_path / "1.png", pairs="side-by-side") == [(1, 2)]


@pytest.mark.parametrize(
    "forms",
    [
        ("A/{}.png", "B/{}.jpg"),
        ("trainA/{}_A.png", "trainB/{}_B.png"),
        ("train/a/{}.png", "train/b/{}.png"),
        ("input/train/{}.png", "target/train/{}.png"),
    ],
)
def test_directories_pair_by_name_not_by_position(tmp_path, forms):
    first, second = forms
    write_files(
        tmp_path,
        {first.format(n): n for n in (1, 2, 3)} | {second.format(n): 10 * n for n in (2, 3)},
    )
    assert read_tuples(tmp_path, split="train") == [(2, 20), (3, 30)]
    assert list_skipped(tmp_path) == [first.format(1)]


def test_unpaired_directories_are_rejected(tmp_path):
    write_files(tmp_path, {"trainA/1.png": 1, "trainB/2.png": 2})
    with pytest.raises(GentkError, match="unpaired"):
        open_source(tmp_path)
    write_files(tmp_path, {"testA/1.png": 3, "testB/1.png": 4})
    assert read_tuples(tmp_path, split="test") == [(3, 4)]
    with pytest.raises(GentkError, match=r"train directories .* unpaired"):
        open_source(tmp_path).partition(columns=["source", "target"], size=8, fit="crop")


def test_tags_from_names(tmp_path):
    coil = write_files(tmp_path / "coil", {"obj1__100.png": 2, "obj1__5.png": 1})
    assert read_tuples(coil) == [(1, "obj1", "5"), (2, "obj1", "100")]
    eth = write_files(tmp_path / "eth", {"1/1/cup3-090-045.png": 1})
    assert read_tuples(eth, "label", "identity", "view") == [("cup", "cup3", "090-045")]
    own = write_files(tmp_path / "own", {"ann/left.2.png": 1, "odd.png": 2})
    pattern = "{identity}/{light}.*"
    assert read_tuples(own, "identity", "light", name_pattern=pattern)[0] == ("ann", "left")
    for pattern, message in [
        ("x{a}", "fits no file"),
        ("x", "names no tag"),
        ("{a}{a}", "not valid"),
    ]:
        with pytest.raises(GentkError, match=message):
            load_rows(own, name_pattern=pattern)


def test_zip_matches_its_directory_and_extracts_inside_the_cache(tmp_path):
    archive = tmp_path / "set.ZIP"
    with zipfile.ZipFile(archive, "w") as opened:
        opened.writestr("set\\cat\\1.png", encode_image(1))
        opened.writestr("../../set/dog/1.png", encode_image(2))
    assert read_tuples(archive) == [(1, "cat"), (2, "dog")]
    archive.write_bytes(archive.read_bytes()[:100])
    with pytest.raises(GentkError, match="Cannot unpack"):
        open_source(archive)


def test_zip_over_expansion_limit_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "_MIN_EXPANSION_LIMIT", 1000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr("a.png", bytes(10**6))
    with pytest.raises(GentkError, match="200 times"):
        open_source(tmp_path / "a.zip")


def test_symlinks_are_followed_except_cycles(tmp_path):
    root = write_files(tmp_path / "set", {"a.png": 1, "../elsewhere/b.png": 2})
    try:
        (root / "more").symlink_to(tmp_path / "elsewhere")
    except OSError:
        pytest.skip("this account cannot make links")
    (root / "loop").symlink_to(root)
    (root / "gone.png").symlink_to(root / "nothing")
    rows = load_rows(root)
    assert (rows.names, list(dict(rows.skipped))) == (["a.png", "more/b.png"], ["gone.png"])


def test_a_plugin_adds_a_source(monkeypatch):
    def read(location, reading):
        records = [Record(str(n), {"point": (n, -n)}) for n in range(3)]
        return Catalogue("line", records) if location.spec == "builtin:line" else None

    class Plugin:
        @hookimpl
        def gentk_datasets(self):
            return [Reader("line", read)]

    plugins = [entry_points.PluginModule("line", "line", Plugin())]
    monkeypatch.setattr(entry_points, "load_plugin_modules", lambda: plugins)
    assert load_rows("builtin:line").read("point", [2]).tolist() == [[2, -2]]
