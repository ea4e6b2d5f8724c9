import pytest
import torch
from torch.nn import functional

from gentk.nn import LatentProjector, MixturePrior, ModulatedGenerator, compute_feature_map_distance
from gentk.scoring.memorization import compute_distance_ratios, embed_images, find_nearest_images


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def test_larger_generator_starts_as_upsampled_smaller_one():
    small, large = (ModulatedGenerator(5, 4, size).eval() for size in (32, 64))
    assert not large.load_state_dict(small.state_dict(), strict=False).unexpected_keys
    z = torch.randn(2, 5)
    torch.testing.assert_close(large(z), functional.interpolate(small(z), 64, mode="bilinear"))


def test_mixture_prior_reproduces_class_frequencies_and_moments():
    covariance_root = torch.tensor([[1.0, 0.0], [0.9, 0.3]])
    latents = torch.cat([torch.randn(900, 2) @ covariance_root.T + 4, torch.randn(300, 2) - 4])
    prior = MixturePrior()
    prior.fit(latents, torch.tensor([1] * 900 + [5] * 300), torch.Generator().manual_seed(0))
    noise, quantiles = torch.randn(4000, 2), torch.linspace(0, 1, 4000)
    assert (prior(noise, quantiles)[1] == 5).float().mean() == pytest.approx(0.25, abs=0.002)
    samples, classes = prior(noise, quantiles, 1)
    assert classes.unique().tolist() == [1]
    torch.testing.assert_close(samples.mean(0), latents[:900].mean(0), atol=0.05, rtol=0)
    torch.testing.assert_close(samples.T.cov(), latents[:900].T.cov(), atol=0.1, rtol=0)
    assert torch.cdist(prior(0 * noise, quantiles)[0], prior.means).amin(1).max() < 0.01


def test_feature_map_distance_compares_equal_positions():
    first = torch.tensor([[1.0, 0.0], [0.0, 1.0]]).view(1, 2, 1, 2)
    assert compute_feature_map_distance([first], [3 * first]) == pytest.approx(0)
    assert compute_feature_map_distance([first] * 2, [first.flip(3), -first]) == pytest.approx(1.5)


def test_projection_inverts_linear_generator():
    basis, expected = torch.randn(4, 3 * 8 * 8) / 20, torch.tensor([0.5, -1.0, 0.2, 1.0])

    def generate_images(z):
        return (z @ basis).view(-1, 3, 8, 8) + 0.5

    projector = LatentProjector(generate_images, torch.randn(64, 4))
    actual = projector.project_image(generate_images(expected)[0])
    torch.testing.assert_close(actual, expected, atol=0.02, rtol=0)


def test_flipped_and_faded_copies_have_low_distance_ratios():
    training, novel = torch.rand(20, 3, 32, 32), torch.rand(3, 3, 32, 32)
    queries = torch.cat([training[[17]].flip(3), training[[2]] / 2 + 0.1, novel])
    distances, indices = find_nearest_images(embed_images(queries), training.split(6))
    ratios = compute_distance_ratios(distances)
    assert indices[:2, 0].tolist() == [17, 2]
    assert ratios[:2].max() < 0.01
    assert ratios[2:].min() > 0.9
