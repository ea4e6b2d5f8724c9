import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch import nn

import gentk as api
from capture_check import CaptureChecker
from gentk.metrics.fidelity import psnr
from gentk_pan.degradations import detect_edges
from gentk_pan.inference import translate_at_full_size
from gentk_pan.inpainting import inpaint_image
from gentk_pan.model import Pan, run_generator
from gentk_pan.options import Options
from gentk_pan.pairs import PairLoader, build_crop_bank
from gentk_pan.training import Trainer
from gentk_pan.weather import add_weather
from runs import build_step, build_train_job


def build_random_model(**options):
    torch.manual_seed(0)
    model = Pan(Options(width=4, **options)).eval().requires_grad_(False)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(layer.weight, std=0.12)
    return model


def generate_noise_image(width, height, seed=0):
    return Image.fromarray(
        np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    )


def compute_gradient_norm(loss, network):
    gradients = torch.autograd.grad(loss, list(network.parameters()), materialize_grads=True)
    return sum(float(gradient.abs().sum()) for gradient in gradients)


@pytest.mark.parametrize("discriminator", ["pan", "heads"])
@pytest.mark.parametrize(("margin", "is_below_margin"), [(1e3, True), (1e-3, False)])
def test_perceptual_loss_trains_discriminator_only_below_margin(
    discriminator, margin, is_below_margin
):
    options = {
        "theta": 0.0,
        "pixel_weight": 0.0,
        "margin": margin,
        "critic": discriminator,
        "width": 4,
    }
    job = build_train_job("pan", preset="demo", data="builtin:textures,rows=40", size=32, **options)
    trainer, step = Trainer(job), build_step(job.data)
    objective = trainer.pan_step.objective
    source, target = trainer.pairs.load_pair(step.batch())
    output = run_generator(trainer.generator, source, torch.empty(4, 0))
    assert (
        compute_gradient_norm(
            objective.compute_generator_losses([target], [output])["perceptual"], trainer.generator
        )
        > 0
    )
    assert (
        compute_gradient_norm(
            objective.compute_discriminator_loss(step, [target], [output.detach()]),
            objective.discriminator,
        )
        > 0
    ) == is_below_margin


@pytest.mark.parametrize(
    "options",
    [
        {"task": "derain", "levels": 3},
        {"levels": 2, "style_size": 0},
        {"generator": "unet", "levels": 4, "style_size": 0},
    ],
)
def test_tiled_inference_equals_single_pass(options):
    model, image = build_random_model(**{"style_size": 0} | options), generate_noise_image(237, 170)
    untiled, tiled = (
        np.asarray(translate_at_full_size(model, image, None, tile), int) for tile in (512, 30)
    )
    assert untiled.std() > 3
    assert np.abs(untiled - tiled).max() <= 1


@pytest.mark.parametrize("generator", ["layered", "unet", "bottleneck"])
@pytest.mark.slow
@given(width=st.integers(1, 150), height=st.integers(1, 150), seed=st.integers(0, 99))
def test_inpainting_preserves_known_pixels_and_ignores_masked_pixels(
    generator, width, height, seed
):
    model, rng = (
        build_random_model(
            task="inpaint", generator=generator, levels=3, texture_transfer=generator == "layered"
        ),
        np.random.default_rng(seed),
    )
    hole = np.zeros((height, width), bool)
    hole[rng.integers(height) :, : 1 + rng.integers(width)] = True
    image, mask = generate_noise_image(width, height), Image.fromarray(hole)
    other = Image.composite(generate_noise_image(width, height, 1), image, mask)
    first, second = (np.asarray(inpaint_image(model, image, mask)) for image in (image, other))
    assert np.array_equal(first[~hole], np.asarray(image)[~hole])
    assert np.array_equal(first, second)


def test_rain_varies_in_strength_and_direction():
    gray = torch.full((200, 3, 64, 64), 0.35)
    rainy = add_weather(gray, "derain", torch.Generator().manual_seed(0))
    decibels = psnr(rainy, gray)
    assert decibels.quantile(0.1) < 17 and decibels.quantile(0.9) > 24
    down, across = torch.gradient(rainy[:, 0], dim=(1, 2))
    doubled = torch.atan2((2 * down * across).sum((1, 2)), (across**2 - down**2).sum((1, 2)))
    assert doubled.rad2deg().min() / 2 < -35 and doubled.rad2deg().max() / 2 > 35


def test_edges_outline_a_square_and_nothing_else():
    image = torch.zeros(1, 3, 32, 32)
    image[..., 8:24, 8:24] = 1
    lines = detect_edges(image)[0, 0] == 0
    assert lines[16].nonzero()[:, 0].tolist() == [7, 8, 23, 24]
    assert not lines[:5].any()


def test_crop_scales_range_from_entire_image_to_unscaled(tmp_path):
    for index in range(3):
        generate_noise_image(320, 256, index).save(tmp_path / f"{index}.png")
    job = build_train_job("pan", data=str(tmp_path), task="derain", size=32)
    stds = (
        build_crop_bank(job.data, job.options).float().std((1, 2, 3))
    )  # downscaling averages noise
    assert (stds > 70).float().mean() == pytest.approx(0.5, abs=0.12)
    assert stds.min() < 12


@pytest.mark.parametrize("jitter", ["shift", "zoom"])
def test_jitter_preserves_pair_alignment(jitter):
    data = {"data": "builtin:textures,rows=40", "task": "edges", "size": 32}
    pairs, images = (
        PairLoader(build_train_job("pan", jitter=jitter, **data)),
        torch.rand(8, 3, 32, 32),
    )
    pairs.options, pairs.target_column = Options(size=32, jitter=jitter), "target"
    source, target = pairs.load_pair({"row": range(8), "source": images, "target": images})
    assert torch.equal(source, target)
    assert not torch.equal(source, images)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["edges", "derain", "inpaint"])
def test_training_step_is_capturable(task, monkeypatch, untrained_backbones):
    checker = CaptureChecker(monkeypatch)
    options = {"size": 32, "width": 4, "levels": 2, "batch_size": 4, "steps": 6}
    api.train("pan", preset="fast", data="builtin:textures,rows=24", task=task, **options)
    assert checker.captured_stages == {"pan"}


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [({}, 0.99), ({"critic": "pan"}, 0.999), ({"critic": "pan", "beta2": 0.9}, 0.9)],
)
def test_beta2_default_depends_on_discriminator(overrides, expected):
    job = build_train_job(
        "pan", preset="demo", data="builtin:textures,rows=40", size=32, width=4, **overrides
    )
    optimizers = Trainer(job).build_plan().optimisers.values()
    assert {optimizer.defaults["betas"][1] for optimizer in optimizers} == {expected}


@pytest.mark.slow
def test_id_cgan_flags_select_conditional_l2_and_feature_losses(untrained_backbones):
    options = {"method": "pix2pix", "pixel_loss": "l2", "frozen_weight": 1.0, "style_size": 0}
    data = {"data": "builtin:textures,rows=40", "task": "edges", "size": 32}
    pan_step = Trainer(build_train_job("pan", width=4, **data, **options)).pan_step
    source, target = torch.rand(2, 2, 3, 32, 32)
    prediction = pan_step.predict(source, target)
    losses = pan_step.compute_reconstruction_losses(prediction)
    torch.testing.assert_close(losses["pixel"], (2 * (prediction.fake[0] - target)).square().mean())
    assert losses["frozen"] > 0
    pixels = pan_step.build_discriminator_input(source, prediction.real)[0]
    torch.testing.assert_close(pixels, torch.cat([target, source], 1))
