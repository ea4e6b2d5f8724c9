"""The paper's losses and iteration. s is the discriminator's logit, and p = σ(s)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from gentk.nn import compute_gan_bce, gradients
from gentk.training import Step
from gentk_egan.discriminator_inputs import DiscriminatorInputs, RealBatch
from gentk_egan.latents import UniformLatents
from gentk_egan.options import Options
from gentk_egan.population import MUTATION_NAMES, Population


def compute_minimax_loss(s: Tensor) -> Tensor:
    """½ E log(1 − p)"""
    return -softplus(s).mean() / 2


def compute_heuristic_loss(s: Tensor) -> Tensor:
    """−½ E log p"""
    return softplus(-s).mean() / 2


def compute_least_squares_loss(s: Tensor) -> Tensor:
    """E (p − 1)²"""
    return (-s).sigmoid().square().mean()


#: In the order of `MUTATION_NAMES`.
MUTATIONS = (compute_minimax_loss, compute_heuristic_loss, compute_least_squares_loss)


def normalize_mutations(losses: Sequence[Tensor], s: Tensor) -> list[Tensor]:
    """Scale the `losses` of `MUTATIONS` to the heuristic loss's ‖∂L/∂s‖₁. Not in the paper.

    Adam cancels a loss's scale, but not its scale relative to an added loss, nor a sudden change
    of scale. After this, mutations differ only in how they weight the samples.
    """
    norms = [gradients(loss, s)[0].abs().sum().clamp(min=1e-20) for loss in losses]
    target_norm = norms[MUTATIONS.index(compute_heuristic_loss)]
    return [loss * (target_norm / norm) for loss, norm in zip(losses, norms, strict=True)]


def average_logits(logits: Sequence[Tensor]) -> Tensor:
    """Return one s per sample (B,), from each head's `logits` (B, patches)."""
    return torch.stack([head.mean(1) for head in logits]).mean(0)


def expand_per_sample(values: Tensor, samples: Tensor) -> Tensor:
    """Reshape `values` (B,) to broadcast against `samples` (B, ...)."""
    return values.view(-1, *[1] * (samples.ndim - 1))


class Fitness:
    """F = E p − γ · log ‖∇ L_D‖, with the gradient over the discriminator's weights.

    The gradient of L_D's term on real samples is the same for all offspring, and is computed once.
    """

    def __init__(self, discriminator: nn.Module, real: Sequence[Tensor], gamma: float) -> None:
        self.discriminator, self.gamma = discriminator, gamma
        self.weights = list(discriminator.parameters())
        self.real_gradients = gradients(compute_gan_bce(discriminator(real), 1), self.weights)

    def compute_fitness(self, fake: Sequence[Tensor]) -> Tensor:
        logits = self.discriminator(fake)
        fake_gradients = gradients(compute_gan_bce(logits, 0), self.weights)
        total_gradients = torch._foreach_add(self.real_gradients, fake_gradients)
        norm = nn.utils.get_total_norm(total_gradients).clamp(min=1e-12)  # keeps F finite
        return average_logits(logits).detach().sigmoid().mean() - self.gamma * norm.log()


