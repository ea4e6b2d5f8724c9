"""From options to the optimizers, stages and schedules of a `Plan`."""

import functools
import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.optim import Optimizer

from gentk.nn import suppress_flips
from gentk.report import Tile
from gentk.training import (
    Plan,
    Stage,
    Step,
    Task,
    TrainJob,
    adam,
    anneal_cosine,
    build_linear_schedule,
    flip_horizontally,
)
from gentk_slate.backbone import Backbone
from gentk_slate.concepts import MAX_SCENE_COUNT
from gentk_slate.extensions import PatchCodebook
from gentk_slate.feature_networks import FeatureCodebook
from gentk_slate.feature_training import FeatureDataset, update_on_features
from gentk_slate.inputs import InputBatch
from gentk_slate.model import AutoregressiveDecoder, Slate
from gentk_slate.networks import DiscreteVae
from gentk_slate.options import Options
from gentk_slate.schedules import PlateauSchedule
from gentk_slate.slate import Logs, SlateTrainer
from gentk_slate.slots import ExtractedSlots
from gentk_slate.sprites import SpriteLayers, compute_sprite_loss
from gentk_slate.variants import CodebookTrainer, MixtureTrainer, update_sprites
from gentk_slate.visualization import build_slot_tiles

type Job = TrainJob[Slate, Options]

_MAX_VALIDATION_ROWS, _VALIDATION_BATCH_SIZE = 256, 16
_ANNEALING_FRACTION = 0.15  # for the Gumbel-softmax temperature: 30,000 of the paper's steps


def build_plan(job: Job) -> Plan:
    model, options = job.model, job.options
    if model.backbone:
        return _build_backbone_plan(job, model.backbone)
    if options.uses_sprites:
        job.notify(
            f"Using --encoder cnn with up to {options.num_slots} slots, --contact"
            f" {options.contact:g} and --seed-radius {options.seed_radius:g}, for objects on a"
            " plain background. For photographs, pass --encoder backbone."
        )
    trainer = _build_trainer(job)
    stages: list[Stage | Task] = []
    if isinstance(trainer, CodebookTrainer):
        stages.append(Task("codebook", lambda: _fit_codebook(job)))
    if options.uses_sprites:
        stages.append(_build_sprite_stage(job, trainer))
    plateau = None
    if options.lr_schedule == "plateau":
        plateau = job.place(PlateauSchedule(lambda: _compute_validation_loss(job, trainer)))
    stages.append(_build_main_stage(job, trainer, plateau))
    batches = job.batches(64, "image", max_count=MAX_SCENE_COUNT)
    stages.append(_build_library_task(job, (model.extract_slots(x["image"]) for x in batches)))
    decoder = model.decoder
    return Plan(
        optimisers=trainer.optimizers,
        stages=stages,
        networks={"plateau": plateau} if plateau else {},
        compilable=[
            model.encoder,
            decoder.transformer if isinstance(decoder, AutoregressiveDecoder) else decoder,
        ],
        preview=lambda: _render_preview(job, model.extract_slots),
    )


def _build_backbone_plan(job: Job, backbone: Backbone) -> Plan:
    model, trainer = job.model, _build_trainer(job)
    decoder, dataset = trainer.get_token_decoder(), FeatureDataset(job, backbone)
    grouping = (
        "--grouping subject: 2 slots, the background and one subject"
        if backbone.is_single_subject
        else f"--grouping clusters: up to {backbone.slot_count} slots"
    )
    job.notify(
        f"Using --encoder backbone (DINOv2 features of {len(dataset):,} images) and {grouping}."
    )
    preview_inputs = functools.cache(lambda: dataset.extract_inputs(_load_preview_images(job)))

    def fit_codebook() -> None:
        assert isinstance(decoder.tokenizer, FeatureCodebook)
        if not decoder.tokenizer.patches.any():  # as in `_fit_codebook`
            decoder.tokenizer.fit_codes(dataset.features, torch.default_generator)

    update = functools.partial(update_on_features, trainer)

    def run_step(step: Step) -> Logs:
        return step.run_captured(update, dataset.sample_batch(step))

    schedule = build_linear_schedule(warm_up=job.options.warm_up, decay=0.7)
    batches = dataset.iterate_batches(MAX_SCENE_COUNT)
    return Plan(
        optimisers=trainer.optimizers,
        stages=[
            Task("codebook", fit_codebook),
            Stage("slots", run_step, divisible=True, schedule=schedule),
            _build_library_task(job, (model.attend_to_features(*x)[0] for x in batches)),
        ],
        compilable=[decoder.transformer],
        preview=lambda: _render_preview(
            job, lambda images: model.attend_to_features(images, preview_inputs())[0]
        ),
    )


