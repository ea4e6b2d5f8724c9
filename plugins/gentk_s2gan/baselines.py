"""`dcgan` and `rgbn`: one GAN for RGB, or for RGB and normals."""

from dataclasses import dataclass

from torch.optim import Optimizer

from gentk.training import Step
from gentk_s2gan.adversary import Logs
from gentk_s2gan.image_gan import ImageGan
from gentk_s2gan.model import Generators
from gentk_s2gan.reals import RealBatch


@dataclass(frozen=True)
class BaselineStep:
    generators: Generators
    optimizer: Optimizer
    image_gan: ImageGan

    def run_gan_step(self, step: Step, real: RealBatch) -> Logs:
        paired_count = len(real.images) // 2
        z = self.image_gan.pairing.sample_image_latents(real, paired_count)
        images, normals = self.generators(z, z)
        feature_maps = self.image_gan.extract_feature_maps(images)
        result = self.image_gan.update_discriminator(
            step, real, images, normals, feature_maps, paired_count
        )
        if result.updates_generator:
            step.update(self.optimizer, result.loss)
        return result.logs
