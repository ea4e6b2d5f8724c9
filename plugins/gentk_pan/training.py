"""Assembly of the networks, optimizers and stages that the options select."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import FrozenFeatures, PrincipalNoise, critic_backbone, pool_features
from gentk.training import (
    Plan,
    Stage,
    Step,
    Task,
    TrainJob,
    WeightAverage,
    adam,
    build_linear_schedule,
    update_bn_stats,
)
from gentk_pan.baselines import GanObjective, PatchDiscriminator, concatenate_source
from gentk_pan.extensions import MultiHeadDiscriminator, compute_feature_loss, compute_pixel_loss
from gentk_pan.model import Pan, restore_known_pixels, run_generator
from gentk_pan.networks import PanDiscriminator
from gentk_pan.options import Options
from gentk_pan.pairs import PairLoader
from gentk_pan.pan import Losses, PanObjective, PanStep, Prediction
from gentk_pan.visualization import PreviewRenderer

_MAX_STATISTICS_ROWS = 1024
_TASK_NOTICES = {
    "restore": "Task: restore. Training on {size} px crops of the pairs at their own scale."
    " Pass --task translate if the targets are not clean versions of the sources.",
    "translate": "Task: translate. Training on pairs resized to {size} px."
    " Pass --task restore if the targets are clean versions of the sources.",
}


class Trainer:
    def __init__(self, job: TrainJob[Pan, Options]) -> None:
        self.job, self.model, options = job, job.model, job.options
        self.options, self.pairs = options, PairLoader(job)
        if options.task in _TASK_NOTICES:
            job.notify(_TASK_NOTICES[options.task].format(size=options.size))
        self.ema = WeightAverage(job.model.generator, enabled=options.average)
        self.generator = self.ema.online
        self.style_encoder = (
            job.place(PrincipalNoise(options.style_size)) if options.style_size else None
        )
        column = self.pairs.target_column
        images = next(job.batches(32, column, max_count=32))[column]
        self.backbone = self._build_backbone(images)

        self.networks: dict[str, nn.Module] = {"generator": self.generator}
        objective = None
        if options.method != "l1":
            discriminator = job.place(self._build_discriminator(images[:1]))
            objective_type = PanObjective if options.method == "pan" else GanObjective
            objective = objective_type(discriminator, options)
            self.networks["discriminator"] = discriminator
        self.pan_step = PanStep(
            options=options,
            optimizers={
                name: adam(net.parameters(), options.learning_rate, (options.beta1, options.beta2))
                for name, net in self.networks.items()
            },
            predict=self._predict_targets,
            compute_reconstruction_losses=self._compute_reconstruction_losses,
            build_discriminator_input=self._build_discriminator_input,
            objective=objective,
        )
        if self.style_encoder:
            self.networks["style_encoder"] = self.style_encoder

    def build_plan(self) -> Plan:
        decay = self.options.decay
        schedule = build_linear_schedule(warm_up=0.01 * decay, decay=decay)
        return Plan(
            optimisers=self.pan_step.optimizers,
            stages=[
                Task("survey", self.fit_target_statistics),
                Stage("pan", self.run_step, schedule=schedule, averages=[self.ema]),
                Task("settle", self.recompute_bn_stats, 6),
            ],
            networks=self.networks,
            compilable=[self.generator],
            preview=PreviewRenderer(self.job).render_rows,
        )

    def run_step(self, step: Step) -> Losses:
        source, target = self.pairs.load_pair(step.batch())
        updates_discriminator = step.index % self.options.critic_every == 0
        return step.run_captured(
            self.pan_step.update_networks, source, target, updates_discriminator
        )

    def fit_target_statistics(self) -> None:
        """Compute the mean target, and fit the style encoder to the targets' features."""
        sums, features, column = [], [], self.pairs.target_column
        for batch in self.job.batches(32, column, max_count=_MAX_STATISTICS_ROWS):
            sums.append(batch[column].sum(0))
            if self.style_encoder:
                with self.job.autocast():
                    features.append(pool_features(self._append_feature_maps(batch[column])))
        row_count = min(len(self.job.data), _MAX_STATISTICS_ROWS)
        self.model.mean_target.copy_(torch.stack(sums).sum(0) / row_count)
        if self.style_encoder:
            self.style_encoder.fit(torch.cat(features))

    def recompute_bn_stats(self) -> None:
        def run_batch() -> None:
            batch = self.job.read(torch.randint(len(self.job.data), (16,)))
            source, _ = self.pairs.load_pair(batch)
            self.model(source, self.model.sample_styles([torch.default_generator] * len(source)))

        with self.job.autocast():
            update_bn_stats(self.model, run_batch, 16)

    def _build_backbone(self, images: Tensor) -> FrozenFeatures | None:
        options = self.options
        has_heads = options.method != "l1" and options.critic == "heads"
        if options.backbone == "none" or not (has_heads or options.frozen_weight):
            return None
        backbone = self.job.place(critic_backbone(options.size, enlarged=1))
        backbone.calibrate_statistics(images)
        return backbone

    def _build_discriminator(self, image: Tensor) -> nn.Module:
        with torch.no_grad():
            real = self._append_feature_maps(self._crop_output_region(image))
            example = self._build_discriminator_input(self._crop_output_region(image), real)
        if self.options.critic == "heads":
            return MultiHeadDiscriminator(example)
        if self.options.critic == "pan":
            return PanDiscriminator(self.options, example[0])
        return PatchDiscriminator(self.options, example[0])

    def _predict_targets(self, source: Tensor, target: Tensor) -> Prediction:
        real = self._append_feature_maps(self._crop_output_region(target))
        if self.style_encoder:
            style = self.style_encoder(pool_features(real))
        else:
            style = source.new_empty(len(source), 0)
        output = run_generator(self.generator, source, style)
        if self.options.generator != "bottleneck":  # the paper's losses cover its entire patch
            output = restore_known_pixels(source, output)
        fake = self._append_feature_maps(self._crop_output_region(output))
        return Prediction(self._crop_output_region(source[:, :3]), real, fake)

    def _compute_reconstruction_losses(self, prediction: Prediction) -> Losses:
        real, fake = prediction.real, prediction.fake
        losses = {"pixel": compute_pixel_loss(self.options.pixel_loss, fake[0], real[0])}
        if self.options.frozen_weight:
            losses["frozen"] = compute_feature_loss(real[1:], fake[1:])
        return losses

    def _build_discriminator_input(self, source: Tensor, inputs: list[Tensor]) -> list[Tensor]:
        rows = slice(math.ceil(self.options.judged_share * len(source)))
        inputs = [tensor[rows] for tensor in inputs]
        options = self.options
        # D works at T's resolution, if that leaves its pixel head the 4 layers that P needs.
        if options.generator == "layered" and options.critic == "heads" and options.size >= 64:
            inputs[0] = functional.avg_pool2d(inputs[0], 2)
        is_conditional = options.method == "pix2pix"
        return concatenate_source(inputs, source[rows]) if is_conditional else inputs

    def _crop_output_region(self, images: Tensor) -> Tensor:
        """The bottleneck generator outputs only the central half of the height and width."""
        if self.options.generator != "bottleneck":
            return images
        margin = self.options.size // 4
        return images[..., margin:-margin, margin:-margin]

    def _append_feature_maps(self, images: Tensor) -> list[Tensor]:
        return [images, *(self.backbone(images) if self.backbone else ())]
