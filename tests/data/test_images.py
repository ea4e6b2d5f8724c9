"""Pixels: every form of image file, masks, depth, and fitting to a square."""

import struct
import sys
import zlib

import numpy as np
import pytest
from data.samples import AWKWARD, encode_image, generate_noise, load_rows, read_tuples, write_files
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from gentk.data import Crop, compute_label_map, decoding, open_source
from gentk.data.crop import compute_crop_boxes
from gentk.errors import GentkError

REFERENCE = Image.open(AWKWARD / "reference.png").convert("RGB")
EXACT = [
    "reference.png",
    "lossless.webp",
    "rgb16.png",
    "png_named_as.jpg",
    "animated.gif",
    "train_station [1] é.png",
    "rgba.png",
    "palette_transparent.png",
    "grey.png",
    "grey_alpha.png",
]
TOLERANCES = {
    **dict.fromkeys(EXACT, 0),
    **dict.fromkeys(["grey16.png", "grey16.tif", "grey16_big_endian.tif", "grey_float.tif"], 1),
    **dict.fromkeys(["UPPER.JPG", "cmyk.jpg", "grey.jpg", "exif_mirrored.jpg"], 2),
    **dict.fromkeys(["exif_rotated_90.jpg", "exif_rotated_180.jpg"], 2),
    "lossy.webp": 4,
}


def compute_mean_error(first, second):
    return np.abs(np.asarray(first, float) - np.asarray(second, float)).mean()


@pytest.mark.parametrize("name", TOLERANCES)
def test_awkward_file_gives_its_listed_result(name):
    expected = REFERENCE.convert("L").convert("RGB") if name.startswith("grey") else REFERENCE
    rows = load_rows(AWKWARD / name, size=96, fit="pad")
    assert compute_mean_error(rows.read("image", [0])[0, 16:80], expected) <= TOLERANCES[name]
    assert rows.get_crop(0) == Crop((96, 64), (0, -16, 96, 80))


def test_unreadable_files_are_named_also_from_the_cache():
    for _ in range(2):
        rows = load_rows(AWKWARD)
        reasons = dict(rows.skipped)
        assert len(rows) == len(TOLERANCES)
        assert set(reasons) == {"empty.jpg", "lfs_pointer.jpg", "truncated.jpg"}
        assert "Git LFS" in reasons["lfs_pointer.jpg"]


def test_mostly_unreadable_is_an_error(tmp_path):
    write_files(tmp_path, {"a.png": 1, "b.png": b"", "c.png": b"junk"})
    with pytest.raises(GentkError, match=r"2 of 3 .* b\.png is empty"):
        load_rows(tmp_path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("extent", [12_500, 100_000])
def test_oversized_image_is_rejected_from_its_header(tmp_path, extent):
    content = bytearray(encode_image(0))
    content[16:24] = struct.pack(">II", extent, extent)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    write_files(tmp_path, {"a.png": 1, "huge.png": bytes(content)})
    assert "150 megapixels" in dict(load_rows(tmp_path).skipped)["huge.png"]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "tif", "webp", "png", "avif"])
def test_reduced_decoding_matches_a_full_one_in_every_orientation(tmp_path, orientation, suffix):
    exif = Image.Exif()
    exif[274] = orientation
    file = tmp_path / f"a.{suffix}"
    quick = {"speed": 10} if suffix == "avif" else {}
    REFERENCE.resize((301, 203)).save(file, exif=exif, **quick)
    with Image.open(file) as image:
        upright = ImageOps.exif_transpose(image)
    rows = load_rows(file, size=16)
    assert rows.get_crop(0).size == upright.size
    assert compute_mean_error(rows.read("image", [0])[0], ImageOps.fit(upright, (16, 16))) < 2


