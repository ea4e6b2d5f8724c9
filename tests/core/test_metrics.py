"""Metrics of captions and of image pairs, against independent answers."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from scipy.signal import correlate2d
from sklearn.kernel_ridge import KernelRidge

from gentk.metrics import distances, fidelity, text
from gentk.metrics.ridge import Ridge

captions = st.lists(st.sampled_from("abcd"), min_size=1, max_size=9).map(tuple)
images = st.lists(
    st.tuples(captions, st.lists(captions, min_size=1, max_size=5)), min_size=2, max_size=6
)


def to_coco_format(sets):
    return {
        image: [" ".join(words) for words in references] for image, references in enumerate(sets)
    }


@given(images)
def test_bleu_cider_and_rouge_match_pycocoevalcap(rows):
    candidates, truth = zip(*rows, strict=True)
    scorer, coco_inputs = (
        text.References(truth),
        (to_coco_format(truth), to_coco_format([c] for c in candidates)),
    )
    assert scorer.bleu(candidates) == pytest.approx(
        Bleu(4).compute_score(*coco_inputs, 0)[0][3], abs=1e-9
    )
    assert scorer.cider(candidates) == pytest.approx(
        Cider().compute_score(*coco_inputs)[0], abs=1e-9
    )
    assert scorer.rouge_l(candidates) == pytest.approx(Rouge().compute_score(*coco_inputs)[0])


def test_diversity_of_a_worked_example():
    runs, sits = ("a", "dog", "runs"), ("a", "dog", "sits")
    assert (text.div([[runs, sits]], 1), text.div([[runs, sits]], 2)) == (4 / 6, 3 / 6)
    assert text.count_distinct_words([[runs], [sits]]) == 4
    assert text.novelty([[runs, sits], [sits, sits]], {runs}) == (1 / 4, 3 / 4)
    assert text.mutual_bleu([[runs + sits] * 3]) == pytest.approx(1)
    assert text.mutual_bleu([[runs], [sits]]) is None


def build_gaussian_window(window_size, sigma):
    line = np.exp(-((np.arange(window_size) - window_size // 2) ** 2) / (2 * sigma**2))
    return np.outer(line, line) / line.sum() ** 2


def compute_moments(a, b, window):
    mean_a, mean_b, aa, bb, ab = (
        correlate2d(x, window, "valid") for x in (a, b, a * a, b * b, a * b)
    )
    return mean_a, mean_b, aa - mean_a**2, bb - mean_b**2, ab - mean_a * mean_b


def compute_naive_ssim(a, b, window, c1, c2):
    ma, mb, va, vb, cov = compute_moments(a, b, window)
    return np.mean((2 * ma * mb + c1) * (2 * cov + c2) / ((ma**2 + mb**2 + c1) * (va + vb + c2)))


def compute_naive_vif(a, b):
    output_information = target_information = 0
    for window_size in (17, 9, 5, 3):
        window = build_gaussian_window(window_size, window_size / 5)
        if window_size != 17:
            a, b = (correlate2d(x, window, "valid")[::2, ::2] for x in (a, b))
        _, _, va, vb, cov = compute_moments(a, b, window)
        gain = np.maximum(cov / va, 0)
        output_information += np.log10(1 + gain**2 * va / (vb - gain * cov + 2)).sum()
        target_information += np.log10(1 + va / 2).sum()
    return output_information / target_information


@pytest.mark.parametrize("shape", [(41, 41), (50, 67)])
def test_full_reference_metrics_match_naive_implementations(shape):
    rng = np.random.default_rng(0)
    target = rng.integers(0, 256, (3, *shape)).astype(float)
    output = (0.7 * target + rng.normal(30, 20, target.shape)).clip(0, 255).round()
    references = {
        fidelity.ssim: lambda a, b: compute_naive_ssim(
            a, b, build_gaussian_window(11, 1.5), 2.55**2, 7.65**2
        ),
        fidelity.uqi: lambda a, b: compute_naive_ssim(a, b, np.full((8, 8), 1 / 64), 0, 0),
        fidelity.vif: compute_naive_vif,
    }
    pair = [torch.from_numpy(array)[None] / 255 for array in (output, target)]
    for metric, reference in references.items():
        assert metric(*pair).item() == pytest.approx(np.mean(list(map(reference, target, output))))
    assert fidelity.psnr(*pair).item() == pytest.approx(
        10 * np.log10(255**2 / np.mean((output - target) ** 2))
    )


@given(st.integers(0, 255), st.integers(1, 255))
def test_flat_regions(level, other):
    flat = torch.full((1, 3, 48, 48), level / 255)
    half = flat.clone()
    half[:, :2, :, 30:] = torch.rand(48, 18, generator=torch.Generator().manual_seed(level))
    for image, metric in itertools.product((flat, half), (fidelity.ssim, fidelity.uqi)):
        assert metric(image, image).item() == pytest.approx(1)
    assert fidelity.vif(half, half).item() == pytest.approx(1, abs=1e-4)
    assert fidelity.vif(flat, half).item() == 0
    assert fidelity.vif(half, flat).isnan()
    assert fidelity.psnr(half, half).item() == 100
    brightness = 2 * level * other / (level**2 + other**2)
    assert fidelity.uqi(flat, torch.full_like(flat, other / 255)).item() == pytest.approx(
        brightness
    )


def test_mean_pairwise_distance():
    samples = torch.randn(7, 3, 4)
    expected = torch.pdist(samples.flatten(1), 1).mean() / 12
    assert distances.mean_pairwise_l1(samples) == pytest.approx(float(expected), rel=1e-5)


@pytest.mark.parametrize("use_rbf", [False, True])
def test_ridge_matches_scikit_learn(use_rbf):
    torch.manual_seed(0)
    x, y, new = torch.randn(30, 5), torch.randn(30, 2), torch.randn(4, 5)
    centered, variance = x - x.mean(0), float((x - x.mean(0)).square().sum(1).mean())
    reference = (
        KernelRidge(0.1, kernel="rbf", gamma=0.5 / variance)
        if use_rbf
        else KernelRidge(0.1 * variance)
    )
    expected = reference.fit(centered, y - y.mean(0)).predict(new - x.mean(0)) + y.mean(0).numpy()
    np.testing.assert_allclose(
        Ridge.fit(x, y, penalty=0.1, use_rbf=use_rbf)(new), expected, atol=1e-4
    )
