import dataclasses

import pytest
import torch

from gentk.errors import GentkError
from gentk_tdgan.batches import PairSampler
from gentk_tdgan.extensions import augment_pairs
from gentk_tdgan.muon import Muon
from gentk_tdgan.training import build_plan
from gentk_tdgan.transfer import attend_to_source, compute_log_ratios
from runs import build_train_job

DATA = {"data": "builtin:turntable,rows=60", "preset": "fast", "size": 32, "width": 4}


def test_ratio_is_the_reflectance_where_lit_and_the_global_gain_in_shadow():
    means = torch.full((1, 3, 32, 32), 0.8)
    means[..., 16:] = 0
    images = 0.5 * means
    images[..., 4, 4] = 0.2
    ratios = compute_log_ratios(images, means).sum(1)[0].exp()
    assert ratios[[4, 20, 20], [4, 4, 28]].tolist() == pytest.approx([0.25, 0.5, 0.5], abs=0.01)


def test_attention_is_a_gaussian_window_around_the_flow_times_a_content_match():
    rng = torch.Generator().manual_seed(0)
    queries, keys_values = (
        torch.randn(1, 32, 8, 8, generator=rng),
        torch.randn(1, 52, 8, 8, generator=rng),
    )
    colors = torch.rand(1, 3, 8, 8, generator=rng)
    query, centers = queries[0, 16:, 2, 5], torch.linspace(-7 / 8, 7 / 8, 8)  # the second head
    x, y = centers[5] + query[0] / 2, centers[2] + query[1] / 2
    squared_distances = (centers - x).square() + (centers[:, None] - y).square()
    logits = torch.einsum("c,chw->hw", query[3:], keys_values[0, 26:39])
    logits -= (2 * query[2]).exp() * squared_distances
    actual = attend_to_source(queries, keys_values, colors).colors[0, 3:, 2, 5]
    torch.testing.assert_close(actual, colors[0].flatten(1) @ logits.flatten().softmax(0))


def test_muon_update_has_the_gradients_singular_vectors_and_even_singular_values():
    gradient = torch.randn(48, 4, 2, 2, generator=torch.Generator().manual_seed(0))
    parameter = torch.nn.Parameter(torch.zeros_like(gradient))
    parameter.grad = gradient
    Muon([parameter], 1 / (0.2 * 48**0.5), 0).step()
    left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
    projected = -left.T @ parameter.detach().flatten(1) @ right.T
    torch.testing.assert_close(projected, projected.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < projected.diag().min() < projected.diag().max() < 1.25


def test_recoloring_preserves_the_backdrops_hue_and_is_shared_by_a_pair():
    job = build_train_job("tdgan", rescale_probability=0.0, **DATA)
    images = torch.tensor([0.2, 0.3, 0.7])[:, None, None].repeat(16, 1, 32, 32)
    images[:, :, 8:20, 8:20] = 0.6
    batch = PairSampler(job).sample_batch(16)
    batch = dataclasses.replace(batch, images=images, target_images=images.flip(3))
    pairs = augment_pairs(batch, job.options)
    gains = pairs.images[:, :, 0, 0] / images[:, :, 0, 0]
    assert gains.std(1).mean() < 0.03
    torch.testing.assert_close(pairs.images, pairs.target_images.flip(3))
    assert pairs.images[:, :, 12, 12].std(1).mean() > 0.02  # gray before


def test_transfer_is_unused_without_two_images_of_an_object(monkeypatch):
    job = build_train_job("tdgan", **DATA)
    get_values = type(job.data).values

    def get_values_without_identities(rows, column):
        return [None] * len(rows) if column == "identity" else get_values(rows, column)

    monkeypatch.setattr(type(job.data), "values", get_values_without_identities)
    build_plan(job)
    source = job.model.eval().disentangler(torch.rand(2, 3, 32, 32))
    expected = job.model.generator(source.codes)
    torch.testing.assert_close(job.model.decode_images(source.codes, source), expected)


def test_transfer_is_the_default_only_where_it_has_pairs():
    assert build_train_job("tdgan", **DATA).options.transfer
    for overrides in ({"tags": "view"}, {"cross": 0.0}):
        assert not build_train_job("tdgan", **DATA, **overrides).options.transfer
        with pytest.raises(GentkError, match="--no-transfer"):
            build_train_job("tdgan", transfer=True, **DATA, **overrides)
