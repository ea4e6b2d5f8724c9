import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn.linear_model import Ridge

import gentk as api
from gentk_capgan.vocabulary import CaptionStore, Vocabulary
from gentk_capgan.word_projection import fit_word_projection


@pytest.mark.parametrize("seed", range(3))
def test_projection_spans_the_reduced_rank_ridge_solution(seed):
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(200, 12)) @ rng.normal(size=(12, 12)) / 3
    features -= features.mean(0)
    counts = rng.poisson(np.exp(features[:, :3] @ rng.normal(size=(3, 30)) / 2))
    targets, penalty = np.sqrt(counts) / (np.sqrt(counts).std(0) + 0.1), 0.3 * 200
    weights = Ridge(penalty).fit(features, targets).coef_.T
    # The reduced-rank solution: the principal axes of the fit to the augmented design matrix.
    axes = np.linalg.svd(np.vstack([features, penalty**0.5 * np.eye(12)]) @ weights)[2][:3]
    inputs = torch.tensor(features).float()
    projection = fit_word_projection(inputs, torch.tensor(counts).float().to_sparse(), 3)
    assert subspace_angles(projection.numpy(), weights @ axes.T).max() < 1e-3
    assert (inputs @ projection).square().mean() == pytest.approx(1)


@pytest.mark.parametrize("features", [torch.zeros(2, 5), torch.tensor([[1.0] * 5, [-1.0] * 5])])
def test_projection_of_degenerate_features_is_finite(features):
    projection = fit_word_projection(features, torch.eye(2).to_sparse(), 8)
    assert projection.shape == (5, 8)
    assert projection.abs().max() < 10


def test_words_are_counted_over_all_captions_of_the_selected_images():
    captions = [["red red cube", "cube"], ["ball"], ["red ball"]]
    store = CaptionStore(captions, Vocabulary(["red", "cube", "ball"], 5, 2))
    counts = store.count_words_by_image(torch.tensor([0, 2]))
    assert counts.to_dense().tolist() == [[0, 2, 2, 0], [0, 1, 0, 1]]


@pytest.mark.slow
def test_fine_tuning_an_encoder_keeps_the_projection():
    settings = {"preset": "demo", "method": "likelihood", "size": 32, "steps": 2}
    first = api.train("capgan", data="builtin:portraits,rows=40", word_components=8, **settings)
    second = api.train("capgan", data="builtin:scenes,rows=40", init=first.path, steps=2)
    before, after = (run.load().network.features.projection for run in (first, second))
    assert not torch.equal(before, torch.eye(128, 8))
    assert torch.equal(before, after)
