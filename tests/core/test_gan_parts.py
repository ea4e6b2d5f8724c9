"""The parts that the GANs share."""

import copy

import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from torch import nn
from torch.nn import functional

from gentk.nn import (
    Critic,
    FrozenFeatures,
    augment,
    build_surrogate_loss,
    compute_gan_bce,
    solve_ridge,
)
from gentk.nn.discriminator import SpectralConv
from gentk.training import WeightAverage, update_bn_stats


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "stages", "size"),
    [("resnet18.tv_in1k", (1, 2, 3), 48), ("inception_v3.tv_in1k", (3, 4), 107)],
)
def test_frozen_features_equal_the_plain_network(name, stages, size, untrained_backbones):
    frozen = FrozenFeatures(name, stages, size)
    plain = timm.create_model(name, num_classes=0, features_only=True, out_indices=stages).eval()
    images = torch.rand(4, 3, size, size, requires_grad=True)
    mean, std = (torch.tensor(plain.pretrained_cfg[k])[:, None, None] for k in ("mean", "std"))
    for actual, expected in zip(frozen(images), plain((images - mean) / std), strict=True):
        torch.testing.assert_close(
            actual, expected, rtol=1e-3, atol=1e-3 * float(expected.detach().std())
        )

    frozen.calibrate_statistics(images)
    feature_maps = frozen(images)
    assert all(feature_map.mean((0, 2, 3)).abs().max() < 1e-2 for feature_map in feature_maps)
    assert torch.autograd.grad(feature_maps[-1].square().sum(), images)[0].abs().sum() > 0


def test_spectral_norm_converges_to_the_largest_singular_value():
    torch.manual_seed(0)
    layer, images = SpectralConv(4, 6, 3, 1, 1, exact=True), torch.randn(1, 4, 5, 5)
    for _ in range(300):
        result = layer(images)
    weight = layer.weight / torch.linalg.matrix_norm(layer.weight.flatten(1), 2)
    torch.testing.assert_close(result, functional.conv2d(images, weight, layer.bias, padding=1))


def test_discriminator_logits_are_independent_across_the_batch():
    feature_maps, condition = (
        [torch.rand(3, 3, 32, 32), torch.randn(3, 128, 6, 6)],
        torch.randn(3, 5),
    )
    discriminator = Critic(feature_maps, 5).eval()
    for batched, single in zip(
        discriminator(feature_maps, condition),
        discriminator([m[1:2] for m in feature_maps], condition[1:2]),
        strict=True,
    ):
        torch.testing.assert_close(batched.logits[1:2], single.logits)
    assert Critic(feature_maps)(feature_maps)[0].matches is None


def test_augmentation_is_a_reflected_shift_and_a_tint_that_gradients_pass():
    torch.manual_seed(0)
    images = torch.rand(12, 3, 32, 32, requires_grad=True)
    results, shifts = augment(images), set()
    for padded, result in zip(
        functional.pad(images, (1, 1, 1, 1), "reflect"), results, strict=True
    ):
        crops = padded.unfold(1, 32, 1).unfold(2, 32, 1).permute(1, 2, 0, 3, 4).reshape(9, -1)
        fits = torch.corrcoef(torch.cat([result.reshape(1, -1), crops]))[0, 1:]
        assert fits.max() > 0.9999
        shifts.add(int(fits.argmax()))
    assert len(shifts) > 3
    assert 0.9 < torch.autograd.grad(results.sum(), images)[0].mean() < 1.1


def test_the_average_starts_as_a_copy_and_ends_exponential():
    online = nn.BatchNorm1d(1)
    average = copy.deepcopy(online)
    update_average = WeightAverage(average, online).bind_update()
    for step, value, expected in ((0, 4.0, 4.0), (124, 14.0, 5.0), (10**6, 1005.0, 6.0)):
        online.weight.data.fill_(value)
        online.running_mean.fill_(value)
        update_average(step)
        assert (
            average.weight.item()
            == average.running_mean.item()
            == pytest.approx(expected, rel=1e-4)
        )


def test_update_bn_stats_takes_the_mean_over_batches():
    layer, batches = nn.BatchNorm1d(2).eval(), torch.randn(4, 8, 2) + 3
    remaining = iter(batches)
    update_bn_stats(layer, lambda: layer(next(remaining)), batch_count=4)
    torch.testing.assert_close(layer.running_mean, batches.mean((0, 1)))
    assert (layer.training, layer.momentum) == (False, 0.1)


@given(st.sampled_from([0, 0.9, 1]), st.floats(0.1, 50))
def test_gan_bce_matches_torch(target, scale):
    torch.manual_seed(0)
    heads = [scale * torch.randn(4, 9), scale * torch.randn(4, 1)]
    expected = (
        sum(functional.binary_cross_entropy_with_logits(s, s * 0 + target) for s in heads) / 2
    )
    torch.testing.assert_close(compute_gan_bce(heads, target), expected)


def test_surrogate_loss_reaches_only_the_layers_before_its_inputs():
    torch.manual_seed(0)
    first, second = nn.Linear(3, 4), nn.Linear(4, 1)
    loss = second(hidden := first(torch.randn(5, 3))).square().mean()
    (expected,) = torch.autograd.grad(loss, first.weight, retain_graph=True)
    (surrogate := build_surrogate_loss(loss, [hidden])).backward()
    assert surrogate == loss
    assert second.weight.grad is None
    torch.testing.assert_close(first.weight.grad, expected)


def test_ridge_solution_matches_scikit_learn():
    torch.manual_seed(0)
    x, y = torch.randn(20, 5).double(), torch.randn(20, 2).double()
    expected = Ridge(3.0, fit_intercept=False).fit(x.numpy(), y.numpy()).coef_.T
    torch.testing.assert_close(solve_ridge(x.T @ x, x.T @ y, 3.0), torch.from_numpy(expected))
