"""Assembly of the networks, optimizers and stages that the options select."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torch.optim import Optimizer

from gentk.errors import GentkError
from gentk.nn import Critic, critic_backbone, k_means, pool_features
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
from gentk_s2gan.adversary import Adversary, Logs
from gentk_s2gan.baselines import BaselineStep
from gentk_s2gan.extensions import FeatureFcn, LightDiscriminator, encode_with_creases
from gentk_s2gan.image_gan import ImageGan
from gentk_s2gan.model import S2Gan
from gentk_s2gan.networks import CLASS_COUNT, PaperDiscriminator, get_structure_size
from gentk_s2gan.normals import encode_as_rgb, fill_invalid_normals, get_valid_mask, resize_normals
from gentk_s2gan.options import Options
from gentk_s2gan.pairing import Pairing, SketchStep
from gentk_s2gan.reals import RealBatch, RealBatchLoader
from gentk_s2gan.s2gan import FcnObjective, S2GanSteps, get_warm_up_factor
from gentk_s2gan.visualization import render_preview

_MAX_STATISTICS_ROWS, _MAX_CODEBOOK_NORMALS = 1024, 20_000
#: In the structure stage. One update of a primitive's center moves all of its pixels.
_PRIMITIVE_LR_SCALE = 0.25


class Trainer:
    def __init__(self, job: TrainJob[S2Gan, Options]) -> None:
        self.job, self.model, options = job, job.model, job.options
        self.options, self.is_light = options, options.architecture == "light"
        self.generators = copy.deepcopy(job.model.generators)
        self.averages: dict[str, WeightAverage[Any]] = {
            name: WeightAverage(
                job.model.generators.get_submodule(name), online, enabled=options.average
            )
            for name, online in self.generators.named_children()
        }
        self.pairing = job.place(Pairing(options))
        backbone = job.place(critic_backbone(options.size)) if options.backbone != "none" else None
        self.loader = RealBatchLoader(job, backbone)
        features = self.loader.features
        heads = job.place(Critic(features.example)) if features else None
        adversary = Adversary(options, self.model.discriminator, heads)
        self.image_gan = ImageGan(adversary, self.pairing, features)
        self.networks: dict[str, nn.Module] = {
            "generators": self.generators,
            "pairing": self.pairing,
        }
        if heads:
            self.networks["heads"] = heads
        self.optimizers: dict[str, Optimizer] = {
            name: self._build_optimizer(generator)
            for name, generator in self.generators.named_children()
        }
        self.optimizers["image_discriminator"] = adversary.optimizer

    def build_plan(self) -> Plan:
        is_factorized = self.generators.is_factorized
        stages = self._build_s2gan_stages() if is_factorized else self._build_baseline_stages()
        return Plan(
            optimisers=self.optimizers,
            stages=[
                Task("codebook", self.fit_codebook_and_latents),
                *stages,
                Task("settle", self.recompute_bn_stats, 6),
            ],
            networks=self.networks,
            compilable=list(self.generators.children()),
            preview=lambda: render_preview(self.model),
        )

    def fit_codebook_and_latents(self) -> None:
        """Fit the codebook by spherical k-means, and the pairing's principal components."""
        image_features, structure_features, directions = [], [], []
        for batch in self.job.batches(32, *self.loader.columns, max_count=_MAX_STATISTICS_ROWS):
            with self.job.autocast():
                real = self.loader.load_batch(batch)
                pooled = self.pairing.pool_image_features(real.images, real.feature_maps)
            image_features.append(pooled)
            if real.normals is not None:
                structure_features.append(pool_features([fill_invalid_normals(real.normals)]))
                normals = resize_normals(real.normals, 16)
                directions.append(normals.permute(0, 2, 3, 1)[get_valid_mask(normals)])
        self.pairing.image.fit(torch.cat(image_features))
        if not directions:
            return
        if not len(vectors := torch.cat(directions)):
            raise GentkError(f"The {self.loader.columns[1]} column has no valid pixel. Check it.")
        self.pairing.structure.fit(torch.cat(structure_features))
        if not self.model.codebook.any():  # a fine-tuned FCN keeps its classes
            subset = vectors[torch.randperm(len(vectors))[:_MAX_CODEBOOK_NORMALS]]
            centers = k_means(subset, CLASS_COUNT, torch.default_generator)
            self.model.codebook.copy_(functional.normalize(centers))

    def recompute_bn_stats(self) -> None:
        with self.job.autocast():
            update_bn_stats(self.model.generators, lambda: self.model.generate_batch(32))

    def _build_s2gan_stages(self) -> list[Stage]:
        options, is_light, steps = self.options, self.is_light, self._build_s2gan_steps()
        joint_decay = build_linear_schedule(warm_up=0, decay=2 * options.decay)

        structure_scale = _PRIMITIVE_LR_SCALE if options.uses_primitives else 1.0

        def get_joint_factor(step: Step) -> float:
            return options.joint_rate * joint_decay(step)

        return [
            self._build_fcn_stage(steps.fcn, 1.0),
            *self._build_sketch_stages(),
            Stage(
                "structure",
                self._bind_gan_step(steps.run_structure_step, with_features=False),
                share=2.0 if is_light else 1.0,
                cost=0.2 if is_light else 0.6,
                schedule={
                    "structure": lambda step: structure_scale * self._get_decaying_factor(step),
                    "structure_discriminator": self._get_decaying_factor,
                },
                averages=[self.averages["structure"]],
            ),
            Stage(
                "style",
                self._bind_gan_step(steps.run_style_step),
                schedule=lambda step: get_warm_up_factor(step.index),
                averages=[self.averages["style"]],
            ),
            Stage(
                "fcn-tuning",
                self._bind_gan_step(steps.run_fcn_tuning_step),
                share=0.1 if is_light else 0.2,
                cost=1.1,
                schedule={"fcn": lambda step: 0.1},
                averages=[self.averages["style"]],
            ),
            Stage(
                "joint",
                self._bind_gan_step(steps.run_joint_step),
                share=options.joint_share,
                cost=1.2,
                schedule={
                    "joint_structure": get_joint_factor,
                    "joint_style": get_joint_factor,
                    "image_discriminator": get_joint_factor,
                    "structure_discriminator": lambda step: get_joint_factor(step) / 10,
                },
                averages=list(self.averages.values()),
            ),
        ]

    def _build_s2gan_steps(self) -> S2GanSteps:
        options, size, features = (
            self.options,
            get_structure_size(self.options),
            self.loader.features,
        )
        discriminator: nn.Module = (
            LightDiscriminator(4, size)
            if self.is_light
            else PaperDiscriminator(options, 3, size, is_structure=True)
        )
        self.networks["structure_discriminator"] = self.job.place(discriminator)
        adversary = Adversary(options, discriminator, None)
        feature_fcn = self.job.place(FeatureFcn(features.example)) if features else None
        if feature_fcn:
            self.networks["feature_fcn"] = feature_fcn
        self.optimizers |= {
            "structure_discriminator": adversary.optimizer,
            "joint_structure": self._build_optimizer(self.generators.structure, 0.1),
            "joint_style": self._build_optimizer(self.generators.style),
        }
        return S2GanSteps(
            options=options,
            generators=self.generators,
            optimizers=self.optimizers,
            structure_adversary=adversary,
            encode_normals=encode_with_creases if self.is_light else encode_as_rgb,
            image_gan=self.image_gan,
            fcn=self._build_fcn_objective(feature_fcn),
            pairing=self.pairing,
        )

    def _build_baseline_stages(self) -> list[Stage]:
        baseline = BaselineStep(self.generators, self.optimizers["baseline"], self.image_gan)
        stages = []
        if self.model.fcn:
            stages.append(self._build_fcn_stage(self._build_fcn_objective(None), 0.3))
        gan_stage = Stage(
            self.options.method,
            self._bind_gan_step(baseline.run_gan_step),
            schedule=self._get_decaying_factor,
            averages=[self.averages["baseline"]],
        )
        return [*stages, *self._build_sketch_stages(), gan_stage]

    def _build_fcn_objective(self, feature_fcn: FeatureFcn | None) -> FcnObjective:
        parameters = nn.ModuleList(filter(None, [self.model.fcn, feature_fcn])).parameters()
        self.optimizers["fcn"] = (
            adam(parameters, 3e-3)
            if self.is_light
            else torch.optim.SGD(parameters, 0.01, 0.9, weight_decay=5e-4, fused=True)
        )
        return FcnObjective(self.model, feature_fcn, self.optimizers["fcn"])

    def _build_fcn_stage(self, fcn: FcnObjective, step_fraction: float) -> Stage:
        with_features = fcn.feature_fcn is not None
        return Stage(
            "fcn",
            lambda step: step.run_captured(fcn.run_fcn_step, self._load_batch(step, with_features)),
            share=step_fraction,
            cost=0.12,
            batch_size=None if self.is_light else 10,
            schedule=build_linear_schedule(warm_up=0, decay=self.options.decay),
        )

    def _build_sketch_stages(self) -> list[Stage]:
        if not (self.options.pairing and self.options.sketch_share):
            return []
        optimizers = [self.optimizers[name] for name in self.averages]
        run_step = SketchStep(self.generators, optimizers, self.pairing).run_regression_step
        stage = Stage(
            "sketch",
            lambda step: step.run_captured(run_step, self._load_batch(step, with_features=True)),
            share=self.options.sketch_share,
            cost=0.3,
            schedule=lambda step: get_warm_up_factor(step.index),
            averages=list(self.averages.values()),
        )
        return [stage]

    def _bind_gan_step(
        self, run_step: Callable[[Step, RealBatch], Logs], *, with_features: bool = True
    ) -> Callable[[Step], Logs]:
        def load_and_run(step: Step) -> Logs:
            real = self._load_batch(step, with_features)
            # `sit_out` branches on loss values, which a CUDA graph cannot do.
            return (
                run_step(step, real) if self.options.sit_out else step.run_captured(run_step, real)
            )

        return load_and_run

    def _load_batch(self, step: Step, with_features: bool) -> RealBatch:
        return self.loader.load_batch(step.batch(*self.loader.columns), with_features=with_features)

    def _build_optimizer(self, network: nn.Module, lr_scale: float = 1.0) -> Optimizer:
        learning_rate = lr_scale * self.options.learning_rate
        return adam(network.parameters(), learning_rate, (0.5, self.options.beta2))

    def _get_decaying_factor(self, step: Step) -> float:
        decay = build_linear_schedule(warm_up=0, decay=self.options.decay)
        return get_warm_up_factor(step.index) * decay(step)
