"""The paper's losses and step.

R, g and G are updated together: one backward pass through λ₁f₁ + λ₂f₂ + λ₃f₃ gives each network
the gradient of its own objective.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from gentk.nn import build_surrogate_loss, compute_gan_bce
from gentk.training import Step
from gentk_tdgan.batches import PairBatch, PairSampler
from gentk_tdgan.extensions import augment_pairs, decode_jointly
from gentk_tdgan.model import TdGan, mask_identity
from gentk_tdgan.networks import Codes, Encoding
from gentk_tdgan.options import Options
from gentk_tdgan.tags import UNKNOWN

_ADVERSARIAL_START = 0.1  # λ₃ is 0 until this fraction of training
_MEAN_IMAGE_WEIGHT = 0.5


@dataclass(frozen=True)
class ForwardPass:
    #: f₁ as `agreement`, f₂ as `drawing`, f̃₁ as `reconstruction`, and `cross`.
    losses: dict[str, Tensor]
    real_images: Tensor
    generated_images: Tensor  # from R's codes
    codes: Codes  # R(x)


def decode_separately(
    model: TdGan, image_codes: Codes, tag_codes: Codes, source: Encoding, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return G(R(x)) and G(g(C)) from two calls, so that they share no BatchNorm statistics."""
    generated = model.decode_images(image_codes, source, weights)
    count = len(next(iter(tag_codes.values())))
    if count == 0:
        return generated, generated[:0].detach()
    if count == 1:  # BatchNorm1d needs two rows
        tag_codes = {f: code.expand(2, -1) for f, code in tag_codes.items()}
    return generated, model.generator(tag_codes)[:count]


def compute_losses(model: TdGan, batch: PairBatch) -> ForwardPass:
    """Run R, g and G on `batch`."""
    options, tag_decoding_indices = model.options, batch.tag_decoding_indices
    pairs = augment_pairs(batch, options) if options.augment else batch
    source, tag_codes = model.disentangler(pairs.images), model.mapper(batch.tags)
    codes = source.codes
    code_errors = torch.stack([(codes[f] - tag_codes[f]).square().mean(1) for f in codes], 1)
    # The cross loss decodes the input's identity under the target's other tags.
    input_codes = (
        model.replace_codes(codes, mask_identity(batch.target_tags)) if options.cross else codes
    )
    selected_codes = {f: code[tag_decoding_indices] for f, code in tag_codes.items()}
    decode = decode_jointly if options.joint_decoding else decode_separately
    # An unpaired row is always its own target, so the transfer would learn to ignore the codes.
    generated, from_tags = decode(model, input_codes, selected_codes, source, batch.is_paired)
    image_errors = _compute_squared_errors(generated, pairs.target_images)
    tag_decoding_errors = _compute_squared_errors(from_tags, batch.images[tag_decoding_indices])
    losses = {
        # f₁ = ‖R(x) − g(C)‖², over the known tags
        "agreement": _compute_masked_mean(code_errors, pairs.tags != UNKNOWN),
        # f₂ = ‖G(g(C)) − x‖², over fully tagged rows
        "drawing": tag_decoding_errors.sum() / max(1, len(tag_decoding_errors)),
        # f̃₁ = ‖G(R(x)) − x‖², over the other rows
        "reconstruction": _compute_masked_mean(image_errors, ~batch.is_target_tagged),
        "cross": _compute_masked_mean(image_errors, batch.is_target_tagged),
    }
    if model.transfer:
        means = model.transfer.mean_image(input_codes)
        mean_errors = _compute_squared_errors(means, batch.target_images)
        losses["mean_image"] = _compute_masked_mean(mean_errors, batch.is_target_tagged)
    return ForwardPass(losses, pairs.target_images, generated, codes)


@dataclass(eq=False, kw_only=True)
class TdGanTrainer:
    options: Options
    sampler: PairSampler
    model: TdGan
    discriminator: nn.Module
    model_optimizers: dict[str, Optimizer]
    discriminator_optimizer: Optimizer

    def run_step(self, step: Step) -> dict[str, Tensor]:
        row_count = len(step.batch(self.options.tag_columns[0])["row"])
        batch = self.sampler.sample_batch(row_count)
        is_adversarial = self.options.adversarial > 0 and step.progress >= _ADVERSARIAL_START
        return step.run_captured(self._update_networks, batch, is_adversarial)

    def _update_networks(
        self, step: Step, batch: PairBatch, is_adversarial: bool
    ) -> dict[str, Tensor]:
        options, output = self.options, compute_losses(self.model, batch)
        losses, reconstruction = output.losses, output.losses["reconstruction"]
        if not options.untagged_trains_g:  # f̃₁ trains R only
            reconstruction = build_surrogate_loss(reconstruction, list(output.codes.values()))
        loss = (
            options.agreement * losses["agreement"]
            + options.drawing * losses["drawing"]
            + options.reconstruction * reconstruction
            + options.cross * losses["cross"]
            + _MEAN_IMAGE_WEIGHT * losses.get("mean_image", 0)
        )
        discriminator_loss = adversarial_loss = loss.new_zeros(())
        if is_adversarial:
            count = max(2, int(len(batch.images) * options.discriminator_fraction))
            real, fake = output.real_images[:count], output.generated_images[:count]
            # D maximizes f₃ = log D(x) + log(1 − D(G(R(x))))
            real_loss = compute_gan_bce(self.discriminator(real), 1)
            discriminator_loss = real_loss + compute_gan_bce(self.discriminator(fake.detach()), 0)
            step.update(self.discriminator_optimizer, discriminator_loss)
            # R and G minimize its non-saturating form, −log D(G(R(x)))
            adversarial_loss = compute_gan_bce(self.discriminator(fake), 1)
        step.update(
            [*self.model_optimizers.values()], loss + options.adversarial * adversarial_loss
        )
        return losses | {
            "critic": discriminator_loss,
            "fooling": adversarial_loss,
            "code_spread": output.codes[options.factors[0]].std(0).mean(),
        }


def _compute_squared_errors(images: Tensor, targets: Tensor) -> Tensor:
    """Return the mean squared error per image, rescaled to the paper's range of [−1, 1]."""
    return 4 * (images - targets).square().mean((1, 2, 3))


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp(min=1)
