"""The training steps of RiFeGAN: multi-caption DAMSM, the caption matcher, and the GAN."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from gentk.nn import augment
from gentk.training import Step, to_device
from gentk_rifegan.captions import CaptionTable, pad_for_cuda_graph, sample_negatives
from gentk_rifegan.damsm import compute_damsm_loss
from gentk_rifegan.discriminators import Discriminator, DiscriminatorInput
from gentk_rifegan.encoders import ImageEncoder, TextFeatures
from gentk_rifegan.extensions import Pairing
from gentk_rifegan.matcher import MAX_CONTEXT_CAPTIONS, MatcherPairs, build_matcher_pairs
from gentk_rifegan.model import RiFeGan
from gentk_rifegan.networks import Generator
from gentk_rifegan.options import Options
from gentk_rifegan.views import ImageViews

type Logs = dict[str, Tensor]
_DAMSM_CAPTION_COUNT = 2  # per image, in each step of the encoders


@dataclass(frozen=True)
class GanBatch:
    real: DiscriminatorInput
    text: TextFeatures
    image_indices: Tensor
    class_ids: Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class RiFeGanSteps:
    model: RiFeGan
    options: Options
    table: CaptionTable
    class_ids: Tensor
    views: ImageViews
    image_encoder: ImageEncoder
    generator: Generator
    discriminator: Discriminator
    pairing: Pairing | None
    optimizers: Mapping[str, torch.optim.Optimizer]

    def run_encoder_step(self, step: Step) -> Logs:
        """Multi-caption DAMSM: encode each image once, and score it against several captions."""
        batch = step.batch("image")
        caption_count = _DAMSM_CAPTION_COUNT if self.options.method == "rifegan" else 1
        self.model.text.train()
        tokens = self.table.get_tokens(self.table.select_random(batch["row"], caption_count))
        text = self.model.encode_text(tokens)
        real = self.views.sample_real(batch)
        images = self.image_encoder.train()(real.scales[-1], real.feature_maps)
        class_ids = to_device(self.class_ids[batch["row"]], text.words.device)
        loss = compute_damsm_loss(images, text, class_ids, self.options.word_sharpness)
        step.update([self.optimizers["text"], self.optimizers["image"]], loss, clip=0.25)
        return {"damsm": loss}

    def run_matcher_step(self, step: Step) -> Logs:
        assert self.model.knowledge
        image_indices = step.batch("captions")["row"]
        negative_images = sample_negatives(self.class_ids, image_indices, 1)[:, 0]
        captions = self.table.select_random(image_indices, MAX_CONTEXT_CAPTIONS)
        negatives = self.table.select_random(negative_images, 1)[:, 0]
        pairs = build_matcher_pairs(self.table, self.model.knowledge.sentences, captions, negatives)
        return step.run_captured(self.update_matcher, pairs)

    def update_matcher(self, step: Step, pairs: MatcherPairs) -> Logs:
        assert self.model.matcher
        # L = −log σ(S(t⁺, ω) − S(t⁻, ω))
        margins = pairs.compute_margins(self.model.matcher)
        loss = functional.softplus(-margins).mean()
        step.update(self.optimizers["matcher"], loss, clip=5)
        return {"loss": loss, "accuracy": (margins > 0).float().mean()}

    def run_gan_step(self, step: Step) -> Logs:
        batch = step.batch("image")
        indices, device = batch["row"], batch["image"].device
        text = self.sample_text(indices)
        needs_features = self.discriminator.reads_feature_maps or self.pairing is not None
        real = self.views.sample_real(batch, with_features=needs_features)
        inputs = GanBatch(
            real, text, to_device(indices, device), to_device(self.class_ids[indices], device)
        )
        return step.run_captured(self.update_gan, inputs)

    def update_gan(self, step: Step, batch: GanBatch) -> Logs:
        """One forward pass of the generator and the backbone serves both updates."""
        options, discriminator = self.options, self.discriminator
        condition = batch.text.average_conditions()
        paired = self.pairing(batch.real, batch.image_indices, condition) if self.pairing else None
        z = (
            paired.z
            if paired
            else condition.new_empty(len(condition), options.noise_size).normal_()
        )
        output = self.generator(batch.text, z)
        fake = self._build_discriminator_input(output.images)

        loss = discriminator.compute_discriminator_loss(batch.real, fake, condition)
        logs = {"critic": step.update(self.optimizers["discriminator"], loss)}

        # L_G = L_adversarial + λ · L_DAMSM + KL
        logs["generator"] = discriminator.compute_generator_loss(fake, condition)
        if not fake.feature_maps:  # deferred until the discriminator's activations are freed
            fake = replace(fake, feature_maps=self.views.extract_features(fake.scales[-1]))
        images = self.image_encoder.eval()(fake.scales[-1], fake.feature_maps)
        logs["damsm"] = compute_damsm_loss(
            images, batch.text, batch.class_ids, options.word_sharpness
        )
        loss = (
            logs["generator"] + options.damsm_weight * logs["damsm"] + options.kl_weight * output.kl
        )
        if paired:
            logs["pairing"] = paired.compute_loss(output.images[-1], fake)
            loss = loss + options.pairing * logs["pairing"]
        step.update(self.optimizers["generator"], loss)
        return logs

    @torch.no_grad()
    def sample_text(self, image_indices: Tensor) -> TextFeatures:
        """Encode a random count of each image's captions, so that every batch has all counts."""
        indices = self.table.select_random(image_indices, self.options.max_training_captions)
        slot_count = indices.shape[1]
        is_dropped = torch.arange(slot_count) > torch.randint(slot_count, (len(indices), 1))
        tokens = self.table.get_tokens(indices.masked_fill(is_dropped, -1))
        self.model.text.eval()
        text = self.model.encode_text(tokens)
        words, mask = (pad_for_cuda_graph(tensor, 2, 16) for tensor in (text.words, text.mask))
        return replace(text, words=words, mask=mask)

    def _build_discriminator_input(self, scales: list[Tensor]) -> DiscriminatorInput:
        reads_feature_maps = self.discriminator.reads_feature_maps
        scales = scales[-1:] if reads_feature_maps else scales
        if self.options.augment:
            scales = [augment(images) for images in scales]
        feature_maps = self.views.extract_features(scales[-1]) if reads_feature_maps else []
        return DiscriminatorInput(scales, feature_maps)