@dataclass(kw_only=True, eq=False)
class EGanTrainer:
    options: Options
    population: Population
    discriminator: nn.Module
    discriminator_optimizer: torch.optim.Optimizer
    inputs: DiscriminatorInputs
    latents: UniformLatents

    def __post_init__(self) -> None:
        layers = self.discriminator.modules()
        #: If so, a logit depends on the other samples of its batch.
        self.has_batch_norm = any(isinstance(m, nn.BatchNorm1d | nn.BatchNorm2d) for m in layers)

    def run_step(self, step: Step) -> dict[str, Tensor]:
        """Run the discriminator's updates, and then variation, evaluation and selection."""
        options, population = self.options, self.population
        rotation = step.index % len(population.survivors)
        evolves = bool(population.offspring) and step.index % options.evolve_every == 0
        for _ in range(options.critic_steps - 1):
            step.run_captured(self.run_discriminator_step, self.inputs.read_batch(step), rotation)
        real = self.inputs.read_batch(step)
        logs = step.run_captured(self.run_adversarial_step, real, rotation, evolves)
        if evolves:
            # All offspring get the same z and augmentation, so that noise does not rank them.
            real = self.inputs.read_batch(step, options.fitness_batch)
            z = self.latents.sample_latents(real)
            step.run_captured(self.run_selection, real, z, self.inputs.sample_augmentation(real))
        if population.offspring:
            logs |= zip(MUTATION_NAMES, population.last_mutations.mean(0), strict=True)
        return logs

    def run_discriminator_step(self, step: Step, real: RealBatch, rotation: int) -> None:
        with torch.no_grad():
            _, fakes = self.generate_samples(real)
        self.update_discriminator(step, real.inputs, _interleave_rows(fakes, rotation))

    def run_adversarial_step(
        self, step: Step, real: RealBatch, rotation: int, evolves: bool
    ) -> dict[str, Tensor]:
        """Update the discriminator, and then the generators, from one batch of samples."""
        samples, fakes = self.generate_samples(real)
        loss = self.update_discriminator(step, real.inputs, _interleave_rows(fakes, rotation))
        self.discriminator.eval()  # fixes its spectral norms for all offspring
        for rank, parent in enumerate(self.population.survivors):
            s = average_logits(self.discriminator(fakes[rank]))
            pairing_loss = self.latents.compute_pairing_loss(fakes[rank], real.inputs)
            if evolves:
                self.create_offspring(step, rank, samples[rank], s, pairing_loss)
            else:
                generator_loss = self.compute_generator_loss(s, rank)
                if pairing_loss is not None:
                    generator_loss = generator_loss + pairing_loss
                step.update(parent.optimizer, generator_loss)
        return {"critic": loss, "logit": s.mean()}

    def generate_samples(self, real: RealBatch) -> tuple[list[Tensor], list[list[Tensor]]]:
        """Return each survivor's samples for one z, and their discriminator inputs."""
        z = self.latents.sample_latents(real)
        samples = [parent.generator(z) for parent in self.population.survivors]
        return samples, [self.inputs.transform_samples(batch, real) for batch in samples]

    def update_discriminator(
        self, step: Step, real: Sequence[Tensor], fake: Sequence[Tensor]
    ) -> Tensor:
        self.discriminator.train()
        return step.update(
            self.discriminator_optimizer, self.compute_discriminator_loss(real, fake)
        )

    def compute_discriminator_loss(self, real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
        """L_D = −E log D(x) − E log(1 − p)"""
        real_logits, fake_logits = self.compute_logits(real, fake)
        return compute_gan_bce(real_logits, 1) + compute_gan_bce(fake_logits, 0)

    def compute_logits(
        self, real: Sequence[Tensor], fake: Sequence[Tensor]
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        if self.has_batch_norm:
            return self.discriminator(real), self.discriminator(fake)
        logits = self.discriminator([torch.cat(pair) for pair in zip(real, fake, strict=True)])
        real_logits, fake_logits = zip(*(head.chunk(2) for head in logits), strict=True)
        return real_logits, fake_logits

    def compute_generator_loss(self, s: Tensor, rank: int) -> Tensor:
        """Between selections, a survivor repeats the mutation that produced it."""
        losses = torch.stack(self.compute_mutation_losses(s))
        return (losses * self.population.last_mutations[rank]).sum()

    def compute_mutation_losses(self, s: Tensor) -> list[Tensor]:
        losses = [mutation(s) for mutation in MUTATIONS]
        return normalize_mutations(losses, s) if self.options.normalize_mutations else losses

    def create_offspring(
        self, step: Step, rank: int, samples: Tensor, s: Tensor, pairing_loss: Tensor | None
    ) -> None:
        """Variation: each child is a copy of survivor `rank` after one update on one mutation."""
        parent = self.population.survivors[rank]
        sample_gradients = self.differentiate_mutations(samples, s)
        if pairing_loss is not None:
            (pairing_gradient,) = gradients(pairing_loss, samples)
            sample_gradients = [gradient + pairing_gradient for gradient in sample_gradients]
        for child, upstream in zip(self.population.offspring[rank], sample_gradients, strict=True):
            child.copy_from(parent)
            weight_gradients = gradients(samples, list(parent.generator.parameters()), upstream)
            for weight, gradient in zip(
                child.generator.parameters(), weight_gradients, strict=True
            ):
                weight.grad = torch.empty_like(weight).copy_(gradient)
            step.apply_gradients(child.optimizer, rate=step.lr_scales.get(parent.optimizer, 1.0))

    def differentiate_mutations(self, samples: Tensor, s: Tensor) -> list[Tensor]:
        """Return each mutation's gradient with respect to `samples`.

        Without batch norm, ∂L/∂xᵢ = ∂L/∂sᵢ · ∂sᵢ/∂xᵢ and only the scalar differs between mutations,
        so they share one backward pass through the discriminator.
        """
        logit_gradients = [gradients(loss, s)[0] for loss in self.compute_mutation_losses(s)]
        if self.has_batch_norm:
            return [gradients(s, samples, upstream)[0] for upstream in logit_gradients]
        (jacobian,) = gradients(s.sum(), samples)
        return [expand_per_sample(upstream, jacobian) * jacobian for upstream in logit_gradients]

    def run_selection(
        self, step: Step, real: RealBatch, z: Tensor, augmentation: Tensor | None
    ) -> None:
        """Evaluation and selection: the μ fittest offspring survive, and no parent does."""
        fitness, values = Fitness(self.discriminator, real.inputs, self.options.gamma), []
        for child in self.population.list_offspring():
            with torch.no_grad():
                fake = self.inputs.transform_samples(child.generator(z), real, augmentation)
            values.append(fitness.compute_fitness(fake))
        self.population.select_survivors(step.mean(torch.stack(values)))


def _interleave_rows(fakes: Sequence[Sequence[Tensor]], rotation: int) -> list[Tensor]:
    """Return a detached batch whose row i comes from survivor (i − `rotation`) mod μ."""
    count = len(fakes)
    merged = [tensor.detach().clone() if count > 1 else tensor.detach() for tensor in fakes[0]]
    for rank in range(1, count):
        rows = slice((rank + rotation) % count, None, count)
        for target, source in zip(merged, fakes[rank], strict=True):
            target[rows] = source.detach()[rows]
    return merged
