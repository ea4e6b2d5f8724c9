"""What `fast` adds to the paper's losses: feature heads, and latents paired with real images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import Critic, PrincipalNoise, compute_feature_map_distance, pool_features
from gentk_rifegan.discriminators import Discriminator, DiscriminatorInput
from gentk_rifegan.encoders import build_down_blocks, downsample_images
from gentk_rifegan.layout import LayoutLatents
from gentk_rifegan.networks import compute_kl
from gentk_rifegan.options import Options


class HeadDiscriminator(Discriminator):
    """Hinge losses on small heads over feature maps.

    A contrastive loss over the batch's real images and texts replaces AttnGAN's "wrong" pairs.
    """

    reads_feature_maps = True

    def __init__(self, example_maps: Sequence[Tensor], options: Options) -> None:
        super().__init__()
        self.network = Critic(example_maps, options.text_size)
        # Without a backbone DAMSM is weak, so the generator minimizes the contrastive loss too.
        self.contrastive_weight = 0.5 if options.backbone == "none" else 0.0

    def compute_discriminator_loss(
        self, real: DiscriminatorInput, fake: DiscriminatorInput, condition: Tensor
    ) -> Tensor:
        pairs = zip(real.feature_maps, fake.feature_maps, strict=True)
        feature_maps = [torch.cat([real_map, fake_map.detach()]) for real_map, fake_map in pairs]
        count, total = len(condition), condition.new_zeros(())
        for head in self.network(feature_maps, condition.repeat(2, 1)):
            real_logits, fake_logits = head.logits.split(count)
            hinge = (1 - real_logits).relu().mean() + (1 + fake_logits).relu().mean()
            total = total + hinge + _compute_contrastive_loss(head.matches[:count, :count])
        return total

    def compute_generator_loss(self, fake: DiscriminatorInput, condition: Tensor) -> Tensor:
        losses = [
            self.contrastive_weight * _compute_contrastive_loss(head.matches) - head.logits.mean()
            for head in self.network(fake.feature_maps, condition)
        ]
        return torch.stack(losses).sum()


def _compute_contrastive_loss(matches: Tensor) -> Tensor:
    return -matches.log_softmax(1).diagonal().mean()


@dataclass(frozen=True)
class PairedLatents:
    """z encodes what the captions omit about a real image, and the generator reconstructs it."""

    z: Tensor
    #: (generated images before augmentation, their discriminator input) -> the loss.
    compute_loss: Callable[[Tensor, DiscriminatorInput], Tensor]


class FeaturePairing(nn.Module):
    """z is the principal components of pooled backbone features, less what the text predicts."""

    text_means: Tensor  # (N, D): each training image's mean sentence vector, centered

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.noise = PrincipalNoise(options.noise_size)
        self.register_buffer("text_means", torch.empty(0))

    def fit_components(self, features: Tensor, image_indices: Tensor, text_means: Tensor) -> None:
        """`features` (M, F) are the `pool_features` of views of the images `image_indices`."""
        self.text_means = text_means - text_means.mean(0)
        self.noise.fit(features, self.text_means[image_indices])

    def forward(
        self, real: DiscriminatorInput, image_indices: Tensor, condition: Tensor
    ) -> PairedLatents:
        target = pool_features(real.feature_maps)

        def compute_loss(images: Tensor, fake: DiscriminatorInput) -> Tensor:
            return self.noise.cosine_distance(pool_features(fake.feature_maps), target)

        return PairedLatents(self.noise(target, self.text_means[image_indices]), compute_loss)


class LayoutPairing(nn.Module):
    """z encodes the real image's layout. The loss compares features pooled and per position."""

    text_means: Tensor  # (N, D): each training image's mean sentence vector

    def __init__(self, latents: LayoutLatents) -> None:
        super().__init__()
        # Bound methods, since the generator owns and stores `latents`.
        self._extract_layouts, self._encode_layouts = (
            latents.extract_layouts,
            latents.encode_layouts,
        )
        self.register_buffer("text_means", torch.empty(0))

    def forward(
        self, real: DiscriminatorInput, image_indices: Tensor, condition: Tensor
    ) -> PairedLatents:
        def compute_loss(images: Tensor, fake: DiscriminatorInput) -> Tensor:
            local = compute_feature_map_distance(fake.feature_maps, real.feature_maps)
            generated, target = (pool_features(inputs.feature_maps) for inputs in (fake, real))
            return (local + 1 - functional.cosine_similarity(generated, target).mean()) / 2

        z = self._encode_layouts(self._extract_layouts(real), self.text_means[image_indices])
        return PairedLatents(z, compute_loss)


class PixelPairing(nn.Module):
    """Without a backbone: a small conditional variational encoder, and an L1 loss on pixels."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.body = build_down_blocks(3, 16, 32, 32).append(nn.Flatten())
        head = nn.Linear(128, 2 * options.noise_size)
        nn.init.constant_(head.bias[options.noise_size :], -3)
        self.out = nn.Sequential(nn.Linear(512 + options.text_size, 128), nn.LeakyReLU(0.2), head)

    def forward(
        self, real: DiscriminatorInput, image_indices: Tensor, condition: Tensor
    ) -> PairedLatents:
        paired_count = max(1, 3 * len(condition) // 4)  # the other rows sample z from the prior
        target = real.scales[-1][:paired_count]
        features = self.body(downsample_images(target, 32)).float()
        inputs = torch.cat([features, condition[:paired_count]], 1)
        mean, log_variance = self.out(inputs).float().chunk(2, 1)
        noise = torch.randn(len(condition), mean.shape[1], device=mean.device)
        posterior = mean + noise[:paired_count] * (log_variance / 2).exp()

        def compute_loss(images: Tensor, fake: DiscriminatorInput) -> Tensor:
            kl = compute_kl(mean, log_variance).sum(1).mean()
            return 20 * functional.l1_loss(images[:paired_count], target) + 0.015 * kl

        return PairedLatents(torch.cat([posterior, noise[paired_count:]]), compute_loss)


type Pairing = LayoutPairing | FeaturePairing | PixelPairing
