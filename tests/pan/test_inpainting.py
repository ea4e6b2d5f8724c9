"""Window planning, texture transfer, the layered generator and `--dilate`."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gentk as api
from gentk_pan.degradations import build_central_hole, mask_holes
from gentk_pan.inpainting import plan_windows
from gentk_pan.migration import migrate_format_1
from gentk_pan.model import Pan
from gentk_pan.options import Options
from gentk_pan.texture_transfer import transfer_texture
from runs import read_pixels, read_result_images, write_images


@pytest.mark.slow
@given(width=st.integers(1, 250), height=st.integers(1, 250), seed=st.integers(0, 99))
def test_windows_cover_each_hole_pixel_once(width, height, seed):
    rng, hole = np.random.default_rng(seed), np.zeros((height, width), bool)
    for _ in range(6):
        top, left = rng.integers(height), rng.integers(width)
        row_count, column_count = (2 ** rng.uniform(0, 8, 2)).astype(int)
        hole[top : top + row_count, left : left + column_count] = True
    counts = np.zeros(hole.shape, int)
    for window, region, _ in plan_windows(hole, 32):
        counts[window] += region
    assert np.array_equal(counts, hole)


def test_window_scale_follows_hole_thickness():
    hole = np.zeros((600, 900), bool)
    hole[20:23, 10:890] = True
    hole[300:426, 400:526] = True  # 3 times the 42 px of a training hole
    *scratch_windows, (window, _, scale) = plan_windows(hole, 96)
    assert {scale for _, _, scale in scratch_windows} == {1}
    assert (scale, hole[window].shape) == (3, (288, 288))


@pytest.mark.parametrize(("resolution", "guide_resolution"), [(96, 96), (96, 48), (256, 32)])
def test_texture_transfer_continues_stripes_that_the_guide_lacks(resolution, guide_resolution):
    stripes = 0.5 + 0.3 * torch.sin(torch.arange(resolution) * 2 * torch.pi / 7)
    image = stripes.expand(3, resolution, resolution)
    hole = build_central_hole(resolution, resolution)[0, 0]
    guide = torch.full((3, guide_resolution, guide_resolution), 0.5)
    result = transfer_texture(image * ~hole, hole, guide)
    assert torch.equal(result[:, ~hole], image[:, ~hole])
    assert result[:, hole].std() > 0.7 * image.std()
    horizontal, vertical = (result.diff(dim=dimension).abs().mean() for dimension in (2, 1))
    assert vertical < horizontal / 8


def test_texture_transfer_takes_structure_from_the_guide():
    image = torch.rand(1, 96, 96, generator=torch.Generator().manual_seed(0)).repeat(3, 1, 1) / 5
    image[:, :, 40:56] += 0.7
    hole = build_central_hole(96, 96)[0, 0]
    for bar_level in (0.1, 0.8):
        guide = torch.where(hole, 0.1, image)
        guide[:, 27:69, 40:56] = bar_level
        center = transfer_texture(image * ~hole, hole, guide)[:, 44:52, 44:52]
        assert center.mean() == pytest.approx(bar_level, abs=0.1)


def test_untrained_layered_generator_extrapolates_known_color():
    model = Pan(Options(task="inpaint", generator="layered", width=4, levels=2)).eval()
    image = torch.tensor([0.9, 0.2, 0.5])[:, None, None].expand(1, 3, 45, 70)
    output = model(mask_holes(image, build_central_hole(45, 70)))
    torch.testing.assert_close(output, image, atol=1e-3, rtol=0)


def test_format_1_has_no_texture_transfer_or_temporal_filter():
    migrate_format_1(options := {"critic": "heads", "task": "inpaint"}, {})
    assert not Options(**options).uses_texture_transfer
    assert Options(**options).default_temporal_weight == 0


@pytest.mark.slow
def test_dilate_grows_the_hole(run_ok, run_failing):
    sizes = {"size": 32, "width": 4, "batch_size": 4, "levels": 2}
    run = api.train("pan", data=write_images("clean", 8), task="inpaint", steps=1, **sizes)
    write_images("large", 1, (120, 80))
    mask, expected = np.zeros((2, 80, 120), bool)
    mask[30:40, 50:70] = expected[27:43, 47:73] = True
    Image.fromarray(mask).save("mask.png")
    command = ["sample", "pan", "--run", run.path, "--input", "large", "--mask", "mask.png"]
    run_ok(*command, "--dilate", 3, "--out", "out")
    changed = (read_result_images(Path("out"))[0] != read_pixels("large/0.png")).any(2)
    assert not changed[~expected].any()
    assert changed[expected & ~mask].mean() > 0.5
    assert "no known pixel" in run_failing(*command, "--dilate", 10**9)
