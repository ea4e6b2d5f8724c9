"""Mask refinement, full-resolution label maps and inpainting."""

import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

from gentk.data import Crop
from gentk.data import compute_label_map as compute_bilinear_labels
from gentk_slate.geometry import translate_map
from gentk_slate.inpainting import compute_edit_alpha, match_boundary_colors, paste_edit
from gentk_slate.masks import compute_label_map, refine_masks


def build_step_masks(edge, resolution):
    is_right = (torch.arange(resolution) + 1.0 - edge).clamp(0, 1).expand(resolution, -1)
    return torch.stack([1 - is_right, is_right])


def test_refinement_moves_boundary_to_color_edge():
    image = build_step_masks(16, 32)[1].expand(1, 3, -1, -1)
    refined = refine_masks(build_step_masks(14, 32)[None], image, 10)[0]
    assert torch.equal(refined.argmax(0), image[0, 0].long())
    torch.testing.assert_close(refined.sum(0), torch.ones(32, 32))


def test_guided_labels_follow_detail_finer_than_masks():
    y, x = np.indices((128, 128))
    expected = x > 64 + 6 * np.sign(np.sin(y))
    original = np.repeat(255 * expected[..., None], 3, 2).astype(np.uint8)
    image = functional.avg_pool2d(torch.from_numpy(original).permute(2, 0, 1) / 255, 8)
    masks, crop = torch.stack([1 - image[0], image[0]]), Crop((128, 128), (0, 0, 128, 128))
    guided, bilinear = (
        compute_label_map(masks, image, original, crop, is_guided=x).numpy() for x in (True, False)
    )
    assert (guided == expected).all()
    assert (bilinear != expected).mean() > 0.03


@given(st.integers(1, 40), st.integers(1, 40), st.integers(-5, 5))
def test_unguided_labels_match_core_label_map(width, height, left):
    masks = torch.rand(3, 4, 4, generator=torch.Generator().manual_seed(width))
    crop = Crop((width, height), (left, 0, left + 20, 20))
    original = np.zeros((height, width, 3), np.uint8)
    actual = compute_label_map(masks, torch.zeros(3, 4, 4), original, crop, is_guided=False)
    assert (actual.numpy() != compute_bilinear_labels(masks.numpy(), crop)).sum() <= 1


def test_translation_shifts_cells_and_pads_with_zero():
    values = torch.rand(8, 8)
    expected = functional.pad(values[:-1, 2:], (0, 2, 1, 0))
    torch.testing.assert_close(translate_map(values, torch.tensor([0.25, -0.5])), expected)


def test_color_matching_removes_constant_error_inside_edit():
    mask = functional.pad(torch.ones(8, 8), (12, 12, 12, 12))
    background = torch.linspace(0.2, 0.6, 32).expand(3, 32, 32)
    image, alpha = background + 0.4 * mask, compute_edit_alpha(mask)
    corrected = match_boundary_colors(background - 0.1, image, alpha, torch.zeros(32, 32))
    torch.testing.assert_close(corrected, background, atol=1e-4, rtol=0)


def test_edit_is_pasted_inside_crop_box():
    original, crop = Image.new("RGB", (50, 20), "red"), Crop((50, 20), (15, 0, 35, 20))
    result, alpha = paste_edit(original, torch.zeros(3, 4, 4), torch.ones(4, 4), crop)
    assert alpha.getbbox() == crop.box
    assert np.asarray(result)[0, :, 0].tolist() == [255] * 15 + [0] * 20 + [255] * 15
