"""Each optimized kernel, against its reference implementation."""

import copy

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional

from gentk.data import open_source
from gentk.nn import DoublingConv, convolution, matmul, repeated_linear, winograd
from gentk.runtime.batches import load_resident_columns, read_batch
from gentk.training import adam
from runs import build_step


def compute_derivatives(function, x, *weights):
    """The result, then the gradients of a loss and of a penalty on its gradient."""
    y = function(x)
    first = torch.autograd.grad(y.sin().sum(), (x, *weights), create_graph=True)
    return y, *first, *torch.autograd.grad(first[0].square().sum(), (x, *weights))


def assert_all_close(optimized, reference):
    for actual, expected in zip(optimized, reference, strict=True):
        assert actual.shape == expected.shape
        assert (actual - expected).norm() <= 1e-4 * expected.norm()


@pytest.fixture
def tilings(monkeypatch):
    """The tilings used, on any processor."""
    used, convolve = [], winograd.convolve_tiles

    def record_tiling(x, kernels, tiling, **named):
        used.append(tiling)
        return convolve(x, kernels, tiling, **named)

    monkeypatch.setattr(matmul, "_MKL_MATCHES_CONVOLUTIONS", True)
    monkeypatch.setattr(winograd, "convolve_tiles", record_tiling)
    return used


@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (4, 1), (4, 2), (3, 2)])
@given(
    count=st.integers(1, 3),
    resolution=st.integers(2, 13),
    tile=st.integers(1, 4),
    transposed=st.booleans(),
)
@pytest.mark.slow
def test_winograd_equals_torch(kernel, stride, count, resolution, tile, transposed):
    tiling = winograd.Tiling(count, resolution, kernel, stride, tile if kernel % stride == 0 else 1)
    assume(tiling.points <= winograd.MAX_POINTS)
    torch.manual_seed(resolution)
    weight = (0.2 * torch.randn(3, 2, kernel, kernel)).requires_grad_()
    shape = (3, *[tiling.output_resolution] * 2) if transposed else (2, resolution, resolution)
    x = torch.randn(count, *shape, requires_grad=True)

    def run_reference(x):
        if not transposed:
            return functional.conv2d(x, weight, None, stride, 1)
        return functional.conv_transpose2d(
            x, weight, None, stride, 1, (resolution - kernel) % stride
        )

    def run_optimized(x):
        return winograd.convolve_tiles(
            x, winograd.transform_kernels(weight, tiling), tiling, transposed=transposed
        )

    assert_all_close(
        compute_derivatives(run_optimized, x, weight), compute_derivatives(run_reference, x, weight)
    )


def test_enable_winograd_preserves_outputs_and_gradients(tilings):
    torch.manual_seed(0)
    reference = nn.Sequential(
        nn.Conv2d(32, 128, 4, 2, 1),
        nn.Conv2d(128, 128, 3, 1, 1, groups=2),
        nn.Conv2d(128, 128, 3, 1, 1, padding_mode="reflect"),
        nn.ConvTranspose2d(128, 32, 4, 2, 1),
    )
    convolution.enable_winograd(optimized := copy.deepcopy(reference))
    x = torch.randn(16, 32, 16, 16, requires_grad=True)
    actual, expected = (
        compute_derivatives(item, x, *item.parameters()) for item in (optimized, reference)
    )
    assert_all_close(actual, expected)
    assert [item.tile for item in tilings] == [4, 4]
    assert optimized.state_dict().keys() == reference.state_dict().keys()

    with torch.autocast("cpu", torch.bfloat16):
        optimized[0](x)
    with torch.no_grad():
        assert torch.equal(optimized.eval()(x), reference(x))
    assert len(tilings) == 2  # neither bf16 nor sampling goes by tiles


def test_a_frozen_convolution_serves_batches_of_any_size(tilings):
    torch.manual_seed(0)
    reference = nn.Conv2d(128, 128, 3, 1, 1).requires_grad_(False)
    frozen = convolution.FrozenConv(reference)
    for count in (16, 1, 8, 17):
        x = torch.randn(count, 128, 8, 8, requires_grad=True)
        assert_all_close(compute_derivatives(frozen, x), compute_derivatives(reference, x))
    assert [item.tile for item in tilings] == [4, 3, 4]


@given(st.integers(1, 6), st.integers(1, 6), st.booleans())
def test_doubling_equals_enlarging_and_then_convolving(height, width, training):
    torch.manual_seed(0)
    layer = DoublingConv(3, 4).train(training)
    x = torch.randn(2, 3, height, width, requires_grad=True)

    def run_reference(x):
        return functional.conv2d(functional.interpolate(x, None, 2), layer.weight, padding=1)

    assert_all_close(
        compute_derivatives(layer, x, layer.weight),
        compute_derivatives(run_reference, x, layer.weight),
    )


@pytest.mark.parametrize("is_intel", {False, torch.backends.mkl.is_available()})
@given(st.integers(1, 40), st.booleans())
@torch.no_grad()
def test_a_repeated_linear_layer_equals_the_layer(monkeypatch, is_intel, rows, bias):
    monkeypatch.setattr(matmul, "_HAS_MKL_ON_INTEL", is_intel)
    torch.manual_seed(0)
    layer, x = nn.Linear(12, 7, bias), torch.randn(rows, 12)
    torch.testing.assert_close(repeated_linear(layer, rows)(x), layer(x))


def test_a_loss_in_terms_steps_as_their_sum_does():
    torch.manual_seed(0)
    summed, batches = nn.Linear(3, 1), torch.randn(4, 5, 3)
    in_terms = copy.deepcopy(summed)
    expected = sum(summed(item).square().mean() for item in batches)
    build_step().update(adam(summed.parameters(), 0.1), expected)
    terms = (in_terms(item).square().mean() for item in batches)
    torch.testing.assert_close(
        build_step().update(adam(in_terms.parameters(), 0.1), terms), expected
    )
    torch.testing.assert_close(in_terms.state_dict(), summed.state_dict())


def test_resident_columns_give_the_same_batches():
    source, cpu = open_source("builtin:scenes,rows=20"), torch.device("cpu")
    columns = ["image", "normals", "mask", "captions"]
    rows = source.load("train", columns=columns, size=16, fit="crop").take(np.arange(19, 3, -1))
    needed = 2 * 16 * 3 * 16**2
    assert load_resident_columns(rows, cpu, needed - 1) == {}
    resident = load_resident_columns(rows, cpu, needed)
    assert resident.keys() == {"image", "normals"}
    actual, expected = (read_batch(rows, [5, 0, 5], cpu, (), item) for item in (resident, None))
    assert actual.pop("captions") == expected.pop("captions")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
