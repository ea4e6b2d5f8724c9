import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from capture_check import CaptureChecker
from gentk_egan.baselines import compute_gradient_penalty
from gentk_egan.egan import Fitness
from gentk_egan.mixtures import find_mixture
from gentk_egan.model import EGan, build_generator
from gentk_egan.networks import ImageDiscriminator
from gentk_egan.options import Options
from gentk_egan.population import Individual, Population
from gentk_egan.scoring import compute_mode_coverage
from gentk_egan.training import build_trainer
from runs import build_step, build_train_job

REFERENCE_MUTATIONS = [
    lambda p: (1 - p).log().mean() / 2,
    lambda p: -p.log().mean() / 2,
    lambda p: (p - 1).square().mean(),
]


def run_reference_iteration(
    generators, optimizers, discriminator, discriminator_optimizer, reals, latents, gamma
):
    """The paper's algorithm, with a deep copy and a full backward pass per child."""

    def compute_probability(images):
        return discriminator([images])[0][:, 0].sigmoid()

    def compute_loss(real, fake):
        return (
            -compute_probability(real).log().mean() - (1 - compute_probability(fake)).log().mean()
        )

    with torch.no_grad():
        samples = [generator(latents[0]) for generator in generators]
        fake = torch.stack([samples[row % len(samples)][row] for row in range(len(reals[0]))])
    compute_loss(reals[0], fake).backward()
    discriminator_optimizer.step()

    children = []
    for parent in zip(generators, optimizers, strict=True):
        for mutation in REFERENCE_MUTATIONS:
            child, optimizer = copy.deepcopy(parent)
            mutation(compute_probability(child(latents[0]))).backward()
            optimizer.step()
            fake = child(latents[1]).detach()
            gradients = torch.autograd.grad(
                compute_loss(reals[1], fake), [*discriminator.parameters()]
            )
            norm = torch.cat([gradient.flatten() for gradient in gradients]).norm()
            fitness = compute_probability(fake).mean() - gamma * norm.log()
            children.append((fitness.item(), child, optimizer))
    return children


@pytest.mark.parametrize("population", [1, 2])
@pytest.mark.parametrize("architecture", ["paper", "no-norm"])  # no-norm shares a backward pass
@pytest.mark.slow
def test_iteration_equals_reference_algorithm(architecture, population):
    sizes = {"width": 8, "batch_size": 6, "fitness_batch": 8, "critic_steps": 1, "gamma": 0.05}
    data = {"preset": "paper", "data": "builtin:portraits,rows=40", "learning_rate": 3e-3}
    job = build_train_job("egan", architecture=architecture, population=population, **sizes, **data)
    trainer = build_trainer(job)
    for weight in (*trainer.discriminator.parameters(), *trainer.population.parameters()):
        if weight.ndim > 1:  # narrow networks otherwise have near-constant outputs
            weight.data *= 5
    for index in range(3):  # creates optimizer state, and distinct survivors
        trainer.run_step(build_step(job.data, 6, index))

    survivors = trainer.population.survivors
    initial_state = copy.deepcopy(
        (
            [survivor.generator for survivor in survivors],
            [survivor.optimizer for survivor in survivors],
            trainer.discriminator,
            trainer.discriminator_optimizer,
        )
    )
    reals, latents, fitnesses = [], [], []
    sample_latents = trainer.latents.sample_latents
    select_survivors = trainer.population.select_survivors

    def record_latents(real):
        reals.append(real.inputs[0])
        latents.append(sample_latents(real))
        return latents[-1]

    def record_fitness(values):
        fitnesses.extend(values.tolist())
        select_survivors(values)

    trainer.latents.sample_latents = record_latents
    trainer.population.select_survivors = record_fitness
    trainer.run_step(build_step(job.data, 6, 4))

    children = run_reference_iteration(*initial_state, reals, latents, 0.05)
    assert fitnesses == pytest.approx([fitness for fitness, _, _ in children], abs=1e-5)
    assert len(set(fitnesses)) == 3 * population
    fittest = sorted(children, key=lambda child: -child[0])
    for survivor, (_, generator, optimizer) in zip(survivors, fittest, strict=False):
        pairs = zip(survivor.generator.parameters(), generator.parameters(), strict=True)
        for actual, expected in pairs:
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)
            moments = survivor.optimizer.state[actual], optimizer.state[expected]
            torch.testing.assert_close(*moments, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--data builtin:portraits,rows=12 --evolve-every 2",
        "--data builtin:portraits,rows=12 --preset paper --fitness-batch 4 --critic-steps 2",
        "--data builtin:ring8,rows=40 --evolve-every 2 --fitness-batch 4",
    ],
)
def test_all_updates_are_capturable(flags, run_ok, monkeypatch, untrained_backbones):
    checker = CaptureChecker(monkeypatch)
    run_ok("train", "egan", "--width", 4, "--batch-size", 2, "--steps", 7, *flags.split())
    captured = {key[1].__name__ for key, count in checker.call_counts.items() if count > 2}
    assert checker.captured_stages == {"gan"}
    assert captured >= {"run_adversarial_step", "run_selection"}


