"""The paper's baselines: one generator with one fixed loss. s is the discriminator's logit."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gentk.nn import gradients
from gentk.training import Step
from gentk_egan.egan import (
    EGanTrainer,
    average_logits,
    compute_heuristic_loss,
    compute_minimax_loss,
    expand_per_sample,
)

_MAX_CRITIC_WEIGHT = 0.01
_GRADIENT_PENALTY_WEIGHT = 10


class DcganTrainer(EGanTrainer):
    def compute_generator_loss(self, s: Tensor, rank: int) -> Tensor:
        return compute_heuristic_loss(s)


class MinimaxTrainer(EGanTrainer):
    def compute_generator_loss(self, s: Tensor, rank: int) -> Tensor:
        return compute_minimax_loss(s)


class LsganTrainer(EGanTrainer):
    def compute_discriminator_loss(self, real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
        """½ E (s_real − 1)² + ½ E s_fake²"""
        real_logits, fake_logits = self.compute_logits(real, fake)
        real_loss = _average_heads([(s - 1).square() for s in real_logits])
        return (real_loss + _average_heads([s.square() for s in fake_logits])) / 2

    def compute_generator_loss(self, s: Tensor, rank: int) -> Tensor:
        return (s - 1).square().mean() / 2


class _WassersteinTrainer(EGanTrainer):
    def compute_discriminator_loss(self, real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
        """E s_fake − E s_real"""
        real_logits, fake_logits = self.compute_logits(real, fake)
        return _average_heads(fake_logits) - _average_heads(real_logits)

    def compute_generator_loss(self, s: Tensor, rank: int) -> Tensor:
        return -s.mean()


class WganTrainer(_WassersteinTrainer):
    def update_discriminator(
        self, step: Step, real: Sequence[Tensor], fake: Sequence[Tensor]
    ) -> Tensor:
        loss = super().update_discriminator(step, real, fake)
        for weight in self.discriminator.parameters():
            weight.detach().clamp_(-_MAX_CRITIC_WEIGHT, _MAX_CRITIC_WEIGHT)
        return loss


class WganGpTrainer(_WassersteinTrainer):
    def compute_discriminator_loss(self, real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
        loss = super().compute_discriminator_loss(real, fake)
        return loss + compute_gradient_penalty(self.discriminator, real, fake)


BASELINE_TRAINERS: dict[str, type[EGanTrainer]] = {
    "dcgan": DcganTrainer,
    "minimax": MinimaxTrainer,
    "lsgan": LsganTrainer,
    "wgan": WganTrainer,
    "wgan-gp": WganGpTrainer,
}


def compute_gradient_penalty(
    critic: nn.Module, real: Sequence[Tensor], fake: Sequence[Tensor]
) -> Tensor:
    """10 · E (‖∇s(x̂)‖ − 1)², where x̂ interpolates the critic's inputs `real` and `fake`."""
    weights = torch.rand(len(real[0]), device=real[0].device)
    interpolates = [
        start.float().lerp(end.float(), expand_per_sample(weights, start)).requires_grad_()
        for start, end in zip(real, fake, strict=True)
    ]
    s = average_logits(critic(interpolates))
    samples = [x for x in interpolates if x.ndim == real[0].ndim]  # not the label embeddings
    input_gradients = gradients(s.sum(), samples, differentiable=True)
    norms = torch.cat([gradient.flatten(1) for gradient in input_gradients], 1).norm(dim=1)
    if real[0].shape[1:2] == (3,):  # pixels: in [0, 1] here, and in [−1, 1] in the paper
        norms = norms / 2
    penalty: Tensor = _GRADIENT_PENALTY_WEIGHT * (norms - 1).square().mean()
    return penalty


def _average_heads(values: Sequence[Tensor]) -> Tensor:
    return torch.stack([head.mean() for head in values]).mean()
