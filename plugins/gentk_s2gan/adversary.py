"""A discriminator's update, and the adversarial loss that it defines for a generator."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gentk.nn import Critic, compute_gan_bce
from gentk.training import Step, adam
from gentk_s2gan.options import Options

Logs = dict[str, Tensor]
_MIN_DISCRIMINATOR_LOSS, _MAX_DISCRIMINATOR_LOSS = 0.3, 0.7


@dataclass(frozen=True)
class GanLosses:
    discriminator: Tensor
    #: −E log D(fake), after D's update.
    generator: Tensor
    updates_generator: bool


class Adversary:
    """Its inputs are lists: pixels in [0, 1], then one backbone feature map per head."""

    def __init__(self, options: Options, discriminator: nn.Module, heads: Critic | None) -> None:
        self.options, self.discriminator, self.heads = options, discriminator, heads
        self.networks = nn.ModuleList([discriminator, *([heads] if heads else [])])
        betas = (0.5, options.beta2)
        self.optimizer = adam(self.networks.parameters(), options.learning_rate, betas)

    def update_discriminator(
        self, step: Step, real: Sequence[Tensor], fake: Sequence[Tensor]
    ) -> GanLosses:
        """Minimize BCE(D(real), 1) + BCE(D(fake), 0). With `sit_out`, this synchronizes."""
        self.networks.train()
        inputs = [torch.cat([r, f.detach()]) for r, f in zip(real, fake, strict=True)]
        logits, real_count = self._compute_logits(inputs), len(real[0])
        real_loss = compute_gan_bce([head[:real_count] for head in logits], 1)
        fake_loss = compute_gan_bce([head[real_count:] for head in logits], 0)
        loss = real_loss + fake_loss
        updates_discriminator = updates_generator = True
        if self.options.sit_out:
            mean_losses = step.mean(torch.stack([real_loss, fake_loss])).tolist()
            updates_discriminator, updates_generator = select_updates(mean_losses)
        if updates_discriminator:
            step.update(self.optimizer, loss)
        return GanLosses(loss, compute_gan_bce(self._compute_logits(fake), 1), updates_generator)

    def _compute_logits(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        outputs = self.heads(inputs[1:]) if self.heads else []
        return [self.discriminator(inputs[0]).logits, *(output.logits for output in outputs)]


def select_updates(losses: Sequence[float]) -> tuple[bool, bool]:
    """Return whether D and G update, for D's `losses` on real and on generated inputs.

    D skips if either is below 0.3, and G if either is above 0.7. If both would, neither does.
    """
    skips_discriminator = min(losses) < _MIN_DISCRIMINATOR_LOSS
    skips_generator = max(losses) > _MAX_DISCRIMINATOR_LOSS
    if skips_discriminator and skips_generator:
        return True, True
    return not skips_discriminator, not skips_generator
