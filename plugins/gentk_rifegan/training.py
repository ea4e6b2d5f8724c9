"""From the options to the networks, optimizers and stages of a `Plan`."""

import copy
import functools

import torch
from torch import Tensor, nn

from gentk.errors import DownloadError
from gentk.nn import PretrainedTextEncoder, pool_features
from gentk.training import (
    Plan,
    Stage,
    Task,
    TrainJob,
    WeightAverage,
    adam,
    build_linear_schedule,
    update_bn_stats,
)
from gentk_rifegan.captions import CaptionTable, get_class_ids
from gentk_rifegan.discriminators import MultiScaleDiscriminator
from gentk_rifegan.encoders import ImageEncoder
from gentk_rifegan.extensions import (
    FeaturePairing,
    HeadDiscriminator,
    LayoutPairing,
    Pairing,
    PixelPairing,
)
from gentk_rifegan.layout_generator import LayoutGenerator
from gentk_rifegan.model import RiFeGan
from gentk_rifegan.networks import Generator
from gentk_rifegan.options import Options
from gentk_rifegan.rifegan import RiFeGanSteps
from gentk_rifegan.views import ImageViews
from gentk_rifegan.visualization import render_preview

type Job = TrainJob[RiFeGan, Options]
_MAX_ENCODER_EPOCHS = 200
_MAX_PAIRING_IMAGES = 2048
_BN_IMAGE_COUNT = 400


def build_plan(job: Job) -> Plan:
    job.notify(job.model.vocabulary.tokenizer.format_coverage(job.data.values("captions")))
    text_encoder = _load_text_encoder(job)
    average = WeightAverage(job.model.generator)
    steps = _build_steps(job, average.online)
    networks: dict[str, nn.Module] = {
        "image_encoder": steps.image_encoder,
        "generator": steps.generator,
        "discriminator": steps.discriminator,
    }
    if steps.pairing:
        networks["pairing"] = steps.pairing
    return Plan(
        optimisers=steps.optimizers,
        stages=_build_stages(job, steps, average, text_encoder),
        networks=networks,
        preview=functools.partial(render_preview, job),
        compilable=[steps.generator.first_stage, *steps.generator.next_stages],
    )


def _load_text_encoder(job: Job) -> PretrainedTextEncoder | None:
    try:
        return job.model.lexicon.load_encoder() if job.model.lexicon else None
    except DownloadError as error:
        raise DownloadError(
            f"{error}. To train without it, add --text-encoder bilstm; --backbone none needs no"
            " download at all."
        ) from error


def _build_steps(job: Job, generator: Generator) -> RiFeGanSteps:
    model, options, views = job.model, job.options, ImageViews(job)
    image_encoder = job.place(ImageEncoder(views.example_maps, options))
    discriminator = job.place(
        HeadDiscriminator(views.example_maps, options)
        if options.critic == "heads"
        else MultiScaleDiscriminator(options)
    )
    pairing: Pairing | None = None
    generator_parameters = list(generator.parameters())
    if isinstance(generator, LayoutGenerator):
        pairing = job.place(LayoutPairing(generator.latents))
    elif options.pairing:
        pairing = PixelPairing(options) if options.backbone == "none" else FeaturePairing(options)
        generator_parameters += job.place(pairing).parameters()

    text_betas, gan_betas = (options.text_beta1, 0.999), (0.5, options.beta2)
    optimizers = {
        "text": adam(model.text.parameters(), options.text_learning_rate, text_betas),
        "image": adam(image_encoder.parameters(), options.text_learning_rate, text_betas),
        "generator": adam(generator_parameters, options.learning_rate, gan_betas),
        "discriminator": adam(discriminator.parameters(), options.learning_rate, gan_betas),
    }
    if model.matcher:
        optimizers["matcher"] = adam(model.matcher.parameters(), 1e-3)
    return RiFeGanSteps(
        model=model,
        options=options,
        table=CaptionTable.from_rows(job.data, model.vocabulary),
        class_ids=get_class_ids(job.data),
        views=views,
        image_encoder=image_encoder,
        generator=generator,
        discriminator=discriminator,
        pairing=pairing,
        optimizers=optimizers,
    )


