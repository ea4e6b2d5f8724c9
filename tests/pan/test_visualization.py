"""The tiles of `gentk sample pan`'s image grid."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gentk.report import Tile
from gentk_pan.visualization import build_comparison_tiles


@given(st.integers(0, 400), st.integers(0, 275), st.integers(1, 100), st.integers(1, 100))
def test_zoomed_tile_contains_the_hole_and_no_padding(left, top, width, height):
    hole = Image.new("L", (500, 375))
    hole.paste(255, (left, top, left + width, top + height))
    image = Image.new("RGB", hole.size, "blue")
    image.paste("white", mask=hole)
    _, zoomed = build_comparison_tiles([Tile(image)], hole)
    red, _, blue = np.asarray(zoomed.image).T
    assert np.count_nonzero(red) == width * height
    assert blue.all()


def test_zoomed_tile_is_central_without_a_hole():
    pixels = np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)
    _, zoomed = build_comparison_tiles([Tile(Image.fromarray(pixels))], None)
    assert np.array_equal(zoomed.image, pixels[86:214, 136:264])


def test_thumbnail_of_a_thin_image_is_not_empty():
    thumbnail, _ = build_comparison_tiles([Tile(Image.new("RGB", (3000, 4)))], None)
    assert thumbnail.image.size == (256, 1)
