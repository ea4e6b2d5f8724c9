"""Optical flow, frame detection and temporal filtering."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

import gentk as api
from gentk.report import to_tensor
from gentk_pan.optical_flow import estimate_flow
from gentk_pan.video import Frame, VideoFilter
from runs import read_result_images, write_images


def render_frame(left=0, top=0, noise_std=0, scene_seed=0):
    """Return a 96 × 64 window of a random scene. The noise depends on `left`."""
    noise = np.random.default_rng(scene_seed).normal(size=(2, 96, 128, 3))
    scene = 128 + 150 * ndimage.gaussian_filter(noise[0], (2, 2, 0))
    scene += 800 * ndimage.gaussian_filter(noise[1], (8, 8, 0))
    window = scene[top : top + 64, left : left + 96]
    window = window + np.random.default_rng(left + 100).normal(0, noise_std, window.shape)
    return Image.fromarray(window.clip(0, 255).astype(np.uint8))


def compute_flicker(previous, current):
    """Return the mean absolute difference of frames whose windows are 2 px apart."""
    return np.abs(np.asarray(previous, int)[:, 2:] - np.asarray(current)[:, :-2]).mean()


def filter_frames(frames):
    video_filter = VideoFilter(0.8, lambda text: None)
    return [video_filter.filter_frame(frame, 0) for frame in frames]


def test_flow_recovers_translation_inside_a_hole_too():
    current, previous = (to_tensor(render_frame(*offset))[None] for offset in ((5, 2), (0, 0)))
    weights = torch.ones(1, 1, 64, 96)
    weights[..., 24:40, 40:56] = 0
    flow = estimate_flow(current * weights, previous, weights)[0, :, 16:48, 24:72]
    assert (flow - torch.tensor([5, 2])[:, None, None]).abs().max() < 0.5


@pytest.mark.parametrize(
    ("names", "scene_seed", "is_filtered"),
    [
        (("frame_008.png", "frame_009.png", "frame_010.png"), 0, True),
        (("8.jp2", "9.jp2", "10.jp2"), 0, True),
        (("8.png", "9.png", "10.png"), 1, False),
        (("1.png", "9.png", "10.png"), 0, False),
        (("noise_5.png", "noise_15.png", "noise_25.png"), 0, False),
        (("a/1.png", "b/2.png", "c/3.png"), 0, False),
        (("left.png", "center.png", "right.png"), 0, False),
    ],
)
def test_only_consecutive_frames_of_one_shot_are_filtered(names, scene_seed, is_filtered):
    images = [render_frame(0, 0, 3), render_frame(2, 0, 3), render_frame(4, 0, 3, scene_seed)]
    outputs = filter_frames(map(Frame, names, images, images))
    assert (outputs[2] != images[2]) == is_filtered


def test_disappearing_object_leaves_no_ghost():
    images = [render_frame() for _ in range(3)]
    for image in images[:2]:
        image.paste("white", (40, 30, 44, 34))
    outputs = filter_frames(map(Frame, ("0.png", "1.png", "2.png"), images, images))
    errors = [np.abs(np.asarray(image, int) - images[2]).max() for image in outputs]
    assert errors[2] < 0.1 * errors[1]  # a plain blend would leave 0.8
    assert outputs[2] is not images[2]


def test_only_the_hole_is_filtered_in_inpainting():
    hole, frames = Image.new("1", (96, 64)), []
    hole.paste(1, (40, 24, 56, 40))
    for index, level in enumerate((50, 50, 150)):
        image = render_frame(2 * index, 0, 1)
        image.paste((level,) * 3, mask=hole)
        frames.append(Frame(f"{index}.png", image, image, hole))
    output, is_known = np.asarray(filter_frames(frames)[2]), ~np.asarray(hole)
    assert np.array_equal(output[is_known], np.asarray(frames[2].output)[is_known])
    assert output[28:36, 44:50].mean() == pytest.approx(0.8 * 50 + 0.2 * 150, abs=4)


@pytest.mark.slow
def test_frame_directory_is_filtered_by_default(run_ok):
    sizes = {"size": 32, "width": 4, "batch_size": 4, "levels": 2}
    run = api.train("pan", data=write_images("clean", 8), task="derain", steps=1, **sizes)
    Path("frames").mkdir()
    for index in range(5):
        render_frame(2 * index, 0, 4).save(f"frames/{index + 8}.png")
    command = ["sample", "pan", "--run", run.path, "--input", "frames"]
    assert "consecutive video frames" in run_ok(*command, "--out", "filtered").stderr
    run_ok(*command, "--temporal-weight", 0, "--out", "independent")
    filtered, independent = (read_result_images(Path(x))[-2:] for x in ("filtered", "independent"))
    assert compute_flicker(*filtered) < 0.5 * compute_flicker(*independent)
