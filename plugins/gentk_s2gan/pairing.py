"""An extension: a latent encodes a real row, which the generated output must resemble."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim import Optimizer

from gentk.nn import PrincipalNoise, pool_features
from gentk.training import Step
from gentk_s2gan.adversary import Logs
from gentk_s2gan.model import Generators
from gentk_s2gan.networks import to_unit_normals
from gentk_s2gan.normals import fill_invalid_normals
from gentk_s2gan.options import Options
from gentk_s2gan.reals import RealBatch

_COLOR_WEIGHT = 10  # of the color statistics, relative to the backbone's features


class Pairing(nn.Module):
    """Latents from U(−1, 1). Unless `weight` is 0, the first `paired_count` encode real rows."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options, self.weight = options, options.pairing
        self.image, self.structure = (PrincipalNoise(options.noise_size) for _ in range(2))

    def pool_image_features(self, images: Tensor, feature_maps: Sequence[Tensor]) -> Tensor:
        """Return (B, F). For `s2gan` this omits the layout, which the normals must determine."""
        if self.options.method != "s2gan":
            pixels = 4 * pool_features([images])
            return torch.cat([pixels, *([pool_features(feature_maps)] if feature_maps else [])], 1)
        half_means = (half.mean((2, 3)) for half in images.chunk(2, 2))
        colors = _COLOR_WEIGHT * torch.cat([*half_means, images.std((2, 3))], 1)
        return torch.cat([colors, *(x.mean((2, 3), dtype=torch.float32) for x in feature_maps)], 1)

    def sample_image_latents(self, real: RealBatch, paired_count: int) -> Tensor:
        features = self.pool_image_features(real.images, real.feature_maps)
        return self._sample_latents(self.image, features, paired_count)

    def sample_structure_latents(self, normals: Tensor, paired_count: int) -> Tensor:
        return self._sample_latents(self.structure, pool_features([normals]), paired_count)

    def compute_image_loss(
        self, images: Tensor, feature_maps: Sequence[Tensor], real: RealBatch, paired_count: int
    ) -> Tensor:
        """Compare the paired rows with `real` in pooled features, pixels and feature maps."""
        generated = [x[:paired_count] for x in (images, *feature_maps)]
        target = [x[:paired_count] for x in (real.images, *real.feature_maps)]
        pooled = (self.pool_image_features(x[0], x[1:]) for x in (generated, target))
        loss = self.image.cosine_distance(*pooled) + 2 * functional.l1_loss(generated[0], target[0])
        # The finest feature map is omitted: the augmentation's shift misaligns it.
        for a, b in zip(generated[2:], target[2:], strict=True):
            loss = loss + functional.mse_loss(a, b) / 2
        return self.weight * loss

    def compute_structure_loss(self, normals: Tensor, target: Tensor) -> Tensor:
        distance = self.structure.cosine_distance(pool_features([normals]), pool_features([target]))
        return 2 * self.weight * (distance + functional.l1_loss(normals, target))

    def _sample_latents(
        self, encoder: PrincipalNoise, features: Tensor, paired_count: int
    ) -> Tensor:
        if self.weight:
            return encoder.sample_paired_uniform(features, slice(paired_count))
        return torch.empty(len(features), encoder.size, device=features.device).uniform_(-1, 1)


@dataclass(frozen=True)
class SketchStep:
    """Pretraining: the generators reconstruct real rows from their latents, by an L1 loss."""

    generators: Generators
    optimizers: Sequence[Optimizer]
    pairing: Pairing

    def run_regression_step(self, step: Step, real: RealBatch) -> Logs:
        generators = self.generators
        z = self.pairing.sample_image_latents(real, len(real.images))
        target = None if real.normals is None else fill_invalid_normals(real.normals)
        if generators.is_factorized:
            images = generators.style(target, z)
            target = real.get_structure_target(generators.options)
            structure_z = self.pairing.sample_structure_latents(target, len(z))
            normals = to_unit_normals(generators.structure(structure_z))
        else:
            images, normals = generators(z, z)
        logs = {"pixels": 2 * functional.l1_loss(images, real.images)}
        if target is not None:
            logs["normals"] = functional.l1_loss(normals, target)
        step.update(self.optimizers, logs["pixels"] + logs.get("normals", 0))
        return logs
