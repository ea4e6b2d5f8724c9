"""The image discriminator's losses, for the style generator and for the baselines."""

from dataclasses import dataclass

from torch import Tensor

from gentk.nn import augment
from gentk.training import RealFeatures, Step
from gentk_s2gan.adversary import Adversary, Logs
from gentk_s2gan.model import concatenate_normals
from gentk_s2gan.normals import fill_invalid_normals
from gentk_s2gan.pairing import Pairing
from gentk_s2gan.reals import RealBatch


@dataclass(frozen=True)
class GeneratorResult:
    #: The generated images or normals.
    output: Tensor
    loss: Tensor
    updates_generator: bool
    logs: Logs


@dataclass(frozen=True)
class ImageGan:
    adversary: Adversary
    pairing: Pairing
    #: None without a backbone.
    features: RealFeatures | None

    def extract_feature_maps(self, images: Tensor) -> list[Tensor]:
        return self.features.extract_features(augment(images)) if self.features else []

    def update_discriminator(
        self,
        step: Step,
        real: RealBatch,
        images: Tensor,
        normals: Tensor | None,
        feature_maps: list[Tensor],
        paired_count: int,
    ) -> GeneratorResult:
        """Update D on generated `images`, their `normals` and `feature_maps`; return G's loss.

        The first `paired_count` images were generated from latents that encode rows of `real`.
        """
        real_normals = None if real.normals is None else fill_invalid_normals(real.normals)
        losses = self.adversary.update_discriminator(
            step,
            [concatenate_normals(real.images, real_normals), *real.feature_maps],
            [concatenate_normals(images, normals), *feature_maps],
        )
        loss = losses.generator
        if self.pairing.weight and paired_count:
            loss = loss + self.pairing.compute_image_loss(images, feature_maps, real, paired_count)
        logs = {"critic": losses.discriminator, "generator": losses.generator}
        return GeneratorResult(images, loss, losses.updates_generator, logs)
