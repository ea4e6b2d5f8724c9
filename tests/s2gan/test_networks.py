import dataclasses
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.nn import functional

import gentk as api
from capture_check import CaptureChecker
from gentk.data import Crop
from gentk_s2gan.adversary import select_updates
from gentk_s2gan.model import S2Gan
from gentk_s2gan.normals import compute_angles, compute_normals_from_depth, get_valid_mask
from gentk_s2gan.options import Options
from gentk_s2gan.reals import RealBatchLoader
from gentk_s2gan.training import Trainer
from runs import build_step, build_train_job

SQUARE = [Crop((64, 64), (0, 0, 64, 64))]
DATA = {"preset": "demo", "data": "builtin:portraits,rows=40", "size": 32, "width": 8}


def compute_rays(width, height, fov):
    focal = min(width, height) / 2 / math.tan(math.radians(fov) / 2)
    y, x = torch.meshgrid(torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij")
    return torch.stack([(x - width / 2) / focal, (height / 2 - y) / focal, -torch.ones_like(x)])


def render_plane_depth(normal, width, height, fov):
    depth = -1 / torch.einsum("c,chw->hw", normal, compute_rays(width, height, fov))
    return depth / depth.max()


@given(st.floats(-0.8, 0.8), st.floats(-0.8, 0.8), st.floats(20, 55), st.floats(0.5, 3))
def test_plane_normal_is_recovered_next_to_missing_depth(x, y, fov, smoothing):
    normal = functional.normalize(torch.tensor([x, y, 1.0]), dim=0)
    depth = (render_plane_depth(normal, 64, 64, fov) * 65535).round() / 65535
    depth[20:30, 25:40] = 0
    normals = compute_normals_from_depth(depth[None], SQUARE, fov, smoothing)
    assert torch.equal(get_valid_mask(normals)[0], depth > 0)
    assert compute_angles(normals, normal[None, :, None, None].expand_as(normals)).max() < 0.5


def test_sphere_normals_are_recovered():
    directions, center = compute_rays(64, 64, 45), torch.tensor([0.1, -0.1, -3.2])[:, None, None]
    a, b = directions.square().sum(0), (directions * center).sum(0)
    depth = ((b - (b**2 - a * (center.square().sum() - 1)).sqrt()) / a).nan_to_num()
    expected = (directions * depth - center) * (depth > 0)
    errors = compute_angles(
        compute_normals_from_depth(depth[None] / 4, SQUARE, 45, 1.0), expected[None]
    )
    assert errors.mean() < 2
    assert errors.median() < 0.7


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_depth_files_give_the_true_normal_and_a_flip_negates_x(fit, tmp_path):
    normal = functional.normalize(torch.tensor([0.5, 0.3, 1.0]), dim=0)
    for directory in ("images", "depth"):
        (tmp_path / directory).mkdir()
    for index in range(4):
        Image.new("RGB", (100, 75), (index, 0, 0)).save(tmp_path / f"images/{index}.png")
        depth = (render_plane_depth(normal, 100, 75, 45).numpy() * 60000).astype(np.uint16)
        Image.fromarray(depth).save(tmp_path / f"depth/{index}.png")
    job = build_train_job("s2gan", data=str(tmp_path), backbone="none", fit=fit)
    normals = RealBatchLoader(job, None).load_batch(build_step(job.data, 16).batch()).normals
    signs = normals[:, 0, 32, 32].sign()
    assert set(signs.tolist()) == {-1, 1}
    expected = normal.repeat(16, 1)
    expected[:, 0] *= signs
    assert compute_angles(normals, expected[:, :, None, None].expand_as(normals)).max() < 0.5


def test_normal_loss_ignores_invalid_pixels():
    model = S2Gan(Options(size=32, width=8)).eval()
    model.codebook[:3] = torch.eye(3)
    images, normals = torch.rand(1, 3, 32, 32), torch.zeros(1, 3, 32, 32)
    assert model.compute_normal_loss(model.fcn(images), normals) == 0
    normals[:, 1, :16] = 1
    expected = -model.fcn(images).log_softmax(1)[0, 1, :4].mean()
    torch.testing.assert_close(model.compute_normal_loss(model.fcn(images), normals), expected)


@pytest.mark.slow
def test_lambda_scales_only_the_style_gradient_into_structure():
    def compute_structure_gradient(weight):
        job = build_train_job("s2gan", structure_weight=weight, **DATA)
        trainer, gradients = Trainer(job), []
        stages = {stage.name: stage for stage in trainer.build_plan().stages}
        stages["codebook"].run()
        for parameter in trainer.generators.style.parameters():
            torch.nn.init.normal_(parameter, std=0.3)
        parameter = next(trainer.generators.structure.decoder.parameters())
        parameter.register_hook(lambda gradient: gradients.append(gradient.clone()))
        stages["joint"].step(build_step(job.data))
        return gradients[0]

    base, tenth, full = map(compute_structure_gradient, (0.0, 0.1, 1.0))
    assert (full - base).norm() > 0.01 * base.norm() > 0
    assert (10 * (tenth - base) - (full - base)).norm() < 0.01 * (full - base).norm()


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([0.5, 0.5], (True, True)),
        ([0.2, 0.5], (False, True)),
        ([0.5, 0.8], (True, False)),
        ([0.2, 0.8], (True, True)),
    ],
)
def test_discriminator_losses_select_the_updates(losses, expected):
    assert select_updates(losses) == expected


@pytest.mark.slow
def test_training_steps_are_capturable(monkeypatch, untrained_backbones):
    checker = CaptureChecker(monkeypatch)
    api.train(
        "s2gan",
        **DATA | {"preset": "fast", "width": 4},
        batch_size=2,
        steps=3,
        joint_share=1.0,
    )
    # fcn-tuning has a tenth of the steps, too few for a capture.
    assert checker.captured_stages == {"fcn", "sketch", "structure", "style", "joint"}


def test_paper_networks_have_published_shapes():
    model = S2Gan(Options(architecture="paper", size=128, width=8, noise_size=100))
    z = torch.rand(2, 100)
    images, normals = model.generators(z, z)
    assert model.generators.structure(z).shape == (2, 3, 72, 72)
    assert model.fcn(images).shape == (2, 40, 32, 32)
    torch.testing.assert_close(normals.norm(dim=1), torch.ones(2, 128, 128))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("structure_loss", "style_loss", "joint_sit_out", "expected"),
    [
        (0.8, 0.5, True, {"style"}),
        (0.5, 0.8, True, {"structure"}),
        (0.8, 0.8, True, set()),
        (0.8, 0.8, False, {"structure", "style"}),  # a format-1 run
    ],
)
def test_joint_step_skips_generator_if_discriminator_loss_exceeds_limit(
    structure_loss, style_loss, joint_sit_out, expected, monkeypatch
):
    job = build_train_job("s2gan", sit_out=True, pairing=0.0, **DATA)
    job = dataclasses.replace(
        job, options=dataclasses.replace(job.options, joint_sit_out=joint_sit_out)
    )
    plan, step = Trainer(job).build_plan(), build_step(job.data)
    losses = iter([structure_loss, style_loss])
    monkeypatch.setattr(step, "mean", lambda _: torch.full((2,), next(losses)))
    next(stage for stage in plan.stages if stage.name == "joint").step(step)
    assert {
        name for name in ("structure", "style") if plan.optimisers[f"joint_{name}"].state
    } == expected
