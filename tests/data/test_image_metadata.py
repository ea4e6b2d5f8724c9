"""ICC profiles are applied, and `data convert` removes image metadata."""

import struct
from io import BytesIO
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.samples import generate_noise, load_rows
from PIL import Image, ImageCms

SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
# With the red and blue primaries exchanged, the expected color is the stored one reversed.
BGR_PROFILE = (
    SRGB_PROFILE.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
)


def build_linear_gray_profile():
    header = SRGB_PROFILE[4:16] + b"GRAY" + SRGB_PROFILE[20:128]
    body = struct.pack(">I4sII4sIIH2x", 1, b"kTRC", 144, 14, b"curv", 0, 1, 256)
    return struct.pack(">I", 128 + len(body)) + header + body


def read_first_pixel(source, column="image", **reading):
    return load_rows(source, column, **reading).read(column, [0])[0, 0, 0].tolist()


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_profile_is_applied_except_by_reader_version_1(run_ok, suffix):
    name = f"a.{suffix}"
    Image.new("RGB", (8, 8), (200, 90, 30)).save(name, icc_profile=BGR_PROFILE, lossless=True)
    assert read_first_pixel(name) == pytest.approx([30, 90, 200], abs=2)
    assert read_first_pixel(name, reader_version=1) == pytest.approx([200, 90, 30], abs=2)
    run_ok("data", "convert", name, "out")
    assert read_first_pixel("out") == read_first_pixel(name)


def test_gray_profile_gives_srgb_gray():
    Image.new("L", (8, 8), 128).save("a.png", icc_profile=build_linear_gray_profile())
    assert (
        read_first_pixel("a.png") == [round(255 * (1.055 * (128 / 255) ** (1 / 2.4) - 0.055))] * 3
    )


@pytest.mark.parametrize(
    "profile",
    [SRGB_PROFILE, SRGB_PROFILE[:60], build_linear_gray_profile()],
    ids=["srgb", "truncated", "mismatched"],
)
def test_srgb_and_invalid_profiles_leave_pixels_unchanged(profile):
    Image.fromarray(generate_noise(8, 8, 3)).save("a.png", icc_profile=profile)
    assert np.array_equal(load_rows("a.png").read("image", [0])[0], generate_noise(8, 8, 3))


def test_profile_is_not_applied_to_normals(tmp_path):
    for name in ("a.png", "a_normals.png"):
        Image.new("RGB", (8, 8), (200, 90, 30)).save(name, icc_profile=BGR_PROFILE)
    assert read_first_pixel(tmp_path, "normals") == [200, 90, 30]


@pytest.mark.parametrize("is_embedded", [False, True])
@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        ("JPEG", {}),
        ("JPEG", {"progressive": True, "restart_marker_blocks": 1}),
        ("JPEG", {"keep_rgb": True}),
        ("PNG", {}),
        ("WEBP", {}),
    ],
)
def test_convert_strips_metadata_and_keeps_pixels(run_ok, image_format, options, is_embedded):
    exif, file = Image.Exif(), BytesIO()
    exif[315] = "SECRET author"
    metadata = {"exif": exif, "comment": "SECRET", "xmp": b"<SECRET/>"}
    Image.fromarray(generate_noise(40, 40, 3)).save(file, image_format, **metadata, **options)
    content = file.getvalue() + b"SECRET appended video"
    source = "in.parquet" if is_embedded else f"in.{image_format}"
    if is_embedded:
        pq.write_table(pa.table({"image": [{"bytes": content, "path": "/SECRET/a.jpg"}]}), source)
    else:
        Path(source).write_bytes(content)
    run_ok("data", "convert", source, "out")
    (cell,) = pq.read_table("out/train.parquet")["image"].to_pylist()
    assert b"SECRET" not in cell["bytes"] + cell["path"].encode()
    converted = Image.open(BytesIO(cell["bytes"]))
    assert converted.format == ("JPEG" if image_format == "JPEG" else "PNG")
    assert np.array_equal(converted, Image.open(file))
