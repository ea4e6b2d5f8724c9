"""The discriminator and losses of pix2pix and the Context Encoder."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import compute_gan_bce, initialize_dcgan
from gentk.training import Step
from gentk_pan.networks import DiscriminatorOutput, build_conv_block
from gentk_pan.options import Options
from gentk_pan.pan import Losses, PanObjective, compute_adversarial_loss, compute_real_bce


class GanObjective(PanObjective):
    """The plain GAN losses, without P or label smoothing."""

    def compute_discriminator_loss(
        self, step: Step, real: list[Tensor], fake: list[Tensor]
    ) -> Tensor:
        """Return L_D = [BCE(D(y), 1) + BCE(D(ŷ), 0)] / 2."""
        real_output, fake_output = self.discriminator.train()(real), self.discriminator(fake)
        return (compute_real_bce(real_output.logits) + compute_gan_bce(fake_output.logits, 0)) / 2

    def compute_generator_losses(self, real: list[Tensor], fake: list[Tensor]) -> Losses:
        logits = self.discriminator.eval()(fake).logits
        return {"adversarial": compute_adversarial_loss(logits, saturating=self.options.saturating)}


class PatchDiscriminator(nn.Module):
    """pix2pix's patch classifier."""

    def __init__(self, options: Options, example: Tensor) -> None:
        super().__init__()
        widths = [options.width << level for level in range(4)]
        self.body = nn.Sequential(
            nn.Conv2d(example.shape[1], widths[0], 4, 2, 1), nn.LeakyReLU(0.2, True)
        )
        for (a, b), stride in zip(itertools.pairwise(widths), (2, 2, 1), strict=True):
            self.body.extend(build_conv_block(a, b, 4, stride))
        self.body.append(nn.Conv2d(widths[-1], 1, 4, 1, 1))
        initialize_dcgan(self)

    def forward(self, inputs: Sequence[Tensor]) -> DiscriminatorOutput:
        return DiscriminatorOutput([self.body(inputs[0] * 2 - 1).float()], [])


def concatenate_source(inputs: list[Tensor], source: Tensor) -> list[Tensor]:
    """Condition D, as pix2pix does: append `source` (B, 3, H, W) to each input's channels."""
    resized = (
        functional.interpolate(source, tensor.shape[2:], mode="bilinear", antialias=True)
        for tensor in inputs
    )
    return [torch.cat([tensor, x.to(tensor)], 1) for tensor, x in zip(inputs, resized, strict=True)]
