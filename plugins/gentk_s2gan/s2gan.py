"""S²-GAN's losses and steps. n is a normal map, and x̂ = G_style(n, z₂) a generated image."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim import Optimizer

from gentk.training import Step
from gentk_s2gan.adversary import Adversary, Logs
from gentk_s2gan.extensions import FeatureFcn, compute_mode_seeking_loss
from gentk_s2gan.image_gan import GeneratorResult, ImageGan
from gentk_s2gan.model import Generators, S2Gan
from gentk_s2gan.networks import to_unit_normals
from gentk_s2gan.normals import fill_invalid_normals, resize_normals
from gentk_s2gan.options import Options
from gentk_s2gan.pairing import Pairing
from gentk_s2gan.reals import RealBatch


@dataclass(frozen=True)
class FcnObjective:
    """CE(FCN(x), classes of n), plus the same for `feature_fcn` if there is a backbone."""

    model: S2Gan
    feature_fcn: FeatureFcn | None
    optimizer: Optimizer

    def run_fcn_step(self, step: Step, real: RealBatch) -> Logs:
        return {"fcn": self.update_fcn(step, real.images, real)}

    def update_fcn(self, step: Step, images: Tensor, real: RealBatch) -> Tensor:
        """Train on `images`: one or more concatenated batches that have the normals of `real`."""
        assert self.model.fcn and real.normals is not None
        normals = real.normals.repeat(len(images) // len(real.images), 1, 1, 1)
        loss = self.model.compute_normal_loss(self.model.fcn.train()(images), normals)
        if self.feature_fcn:
            logits = self.feature_fcn.train()(real.feature_maps)
            loss = loss + self.model.compute_normal_loss(logits, real.normals)
        return step.update(self.optimizer, loss)

    def compute_loss(self, images: Tensor, feature_maps: list[Tensor], normals: Tensor) -> Tensor:
        """Return the loss for a generator, with the FCNs in eval mode."""
        assert self.model.fcn
        loss = self.model.compute_normal_loss(self.model.fcn.eval()(images), normals)
        if self.feature_fcn:
            logits = self.feature_fcn.eval()(feature_maps)
            loss = loss + self.model.compute_normal_loss(logits, normals)
        return loss


@dataclass(frozen=True, kw_only=True)
class S2GanSteps:
    options: Options
    generators: Generators
    optimizers: Mapping[str, Optimizer]
    structure_adversary: Adversary
    #: Unit normals -> the structure discriminator's input.
    encode_normals: Callable[[Tensor], Tensor]
    image_gan: ImageGan
    fcn: FcnObjective
    pairing: Pairing

    def run_structure_step(self, step: Step, real: RealBatch) -> Logs:
        structure = self._generate_structures(step, real)
        if structure.updates_generator:
            step.update(self.optimizers["structure"], structure.loss)
        return structure.logs

    def run_style_step(self, step: Step, real: RealBatch) -> Logs:
        return self._update_style(step, real).logs

    def run_fcn_tuning_step(self, step: Step, real: RealBatch) -> Logs:
        """Run a style step, then train the FCN on real and generated images."""
        style = self._update_style(step, real)
        images = torch.cat([real.images, style.output.detach()])
        return style.logs | {"tuned": self.fcn.update_fcn(step, images, real)}

    def run_joint_step(self, step: Step, real: RealBatch) -> Logs:
        """G_style minimizes L_style on generated normals, and G_struct L_struct + λ · L_style."""
        structure = self._generate_structures(step, real)
        normals = resize_normals(structure.output, self.options.size)
        normals = normals.detach().lerp(normals, self.options.structure_weight)  # gradient × λ
        real_count = int(self.options.joint_real * len(normals))
        style = self._generate_images(step, real, normals[real_count:])
        optimizers = [
            self.optimizers[name]
            for name, result in (("joint_structure", structure), ("joint_style", style))
            if result.updates_generator or not self.options.joint_sit_out
        ]
        if optimizers:
            step.update(optimizers, structure.loss + style.loss)
        return structure.logs | style.logs

    def _update_style(self, step: Step, real: RealBatch) -> GeneratorResult:
        style = self._generate_images(step, real, generated_normals=real.images[:0])
        if style.updates_generator:
            step.update(self.optimizers["style"], style.loss)
        return style

    def _generate_structures(self, step: Step, real: RealBatch) -> GeneratorResult:
        """Generate n = G_struct(z₁), update D_struct, and return L_struct = −E log D_struct(n)."""
        target, paired_count = real.get_structure_target(self.options), len(real.images) // 2
        z = self.pairing.sample_structure_latents(target, paired_count)
        normals = to_unit_normals(self.generators.structure(z))
        losses = self.structure_adversary.update_discriminator(
            step, [self.encode_normals(target)], [self.encode_normals(normals)]
        )
        loss = losses.generator
        if self.pairing.weight and paired_count:
            paired = slice(paired_count)
            loss = loss + self.pairing.compute_structure_loss(normals[paired], target[paired])
        logs = {"structure_critic": losses.discriminator, "structure": losses.generator}
        return GeneratorResult(normals, loss, losses.updates_generator, logs)

    def _generate_images(
        self, step: Step, real: RealBatch, generated_normals: Tensor
    ) -> GeneratorResult:
        """Generate x̂, update D_style, and return L_style = −E log D_style(x̂, n) + w · CE.

        `generated_normals` replace the last rows' real normals. If they replace all, as in the
        paper's joint stage, the FCN's term CE is dropped.
        """
        assert real.normals is not None
        options, real_count = self.options, len(real.images) - len(generated_normals)
        normals = torch.cat([fill_invalid_normals(real.normals[:real_count]), generated_normals])
        z = self.pairing.sample_image_latents(real, real_count)
        images = self.generators.style(normals, z)
        feature_maps = self.image_gan.extract_feature_maps(images)
        # Detached, so that G_struct receives a gradient only through G_style.
        result = self.image_gan.update_discriminator(
            step, real, images, normals.detach(), feature_maps, real_count
        )
        loss, logs = result.loss, dict(result.logs)
        if options.fcn_weight and real_count:
            target = torch.cat([real.normals[:real_count], generated_normals.detach()])
            logs["fcn"] = self.fcn.compute_loss(images, feature_maps, target)
            loss = loss + options.fcn_weight * logs["fcn"]
        if options.mode_seeking:
            mode_loss = compute_mode_seeking_loss(self.generators.style, normals, z, images)
            loss = loss + options.mode_seeking * mode_loss
        return GeneratorResult(images, loss, result.updates_generator, logs)


def get_warm_up_factor(step_index: int) -> float:
    """Return the authors' learning rate factor: 1/50 for 10 steps, then 1/5 until step 30."""
    return 1 / 50 if step_index < 10 else 1 / 5 if step_index < 30 else 1.0