def _build_stages(
    job: Job,
    steps: RiFeGanSteps,
    average: WeightAverage[Generator],
    text_encoder: PretrainedTextEncoder | None,
) -> list[Stage | Task]:
    options = job.options
    # These steps are cheap, and a larger batch gives DAMSM more negatives.
    text_batch_size = options.text_batch_size or 3 * options.batch_size
    matcher_batch_size = options.matcher_batch_size or 3 * options.batch_size
    max_steps = max(500, _MAX_ENCODER_EPOCHS * len(job.data) // text_batch_size)
    encoders = Stage(
        "encoders",
        steps.run_encoder_step,
        share=0.2,
        cost=max(0.3, 0.1 * text_batch_size / options.batch_size),  # on CUDA, it has no graph
        max_steps=max_steps,
        batch_size=text_batch_size,
        schedule=lambda step: 0.1**step.progress,
    )
    matcher = Stage(
        "matcher",
        steps.run_matcher_step,
        share=0.1,
        cost=0.1 * matcher_batch_size / options.batch_size,
        max_steps=max_steps,
        batch_size=matcher_batch_size,
        schedule=build_linear_schedule(warm_up=0, decay=options.decay),
    )
    gan_schedule = build_linear_schedule(warm_up=0.01 * options.decay, decay=options.decay)
    stages: list[Stage | Task] = []
    if job.model.lexicon and text_encoder:
        embed = functools.partial(job.model.lexicon.embed_vocabulary, text_encoder, steps.table)
        stages.append(Task("words", embed, cost=len(job.model.vocabulary) / 40))
    build_knowledge = functools.partial(_build_knowledge_base, job, steps, text_encoder)
    return [
        *stages,
        encoders,
        Task("knowledge", build_knowledge, cost=min(len(job.data) / 5, 100) if stages else 0),
        *([matcher] if job.model.matcher else []),
        Stage("gan", steps.run_gan_step, schedule=gan_schedule, averages=[average]),
        Task("settle", functools.partial(_update_generator_bn_stats, job, steps), cost=8),
    ]


def _build_knowledge_base(
    job: Job, steps: RiFeGanSteps, text_encoder: PretrainedTextEncoder | None
) -> None:
    """Compute all that depends on the trained text encoder."""
    model, table = job.model, steps.table
    conditions = model.compute_conditions(table.tokens)
    if job.options.generator != "attngan":
        model.text.mean.copy_(conditions.mean(0))
        model.text.std.copy_(conditions.std() + 1e-6)
        conditions = (conditions - model.text.mean) / model.text.std
    if model.knowledge:
        model.knowledge.store_captions(table, conditions)
    if model.lexicon and text_encoder:
        model.lexicon.index_captions(text_encoder, table, conditions)
    if isinstance(steps.pairing, LayoutPairing):
        steps.pairing.text_means = table.average_by_image(conditions)
        _fit_layout_latents(job, steps, steps.pairing.text_means)
    elif isinstance(steps.pairing, FeaturePairing):
        batches = list(job.batches(64, "image", max_count=_MAX_PAIRING_IMAGES)) * 2
        with job.autocast():
            views = map(steps.views.sample_real, batches)
            features = torch.cat([pool_features(view.feature_maps) for view in views])
        image_indices = torch.cat([batch["row"] for batch in batches])
        steps.pairing.fit_components(features, image_indices, table.average_by_image(conditions))


def _fit_layout_latents(job: Job, steps: RiFeGanSteps, text_means: Tensor) -> None:
    """Fit to two views of each image. Fine-tuning keeps the bases that the weights rely on."""
    assert isinstance(steps.generator, LayoutGenerator)
    latents = steps.generator.latents
    batches = list(job.batches(64, "image", max_count=_MAX_PAIRING_IMAGES)) * 2
    if not job.fine_tuning:
        with job.autocast():
            views = [steps.views.sample_real(batch) for batch in batches[:: len(batches) // 8 + 1]]
        latents.fit_channels(views)
    with job.autocast():
        layouts = [latents.extract_layouts(steps.views.sample_real(batch)) for batch in batches]
    conditions = text_means[torch.cat([batch["row"] for batch in batches])]
    latents.fit_latents(torch.cat(layouts), conditions, keep_components=job.fine_tuning)
    job.model.generator.latents = copy.deepcopy(latents)


def _update_generator_bn_stats(job: Job, steps: RiFeGanSteps) -> None:
    batch_size, generator = max(job.options.batch_size, 8), job.model.generator

    def run_batch() -> None:
        text = steps.sample_text(torch.randint(len(job.data), (batch_size,)))
        noise = torch.randn(batch_size, generator.noise_size, device=text.words.device)
        z = generator.transform_noise(noise, torch.rand(batch_size, device=noise.device))
        with job.autocast():
            generator(text, z)

    update_bn_stats(generator, run_batch, batch_count=_BN_IMAGE_COUNT // batch_size + 1)