def _build_trainer(job: Job) -> SlateTrainer:
    model, options = job.model, job.options
    slot_parameters = (
        parameter
        for name, parameter in model.named_parameters()
        if not name.startswith("decoder.tokenizer.")
    )
    optimizers: dict[str, Optimizer] = {
        "slots": adam(slot_parameters, options.learning_rate, (0.9, options.beta2))
    }

    def compute_extra_losses(
        images: Tensor, slots: ExtractedSlots, layers: SpriteLayers | None
    ) -> Logs:
        if not layers:
            return {}
        return {"sprites": compute_sprite_loss(images, slots, layers, options.contact)}

    if not isinstance(model.decoder, AutoregressiveDecoder):
        return MixtureTrainer(model, optimizers, compute_extra_losses)
    is_dvae = isinstance(model.decoder.tokenizer, DiscreteVae)
    learning_rate = options.dvae_learning_rate if is_dvae else options.learning_rate
    optimizers["tokenizer"] = adam(model.decoder.tokenizer.parameters(), learning_rate)
    return (SlateTrainer if is_dvae else CodebookTrainer)(model, optimizers, compute_extra_losses)


def _build_sprite_stage(job: Job, trainer: SlateTrainer) -> Stage:
    update = functools.partial(update_sprites, trainer)

    def run_step(step: Step) -> Logs:
        # Ramp `penalty_weight` from 0.1 to 1. With 1 at step 0, all object slots become empty.
        penalty_weight = anneal_cosine(step.progress, 0.1, 1.0, over=0.3)
        return step.run_captured(update, _load_images(job, step), penalty_weight)

    schedule = build_linear_schedule(warm_up=job.options.warm_up, decay=0)
    return Stage("objects", run_step, share=1.0, max_steps=4000, divisible=True, schedule=schedule)


def _build_main_stage(job: Job, trainer: SlateTrainer, plateau: PlateauSchedule | None) -> Stage:
    update = functools.partial(trainer.update_networks)  # a hashable key for the CUDA graph

    def run_step(step: Step) -> Logs:
        temperature = anneal_cosine(step.progress, 1.0, 0.1, over=_ANNEALING_FRACTION)
        return step.run_captured(update, _load_images(job, step), temperature)

    def build_schedule(warm_up: float) -> Callable[[Step], float]:
        if plateau is None:
            return build_linear_schedule(warm_up=warm_up, decay=0.7)
        warm_up_schedule = build_linear_schedule(warm_up=warm_up, decay=0)
        epoch_steps = math.ceil(len(job.data) / job.options.batch_size)
        return lambda step: warm_up_schedule(step) * plateau.get_scale(step.index // epoch_steps)

    schedules = {
        name: build_schedule(job.options.warm_up if name == "slots" else 0)
        for name in trainer.optimizers
    }
    return Stage("slots", run_step, divisible=True, schedule=schedules)


@torch.no_grad()
def _compute_validation_loss(job: Job, trainer: SlateTrainer) -> float:
    images = job.examples(_MAX_VALIDATION_ROWS)["image"]
    noise = job.model.sample_slot_noise(torch.Generator().manual_seed(job.options.seed))
    job.model.eval()
    total = sum(
        len(batch) * float(trainer.compute_validation_loss(batch, noise))
        for batch in images.split(_VALIDATION_BATCH_SIZE)
    )
    job.model.train()
    return total / len(images)


def _load_images(job: Job, step: Step) -> Tensor:
    batch = step.batch("image")
    if job.options.flip:
        random_values = torch.rand_like(batch["image"][:, 0, 0, 0])
        batch = flip_horizontally(batch, suppress_flips(job.data, batch["row"], random_values))
    images: Tensor = batch["image"]
    return images


def _fit_codebook(job: Job) -> None:
    codebook = job.model.decoder.tokenizer
    assert isinstance(codebook, PatchCodebook)
    if not codebook.patches.any():  # a fine-tuned transformer depends on the existing codes
        batches = (batch["image"] for batch in job.batches(64, "image", max_count=MAX_SCENE_COUNT))
        codebook.fit_codes(batches, torch.default_generator)


def _build_library_task(job: Job, batches: Iterable[ExtractedSlots]) -> Task:
    """`batches` must be lazy, so that the trained model extracts them."""
    library, options = job.model.library, job.options

    def build_library() -> None:
        library.set_members(batches)
        library.cluster_members(options.num_concepts, options.cluster_by, torch.default_generator)

    return Task("concepts", build_library, cost=0.2 * MAX_SCENE_COUNT / options.batch_size)


def _load_preview_images(job: Job) -> Tensor:
    images: Tensor = job.examples(6)["image"]
    return images


def _render_preview(
    job: Job, extract_slots: Callable[[Tensor], ExtractedSlots]
) -> list[list[Tile]]:
    images = _load_preview_images(job)
    slots = extract_slots(images)
    batch = InputBatch([], images, slots, job.model.compute_masks(images, slots))
    return build_slot_tiles(batch, {"from slots": job.model.decode_slots(slots)})
