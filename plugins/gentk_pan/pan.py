"""PAN's losses and training step. x is the source, y the target, and ŷ = T(x)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from gentk.nn import compute_gan_bce
from gentk.training import Step
from gentk_pan.networks import DiscriminatorOutput
from gentk_pan.options import Options

Losses = dict[str, Tensor]
_REAL_LABEL = 0.9


def compute_perceptual_loss(
    real: DiscriminatorOutput, fake: DiscriminatorOutput, layer_weights: Sequence[float]
) -> Tensor:
    """Return P = Σ λᵢ · mean |Hᵢ(y) − Hᵢ(ŷ)|, where λ is `layer_weights`."""
    layers = zip(layer_weights, real.hidden, fake.hidden, strict=True)
    return torch.stack([w * (a - b).abs().mean(dtype=torch.float32) for w, a, b in layers]).sum()


def compute_real_bce(logits: Sequence[Tensor]) -> Tensor:
    """Return −E log D, averaged over heads.

    `compute_gan_bce(logits, 1)` rounds differently, which would change the results of a seed.
    """
    return torch.stack([(functional.softplus(head) - head).mean() for head in logits]).mean()


def compute_adversarial_loss(logits: Sequence[Tensor], *, saturating: bool) -> Tensor:
    """Return E log(1 − D(ŷ)) if `saturating`, else −E log D(ŷ)."""
    return -compute_gan_bce(logits, 0) if saturating else compute_real_bce(logits)


@dataclass(frozen=True)
class PanObjective:
    """The losses that depend on D. `real` and `fake` are D's inputs for y and for ŷ."""

    discriminator: nn.Module
    options: Options

    def compute_discriminator_loss(
        self, step: Step, real: list[Tensor], fake: list[Tensor]
    ) -> Tensor:
        """Return L_D = θ · [BCE(D(y), 0.9) + BCE(D(ŷ), 0)] + max(0, m − P)."""
        theta, margin = self.options.theta, self.options.margin
        # Two calls: one concatenated batch would change the BatchNorm statistics, and so P.
        real_output, fake_output = self.discriminator.train()(real), self.discriminator(fake)
        distance = compute_perceptual_loss(real_output, fake_output, self.options.lambdas)
        hinge = torch.where(step.mean(distance) < margin, margin - distance, 0)
        real_loss = compute_gan_bce(real_output.logits, _REAL_LABEL)
        return theta * (real_loss + compute_gan_bce(fake_output.logits, 0)) + hinge

    def compute_generator_losses(self, real: list[Tensor], fake: list[Tensor]) -> Losses:
        """Return the unweighted terms of L_T = θ · E log(1 − D(ŷ)) + P."""
        output = self.discriminator.eval()(fake)
        adversarial = compute_adversarial_loss(output.logits, saturating=self.options.saturating)
        with torch.no_grad():
            real_output = self.discriminator(real)
        perceptual = compute_perceptual_loss(real_output, output, self.options.lambdas)
        return {"adversarial": adversarial, "perceptual": perceptual}


@dataclass(frozen=True)
class Prediction:
    """x, y and ŷ. Each list has images (B, 3, H, W) in [0, 1], then any feature maps."""

    source: Tensor
    real: list[Tensor]
    fake: list[Tensor]


@dataclass(frozen=True, kw_only=True)
class PanStep:
    """One batch and one forward pass of T serve D's update and then T's."""

    options: Options
    optimizers: dict[str, Optimizer]
    #: (x, y) -> y and ŷ.
    predict: Callable[[Tensor, Tensor], Prediction]
    #: The unweighted losses that do not depend on D.
    compute_reconstruction_losses: Callable[[Prediction], Losses]
    #: (x, y or ŷ) -> D's input.
    build_discriminator_input: Callable[[Tensor, list[Tensor]], list[Tensor]]
    #: None for `--method l1`.
    objective: PanObjective | None

    def update_networks(
        self, step: Step, source: Tensor, target: Tensor, updates_discriminator: bool
    ) -> Losses:
        """Update D, if `updates_discriminator`, and then T. Return T's unweighted losses."""
        options, prediction = self.options, self.predict(source, target)
        losses = self.compute_reconstruction_losses(prediction)
        if self.objective:
            real = self.build_discriminator_input(prediction.source, prediction.real)
            fake = self.build_discriminator_input(prediction.source, prediction.fake)
            if updates_discriminator:
                detached = [tensor.detach() for tensor in fake]
                loss = self.objective.compute_discriminator_loss(step, real, detached)
                step.update(self.optimizers["discriminator"], loss)
            losses |= self.objective.compute_generator_losses(real, fake)
        weights = {
            "adversarial": options.theta,
            "perceptual": 1.0,
            "pixel": options.pixel_weight,
            "frozen": options.frozen_weight,
        }
        terms = [weights[name] * loss for name, loss in losses.items()]
        step.update(self.optimizers["generator"], torch.stack(terms).sum())
        return losses