def create_individual():
    layer = nn.Linear(2, 2)
    return Individual(layer, torch.optim.Adam(layer.parameters(), 0.1))


def test_children_start_equal_and_share_no_memory_with_parent():
    population = Population(1, create_individual, has_offspring=True)
    (parent,), (children,) = population.survivors, population.offspring
    for _ in range(2):
        parent.generator(torch.randn(3, 2)).sum().backward()
        parent.optimizer.step()
        expected = copy.deepcopy((parent.generator.state_dict(), parent.optimizer.state_dict()))
        for child in children:
            child.copy_from(parent)
            torch.testing.assert_close(child.generator.state_dict(), expected[0], rtol=0, atol=0)
            state = child.optimizer.state_dict()["state"]
            torch.testing.assert_close(state, expected[1]["state"], rtol=0, atol=0)
            child.generator(torch.randn(3, 2)).sum().backward()
            child.optimizer.step()


@given(st.permutations([math.nan, -1.0, 0.0, 0.5, 1.0, 2.0]))
def test_saved_state_holds_fittest_children(fitness):
    population = Population(2, create_individual, has_offspring=True)
    population.select_survivors(torch.tensor(fitness))
    saved, offspring = population.state_dict(), population.list_offspring()
    assert len(saved) == 5
    for rank, value in enumerate([2.0, 1.0]):
        index = fitness.index(value)
        assert torch.equal(saved[f"generators.{rank}.weight"], offspring[index].generator.weight)
        assert saved["last_mutations"][rank].argmax() == index % 3


def test_zero_discriminator_gradient_gives_finite_fitness():
    discriminator = ImageDiscriminator(Options(architecture="no-norm", size=32, width=4))
    for weight in discriminator.parameters():
        nn.init.zeros_(weight)
    images = [torch.rand(2, 3, 32, 32)]
    assert Fitness(discriminator, images, 1.0).compute_fitness(images).isfinite()


def test_gradient_penalty_of_linear_critic():
    def compute_logits(inputs):
        return [inputs[0] @ torch.tensor([[3.0], [4.0]])]

    penalty = compute_gradient_penalty(compute_logits, [torch.randn(5, 2)], [torch.randn(5, 2)])
    assert penalty.item() == pytest.approx(10 * (5 - 1) ** 2)


@pytest.mark.parametrize("size", [32, 64, 128, 256])
@pytest.mark.parametrize(
    "kind", ["modulated", "light", "paper", "dcgan", "shallow-d", "constant-g", "no-norm"]
)
def test_every_architecture_fits_every_size(kind, size):
    options = Options(architecture=kind, size=size, width=4, noise_size=3)
    generator, discriminator = build_generator(options), ImageDiscriminator(options)
    images = generator(EGan(options).sample_latents(2))
    assert images.shape == (2, 3, size, size)
    assert discriminator([images])[0].shape == (2, 1)
    has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in generator.modules())
    assert has_batch_norm == (kind in ("modulated", "light", "dcgan", "shallow-d"))


@pytest.mark.parametrize(("name", "modes"), [("builtin:ring8", 8), ("builtin:grid25", 25)])
def test_true_data_covers_every_mode_at_closed_form_fraction(name, modes):
    rows = build_train_job("egan", data=f"{name},rows=20000").data
    points = torch.from_numpy(rows.read("point", range(len(rows))))
    coverage = compute_mode_coverage(points, find_mixture(name))
    assert coverage["modes"] == modes
    assert coverage["high_quality"] == pytest.approx(1 - math.exp(-4.5), abs=0.003)
    assert points.std(0).tolist() == pytest.approx([1, 1], abs=0.02)
    assert compute_mode_coverage(points[points[:, 0] > 0.3], find_mixture(name))["rarest_mode"] == 0
