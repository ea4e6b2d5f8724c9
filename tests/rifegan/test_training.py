"""CUDA graph capture, and the paper's training settings."""

import pytest
import torch
from torch.nn import functional

import gentk as api
from capture_check import CaptureChecker
from gentk.nn import FrozenFeatures
from gentk.plugin import DataSummary
from gentk_rifegan.options import Options, get_defaults
from gentk_rifegan.views import crop_randomly

TINY_OPTIONS = {"size": 32, "width": 4, "batch_size": 2, "text_size": 8, "device": "cpu"}


@pytest.mark.slow
def test_gan_and_matcher_steps_are_capturable(monkeypatch, untrained_backbones):
    checker = CaptureChecker(monkeypatch)
    monkeypatch.setattr("gentk_rifegan.matcher.pad_for_cuda_graph", pad_to_fixed_length)
    monkeypatch.setattr("gentk_rifegan.rifegan.pad_for_cuda_graph", pad_to_fixed_length)
    api.train("rifegan", preset="fast", data="builtin:portraits,rows=6", steps=30, **TINY_OPTIONS)
    assert checker.captured_stages == {"matcher", "gan"}


def pad_to_fixed_length(tensor, dim, multiple):
    padding = [0, 0] * (tensor.ndim - 1 - dim) + [0, 2 * multiple - tensor.shape[dim]]
    return functional.pad(tensor, padding)


def test_paper_preset_has_the_published_encoder_and_matcher_settings():
    options = Options(**get_defaults("paper", "rifegan", DataSummary(rows=99, columns=())))
    assert (options.text_batch_size, options.matcher_batch_size) == (48, 128)
    assert (options.text_beta1, options.beta2, options.random_crop) == (0.5, 0.999, True)


@pytest.mark.slow
def test_paper_preset_leaves_the_backbone_uncalibrated(monkeypatch, untrained_backbones):
    calls = []
    monkeypatch.setattr(
        FrozenFeatures, "calibrate_statistics", lambda *arguments: calls.append(arguments)
    )
    settings = {"data": "builtin:portraits,rows=6", "steps": 1, "backbone": "resnet18"}
    assert api.train("rifegan", preset="paper", **settings, **TINY_OPTIONS).finished
    assert not calls


def test_random_crop_takes_256_of_304_pixels_at_every_offset():
    torch.manual_seed(0)
    ramp = torch.arange(16.0).expand(200, 3, 16, 16)
    enlarged = functional.interpolate(ramp[:1], 19, mode="bilinear")[0, 0, 0]
    distances = torch.cdist(crop_randomly(ramp)[:, 0, 0], enlarged.unfold(0, 16, 1), p=1)
    assert distances.amin(1).max() < 1e-3
    assert set(distances.argmin(1).tolist()) == {0, 1, 2, 3}
