import pytest

from gentk.api.run_config import parse_request, resolve_new_config


def resolve_options(**settings):
    return resolve_new_config(parse_request("egan", settings)).options


@pytest.mark.parametrize(
    ("size", "gamma", "fitness_batch"), [(32, 0.004, 256), (64, 0.002, 96), (128, 0.002, 96)]
)
def test_paper_fitness_settings_follow_size(size, gamma, fitness_batch):
    options = resolve_options(preset="paper", size=size)
    assert (options.gamma, options.fitness_batch) == (gamma, fitness_batch)


@pytest.mark.parametrize(("architecture", "expected"), [("perceptron", 0), ("fourier", None)])
def test_discriminator_beta1_follows_architecture(architecture, expected):
    options = resolve_options(data="builtin:ring8,rows=10", architecture=architecture)
    assert options.discriminator_beta1 == expected