def test_heic_loads_or_names_its_extra(tmp_path, monkeypatch):
    heif = pytest.importorskip("pillow_heif")
    heif.from_pillow(REFERENCE).save(tmp_path / "a.HEIC", quality=95)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "pillow_heif", None)
        decoding._register_heif.cache_clear()
        with pytest.raises(GentkError, match=r"gentk-cli\[heic\]"):
            load_rows(tmp_path)
    decoding._register_heif.cache_clear()
    rows = load_rows(tmp_path, size=96, fit="pad")
    assert compute_mean_error(rows.read("image", [0])[0, 16:80], REFERENCE) < 4


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_masks_and_depth_keep_their_values_and_alignment(tmp_path, fit):
    inside = np.zeros((40, 60), bool)
    inside[8:24, 16:36] = True
    files = {
        "images/a.png": inside.astype(np.uint8) * 255,
        "masks/a.png": inside.astype(np.uint16) * 300,
        "depth/a.png": inside[::2, ::2].astype(np.uint16) * 40_001,
    }
    rows = load_rows(write_files(tmp_path, files), size=20, fit=fit)
    image, mask, depth = (rows.read(column, [0])[0] for column in ("image", "mask", "depth"))
    assert set(np.unique(mask)) == {0, 300}
    assert set(np.unique(depth)) == {0, 40_001}
    assert ((image[..., 0] > 127) == (mask > 0)).mean() > 0.97
    assert ((depth > 0) == (mask > 0)).mean() > 0.97


def test_palette_and_color_masks_have_distinct_labels(tmp_path):
    colors = np.array([[0, 0, 0], [255, 255, 255], [0, 0, 255], [255, 0, 0]], np.uint8)
    indices = np.arange(64, dtype=np.uint8).reshape(8, 8) % 4
    write_files(tmp_path, {"images/a.png": 1, "images/b.png": 2, "masks/b.png": colors[indices]})
    palette = Image.fromarray(indices)
    palette.putpalette(colors.tobytes())
    palette.save(tmp_path / "masks/a.png")
    first, second = load_rows(tmp_path).read("mask", [0, 1])
    assert (first == indices).all()
    assert second[0, 0] == 0
    assert len(np.unique(second)) == 4


def test_jpeg_masks_are_binary_or_rejected(tmp_path):
    half = np.repeat(np.array([[0, 255]] * 16, np.uint8), [7, 9], axis=1)
    masks = {
        "masks/a.jpg": encode_image(half, format="JPEG"),
        "masks/b.jpg": encode_image(half // 2, format="JPEG"),
    }
    rows = load_rows(
        write_files(tmp_path, {"images/a.png": 1, "images/b.png": 2, **masks}), size=16
    )
    assert (rows.read("mask", [0])[0] == half).all()
    assert "save masks as PNG" in dict(rows.skipped)["masks/b.jpg"]


def test_mask_with_other_aspect_ratio_is_skipped(tmp_path):
    files = {
        "images/a.png": 1,
        "masks/a.png": 1,
        "images/b.png": 2,
        "masks/b.png": encode_image(2, (8, 16)),
    }
    write_files(tmp_path, files)
    assert "different shapes" in dict(load_rows(tmp_path).skipped)["images/b.png"]
    assert read_tuples(tmp_path, fit="stretch") == [(1, 1), (2, 2)]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(1, 50), st.integers(1, 50), st.sampled_from(["crop", "pad", "stretch"]))
def test_label_map_is_the_argmax_per_original_pixel(width, height, fit):
    size = 12
    left, top, right, bottom = box = compute_crop_boxes((0, 0, width, height), size, fit)[2]
    centers = np.arange(size, dtype=np.float32) + 0.5
    across, down = np.meshgrid(centers, centers)
    # Scores that are linear in position, which bilinear sampling reproduces exactly.
    labels = compute_label_map(np.stack([across, down + 0.013]), Crop((width, height), box))
    x = (np.arange(width) + 0.5 - left) * size / (right - left)
    y = (np.arange(height)[:, None] + 0.5 - top) * size / (bottom - top)
    margin = y.clip(0.5, size - 0.5) + 0.013 - x.clip(0.5, size - 0.5)
    expected = np.where((x < 0) | (x >= size) | (y < 0) | (y >= size), 255, margin > 0)
    assert ((labels == expected) | (abs(margin) < 1e-4)).all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(TOLERANCES)), st.integers(0, 400), st.binary(min_size=1, max_size=4))
def test_corrupt_files_decode_or_are_skipped(tmp_path_factory, name, at, damage):
    content = bytearray((AWKWARD / name).read_bytes())
    content[at : at + len(damage)] = damage
    directory = write_files(
        tmp_path_factory.mktemp("damaged"), {name: bytes(content), "ok.png": generate_noise(8, 8)}
    )
    rows = open_source(directory).load("train", columns=["image"], size=8, fit="crop")
    assert sorted([*rows.names, *dict(rows.skipped)]) == sorted([name, "ok.png"])
