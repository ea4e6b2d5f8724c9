"""The renderer's images, masks, normals and words must agree with each other."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gentk.data.synthetic.annotations import annotate_scenes
from gentk.data.synthetic.arrangement import COLORS, LIGHTS, sample_arrangement
from gentk.data.synthetic.ray_tracer import render_scenes


def build_single_object_scene(shape, **changes):
    scene = sample_arrangement("scenes", 1, (1, 1), 0)
    fixed = {"shape": [[shape]], "center": [[[0, 0, 0.55]]], "radius": [[0.55]]} | changes
    arrays = {name: np.array(v, getattr(scene, name).dtype) for name, v in fixed.items()}
    return dataclasses.replace(scene, **arrays)


def test_a_sphere_is_a_disc_whose_normals_follow_the_closed_form():
    rendering = render_scenes(build_single_object_scene(0), 128)
    rows, columns = np.nonzero(rendering.mask[0])
    radius = np.sqrt(len(rows) / np.pi)
    assert radius == pytest.approx(0.55 / 14 / 0.195 * 64, rel=0.02)
    expected = np.stack([columns - columns.mean(), rows.mean() - rows], 1) / radius
    normals = rendering.normals[0, rows, columns] / 127.5 - 1
    assert np.abs(normals[:, :2] - expected).max() < 0.06
    assert np.linalg.norm(normals, axis=1) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("shape", range(4))
def test_the_shadow_falls_away_from_the_light(shape):
    for light, sign in (("left", 1), ("right", -1)):
        rendering = render_scenes(
            build_single_object_scene(shape, light=[list(LIGHTS).index(light)]), 64
        )
        floor = render_scenes(
            build_single_object_scene(shape, present=[[False]], light=[list(LIGHTS).index(light)]),
            64,
        )
        shadow = (rendering.image[0, ..., 1] < 0.85 * floor.image[0, ..., 1]) & (
            rendering.mask[0] == 0
        )
        assert sign * (np.nonzero(shadow)[1].mean() - 31.5) > 2


@pytest.mark.slow
@given(st.sampled_from(["scenes", "textures", "mirror", "towers"]), st.integers(0, 99))
def test_a_scene_is_the_same_alone_or_among_others(variant, seed):
    scenes = sample_arrangement(variant, 3, (0, 4), seed)
    together, alone = render_scenes(scenes, 16), render_scenes(scenes[1:2], 16)
    assert np.array_equal(together.image[1], alone.image[0])
    assert (together.mask.max((1, 2)) <= scenes.present.sum(1)).all()


def test_captions_name_the_color_of_the_largest_object():
    scenes = sample_arrangement("scenes", 24, (1, 4), 3)
    rendering = render_scenes(scenes, 64)
    annotations = annotate_scenes(scenes, rendering.mask)
    palette = np.array(list(COLORS.values()))
    for image, mask, captions in zip(
        rendering.image, rendering.mask, annotations["captions"], strict=True
    ):
        largest = mask == np.bincount(mask.ravel())[1:].argmax() + 1
        color = np.median((image[largest] / 255) ** 2.2, axis=0)
        named = list(COLORS)[(palette @ color / np.linalg.norm(palette, axis=1)).argmax()]
        assert captions[0].split()[1] == named


def test_the_mirror_shows_the_objects_again_as_background():
    scene = sample_arrangement("mirror", 1, (1, 2), 1)
    scene = dataclasses.replace(scene, color=np.zeros_like(scene.color))
    rendering = render_scenes(scene, 64)
    red = rendering.image[0, ..., 0] > 2.0 * rendering.image[0, ..., 1]
    assert (red & (rendering.mask[0] == 0))[:20].sum() > 15
