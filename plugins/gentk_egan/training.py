"""Building the networks, optimizers and stages that the options select."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gentk.nn import FrozenFeatures, critic_backbone
from gentk.report import Tile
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
from gentk_egan.baselines import BASELINE_TRAINERS
from gentk_egan.discriminator_inputs import ImageInputs, LabeledImageInputs, PointInputs
from gentk_egan.egan import EGanTrainer
from gentk_egan.extensions import (
    ConditionalFeatureDiscriminator,
    FeatureDiscriminator,
    FourierPointDiscriminator,
)
from gentk_egan.latents import EncodedLatents, PairedLatents, UniformLatents
from gentk_egan.model import EGan, build_generator
from gentk_egan.networks import ImageDiscriminator, PointDiscriminator
from gentk_egan.options import TRACE_IMAGE_COUNT, Options
from gentk_egan.population import Individual, Population
from gentk_egan.priors import FittedPrior
from gentk_egan.visualization import compute_extent, render_density, split_into_rows

type Job = TrainJob[EGan, Options]

_TRACE_POINT_COUNT = 10_000


def build_plan(job: Job) -> Plan:
    model, options, trainer = job.model, job.options, build_trainer(job)
    if options.generates_points:
        model.reference_points = job.examples(_TRACE_POINT_COUNT)["point"]
    if options.architecture == "modulated":
        height, width = model.output_shape
        job.notify(
            f"Output: {width} × {height} px, from --size {options.size} --fit {options.fit}."
        )
    if model.labels:
        job.notify(
            f"Conditioning on {len(model.labels):,} labels; --no-conditional turns this off."
        )
    survivors = trainer.population.survivors
    optimizers = {f"generator-{rank}": parent.optimizer for rank, parent in enumerate(survivors)}
    schedule = build_linear_schedule(warm_up=0.01 * options.decay, decay=options.decay)

    def get_generator_lr_scale(step: Step) -> float:
        """The step size falls with the instance noise, or the generator overshoots the modes."""
        if not (isinstance(trainer.inputs, PointInputs) and options.blur):
            return schedule(step)
        noise_std = trainer.inputs.compute_noise_std(step.progress)
        return schedule(step) * min(1.0, max(0.1, 5 * noise_std / options.blur))

    def refresh_bn_stats() -> None:
        update_bn_stats(model, lambda: model(model.sample_latents(32)))

    networks = {"discriminator": trainer.discriminator, "population": trainer.population}
    stages: list[Stage | Task] = []
    if isinstance(latents := trainer.latents, PairedLatents):
        networks["latent_encoder"] = latents.encoder
        stages.append(Task("pairing", latents.fit_encoder))
    stages += [
        Stage(
            "gan",
            trainer.run_step,
            schedule=dict.fromkeys(optimizers, get_generator_lr_scale)
            | {"discriminator": schedule},
            averages=[
                WeightAverage(model.generator, survivors[0].generator, enabled=options.average)
            ],
        ),
        Task("settle", refresh_bn_stats, 4),
    ]
    return Plan(
        optimisers=optimizers | {"discriminator": trainer.discriminator_optimizer},
        stages=stages,
        networks=networks,
        # Evolution differentiates a generator three times, and a penalty the discriminator twice.
        compilable=[] if trainer.population.offspring else [survivors[0].generator],
        preview=lambda: _render_preview(model),
        trace=lambda: _generate_trace(model),
    )


def build_trainer(job: Job) -> EGanTrainer:
    options = job.options
    inputs, discriminator = _build_discriminator(job)
    discriminator = job.place(discriminator)

    def create_individual() -> Individual:
        generator = job.place(build_generator(options))
        if job.fine_tuning:
            generator.load_state_dict(job.model.generator.state_dict())
        return Individual(generator, _build_optimizer(generator.parameters(), options))

    evolves = options.method == "egan"
    size = options.population if evolves else 1
    latents = UniformLatents(options.noise_size)
    if isinstance(inputs, LabeledImageInputs):
        latents = EncodedLatents(job, inputs)
    elif isinstance(inputs, ImageInputs) and options.architecture == "light" and options.pairing:
        latents = PairedLatents(job, inputs)
    return BASELINE_TRAINERS.get(options.method, EGanTrainer)(
        options=options,
        population=job.place(Population(size, create_individual, has_offspring=evolves)),
        discriminator=discriminator,
        discriminator_optimizer=_build_optimizer(
            discriminator.parameters(), options, options.discriminator_beta1
        ),
        inputs=inputs,
        latents=latents,
    )


def _build_discriminator(job: Job) -> tuple[PointInputs | ImageInputs, nn.Module]:
    options = job.options
    match options.architecture:
        case "perceptron":
            return PointInputs(job), PointDiscriminator(options)
        case "fourier":
            return PointInputs(job), FourierPointDiscriminator(options)
        case "light":
            inputs = ImageInputs(job, _load_backbone(job, 1.5))
            return inputs, FeatureDiscriminator(inputs.features.example)
        case "modulated":
            prior = job.model.prior
            assert isinstance(prior, FittedPrior)
            inputs = LabeledImageInputs(job, _load_backbone(job, 1.0), prior.label_embeddings)
            return inputs, ConditionalFeatureDiscriminator(inputs.features.example)
    return ImageInputs(job, None), ImageDiscriminator(options)


def _load_backbone(job: Job, scale_factor: float) -> FrozenFeatures | None:
    if job.options.backbone == "none":
        return None
    return job.place(critic_backbone(job.options.size, scale_factor))


def _build_optimizer(
    weights: Iterable[nn.Parameter], options: Options, beta1: float | None = None
) -> torch.optim.Optimizer:
    if options.optimiser == "rmsprop":
        return torch.optim.RMSprop(weights, options.learning_rate, options.beta2, foreach=True)
    betas = (options.beta1 if beta1 is None else beta1, options.beta2)
    return adam(weights, options.learning_rate, betas)


def _render_preview(model: EGan) -> list[list[Tile]]:
    if not model.options.generates_points:
        return split_into_rows([*map(Tile, model(model.create_latents(range(32))))], 8)
    extent = compute_extent(model.reference_points)
    point_sets = {"target": model.reference_points, "generated": _generate_trace(model)}
    return [[render_density(points, extent, label) for label, points in point_sets.items()]]


def _generate_trace(model: EGan) -> Tensor:
    if model.options.generates_points:
        points: Tensor = model(model.sample_latents(_TRACE_POINT_COUNT))
        return points
    images: Tensor = model(model.sample_latents(TRACE_IMAGE_COUNT))
    return (images * 255).round().byte()
