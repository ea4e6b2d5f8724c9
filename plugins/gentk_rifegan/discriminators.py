"""AttnGAN's discriminators and their losses."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from gentk.nn import build_surrogate_loss, compute_gan_bce
from gentk_rifegan.encoders import build_down_blocks, downsample_images
from gentk_rifegan.networks import build_conv3x3, initialize_orthogonal
from gentk_rifegan.options import Options


@dataclass(frozen=True)
class DiscriminatorInput:
    scales: list[Tensor]  # images in [0, 1], the largest last; real images have only that one
    feature_maps: list[Tensor]  # the backbone's, of the largest


class Discriminator(nn.Module):
    """Its losses take a `condition` (B, D): the mean sentence vector of each image."""

    #: Whether it reads the backbone's feature maps of the last stage, or the pixels of all stages.
    reads_feature_maps = False

    def compute_discriminator_loss(
        self, real: DiscriminatorInput, fake: DiscriminatorInput, condition: Tensor
    ) -> Tensor | Iterable[Tensor]:
        raise NotImplementedError

    def compute_generator_loss(self, fake: DiscriminatorInput, condition: Tensor) -> Tensor:
        raise NotImplementedError


class MultiScaleDiscriminator(Discriminator):
    """One network per stage, with an unconditional (u) and a conditional (c) head."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.scales = nn.ModuleList(
            _ScaleDiscriminator(options.size // factor, 2 * options.width, options.text_size)
            for factor in (4, 2, 1)
        )
        initialize_orthogonal(self)
        if options.method == "dmgan":
            _use_spectral_norm(self)

    def compute_discriminator_loss(
        self, real: DiscriminatorInput, fake: DiscriminatorInput, condition: Tensor
    ) -> Iterator[Tensor]:
        # L_D = (real_u + real_c) / 2 + (fake_u + fake_c + wrong_c) / 3, where "wrong" pairs a real
        # image with the next row's text. BatchNorm sees real and generated images separately.
        for network, generated in zip(self.scales, fake.scales, strict=True):
            images = downsample_images(real.scales[-1], generated.shape[-1])
            real_u, real_c, wrong_c = network(images, [condition, condition.roll(-1, 0)])
            yield _sum_bce([real_u, real_c], 1) / 2 + _sum_bce([wrong_c], 0) / 3
            yield _sum_bce(network(generated.detach() * 2 - 1, [condition]), 0) / 3

    def compute_generator_loss(self, fake: DiscriminatorInput, condition: Tensor) -> Tensor:
        """Differentiate each scale at once, which frees its activations before the next."""
        total = condition.new_zeros(())
        for network, generated in zip(self.scales, fake.scales, strict=True):
            images = generated.detach().requires_grad_()
            loss = _sum_bce(network(images * 2 - 1, [condition]), 1)
            total = total + build_surrogate_loss(loss, [images], [generated])
            del loss
        return total


class _ScaleDiscriminator(nn.Module):
    def __init__(self, resolution: int, width: int, text_size: int) -> None:
        super().__init__()
        widths = [width << level for level in range(resolution.bit_length() - 3)]
        stem = [nn.Conv2d(3, width, 4, 2, 1, bias=False), nn.LeakyReLU(0.2, inplace=True)]
        self.body, channels = nn.Sequential(*stem, *build_down_blocks(*widths)), widths[-1]
        while channels > 8 * width:
            self.body.extend(_build_block(channels, channels // 2))
            channels //= 2
        self.unconditional = nn.Conv2d(channels, 1, 4)
        self.conditional = _build_block(channels + text_size, channels)
        self.conditional.append(nn.Conv2d(channels, 1, 4))

    def forward(self, images: Tensor, conditions: Sequence[Tensor]) -> list[Tensor]:
        """Return the unconditional logits, then the logits under each of `conditions`."""
        hidden = self.body(images)
        logits = [self.unconditional(hidden)]
        for condition in conditions:
            tiled = condition[:, :, None, None].expand(-1, -1, 4, 4).to(hidden)
            logits.append(self.conditional(torch.cat([hidden, tiled], 1)))
        return logits


def _use_spectral_norm(network: nn.Module) -> None:
    """DM-GAN normalizes the weights of its discriminators in place of their activations."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            network.set_submodule(name, nn.Identity())
        elif isinstance(layer, nn.Conv2d) and layer.out_channels > 1:
            nn.utils.parametrizations.spectral_norm(layer)


def _sum_bce(heads: Sequence[Tensor], target: int) -> Tensor:
    return torch.stack([compute_gan_bce(logits.float(), target) for logits in heads]).sum()


def _build_block(in_channels: int, out_channels: int) -> nn.Sequential:
    conv = build_conv3x3(in_channels, out_channels)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.LeakyReLU(0.2, inplace=True))
