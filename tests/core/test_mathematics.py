"""The core's metrics and layers, against closed forms, libraries and naive versions."""

import itertools

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.neighbors import NearestNeighbors

from gentk.metrics import distances, masks
from gentk.nn import dropout, find_nearest, full_precision, k_means

LABELS = arrays(np.int64, (5, 6), elements=st.sampled_from([0, 1, 2, 7]), fill=st.nothing())


@pytest.fixture
def features(monkeypatch):
    monkeypatch.setattr(distances, "_BLOCK_ROWS", 16)
    rng = np.random.default_rng(0)
    return rng.normal(size=(50, 6)), rng.normal(0.4, 1.5, (37, 6))


def test_kid_is_the_unbiased_polynomial_mmd(features):
    x, y = features
    within = [polynomial_kernel(a)[~np.eye(len(a), dtype=bool)].mean() for a in (x, y)]
    expected = sum(within) - 2 * polynomial_kernel(x, y).mean()
    assert distances.kid(torch.tensor(x), torch.tensor(y)) == pytest.approx(expected)


def test_frechet_matches_the_matrix_root(features):
    x, y = features
    a, b = np.cov(x.T), np.cov(y.T)
    expected = np.square(x.mean(0) - y.mean(0)).sum() + np.trace(
        a + b - 2 * scipy.linalg.sqrtm(a @ b)
    )
    assert distances.frechet(torch.tensor(x), torch.tensor(y)) == pytest.approx(expected.real)


def test_frechet_of_a_shift_is_its_square_even_with_few_rows():
    x = torch.randn(5, 40, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert distances.frechet(x, x + 0.5) == pytest.approx(40 * 0.25)


def test_precision_and_recall_match_a_neighbor_search(features):
    def compute_coverage(points, manifold):
        radii = NearestNeighbors(n_neighbors=3).fit(manifold).kneighbors()[0][:, -1]
        return np.mean([(np.linalg.norm(manifold - p, axis=1) <= radii).any() for p in points])

    real, generated = features
    scores = distances.compare_features(torch.tensor(real), torch.tensor(generated))
    assert scores["precision"] == pytest.approx(compute_coverage(generated, real))
    assert scores["recall"] == pytest.approx(compute_coverage(real, generated))
    assert scores["precision"] < scores["recall"]


@given(LABELS, LABELS)
def test_foreground_ari_matches_scikit_learn(truth, predicted):
    value = masks.foreground_ari(masks.compute_overlaps(truth, predicted))
    if len(set(truth[truth > 0])) < 2:
        assert value is None
    else:
        assert value == pytest.approx(adjusted_rand_score(truth[truth > 0], predicted[truth > 0]))


@given(LABELS, LABELS)
def test_iou_metrics_match_a_search_over_all_matchings(truth, predicted):
    def compute_iou(segment, label):
        a, b = truth == segment, predicted == label
        return (a & b).sum() / (a | b).sum()

    segments, counts = np.unique(truth), masks.compute_overlaps(truth, predicted)
    matchings = itertools.permutations([0, 1, 2, 7], len(segments))
    best = max(np.mean(list(map(compute_iou, segments, labels))) for labels in matchings)
    assert masks.mean_iou(counts) == pytest.approx(best)
    object_ious = [
        max(compute_iou(segment, label) for label in range(8)) for segment in segments if segment
    ]
    assert masks.best_iou(counts) == (pytest.approx(np.mean(object_ious)) if object_ious else None)


def test_k_means_recovers_separate_clusters():
    rng = torch.Generator().manual_seed(0)
    truth = 20 * torch.eye(5)
    points = truth.repeat(300, 1) + 0.1 * torch.randn(1500, 5, generator=rng)
    centers = k_means(points, 5, rng)
    assert torch.equal(find_nearest(points, centers), torch.cdist(points, centers).argmin(1))
    torch.testing.assert_close(
        centers[find_nearest(truth, centers)], points.view(300, 5, 5).mean(0)
    )


def test_k_means_takes_more_centers_than_distinct_points():
    assert k_means(torch.ones(3, 2), 8, torch.Generator()).eq(1).all()


def test_dropout_drops_its_fraction_independently_and_preserves_the_mean():
    torch.manual_seed(0)
    ones = torch.ones(200_001, requires_grad=True)
    dropped = dropout(ones, 0.3, True)
    is_dropped = dropped == 0
    assert is_dropped.float().mean() == pytest.approx(0.3, abs=0.005)
    assert (is_dropped[1:] & is_dropped[:-1]).float().mean() == pytest.approx(0.09, abs=0.005)
    assert dropped.detach().mean() == pytest.approx(1, abs=0.01)
    assert torch.equal(torch.autograd.grad(dropped.sum(), ones)[0], dropped)
    assert not torch.equal(dropout(ones, 0.3, True), dropped)
    assert dropout(ones, 0.3, False) is ones


def test_full_precision_overrides_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert (
            full_precision(torch.mm)(torch.eye(2).bfloat16(), torch.eye(2)).dtype == torch.float32
        )


def test_inception_score_counts_the_classes_of_confident_predictions():
    logits = 50 * torch.eye(7).repeat(30, 1)
    assert distances.inception_score(logits) == pytest.approx(7)
    assert distances.inception_score(logits[:1].expand(200, -1)) == pytest.approx(1)
