"""`--concepts`: rebuilding the concept library, and showing its members."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gentk.plugin import GentkError
from gentk.report import Tile
from gentk.sampling import ChangedModel, Output, Result, Sheet, Text
from gentk_slate.composition import Composer, Prompt
from gentk_slate.concepts import MAX_SCENE_COUNT
from gentk_slate.geometry import resize_maps
from gentk_slate.inputs import InputBatch, Job, read_batches
from gentk_slate.slots import ExtractedSlots
from gentk_slate.visualization import apply_mask, crop_to_mask

_MEMBERS_PER_CONCEPT, _CONCEPTS_PER_ROW = 4, 3
_THUMBNAIL_SIZE = 128
_MIN_MEMBER_FRACTION = 0.02  # of an image; a smaller cutout is not recognizable


class _Member(NamedTuple):
    concept_id: int
    image: Tensor


class _Scenes(NamedTuple):
    slots: ExtractedSlots
    thumbnails: Tensor  # uint8 (B, 3, _THUMBNAIL_SIZE, _THUMBNAIL_SIZE)
    masks: Tensor  # float16 (B, K, n, n)


def show_concepts(job: Job) -> Iterator[Output]:
    """On photographs, members are cut out of the inputs or examples. Otherwise they are decoded."""
    library = job.model.library
    scenes: list[_Scenes] = []
    if job.model.backbone and (job.has_inputs or job.has_examples):
        scenes = [_downsample_batch(batch) for batch in read_batches(job, MAX_SCENE_COUNT)]
    slots = [batch.slots for batch in scenes]
    is_changed = prepare_library(job, rebuild=job.has_inputs, batches=slots)
    if not library.concept_count:
        raise GentkError("The library has no concepts: no objects were found. Train for longer.")
    member_count = job.settings.n or _MEMBERS_PER_CONCEPT
    groups: dict[int, list[Tile]] = {}
    for concept_id, image in (
        _cut_out_members(job, scenes, member_count)
        if scenes
        else _decode_members(job, member_count)
    ):
        if len(groups.setdefault(concept_id, [])) < _MEMBERS_PER_CONCEPT:
            groups[concept_id].append(Tile(image, f"concept {concept_id}"))
        yield Result(image=image, facts={"concepts": [concept_id]})
    for group in groups.values():
        group += [Tile(torch.ones_like(image))] * (max(map(len, groups.values())) - len(group))
    rows = itertools.batched(groups.values(), _CONCEPTS_PER_ROW)
    if groups:
        yield Sheet("grid", [[tile for group in row for tile in group] for row in rows], "Concepts")
    if missing_count := library.concept_count - len(groups):
        yield Text(f"{missing_count} concepts have no member in these images, and are not shown.")
    if is_changed:
        yield ChangedModel()
        yield Text("The output directory has a model with this library. Pass it as --run.")


def prepare_library(
    job: Job, *, rebuild: bool, batches: Iterable[ExtractedSlots] | None = None
) -> bool:
    """Rebuild or recluster the library as the flags request. Return whether it changed.

    `batches` are the inputs' slots, if they are already extracted.
    """
    model, flags = job.model, job.flags
    rebuild = rebuild or not len(model.library.vectors)  # an unfinished run has no library
    if rebuild:
        model.library.set_members(
            batches or (batch.slots for batch in read_batches(job, MAX_SCENE_COUNT))
        )
    if rebuild or flags.is_reclustering:
        model.library.cluster_members(
            flags.num_concepts or model.options.num_concepts,
            flags.cluster_by or model.options.cluster_by,
            # The training seed, not --seed, so that concept IDs are stable between commands.
            torch.Generator().manual_seed(model.options.seed),
        )
    return rebuild or flags.is_reclustering


def _downsample_batch(batch: InputBatch) -> _Scenes:
    thumbnails = torch.nn.functional.adaptive_avg_pool2d(batch.images, _THUMBNAIL_SIZE)
    return _Scenes(batch.slots, (255 * thumbnails).round().byte(), batch.masks.half())


def _cut_out_members(job: Job, scenes: list[_Scenes], member_count: int) -> Iterator[_Member]:
    library = job.model.library
    similarities = torch.cat([library.compute_similarities(batch.slots) for batch in scenes])
    thumbnails = torch.cat([batch.thumbnails for batch in scenes])
    masks = torch.cat([batch.masks for batch in scenes])
    scores, concept_ids = similarities.max(2)
    is_visible = masks.mean((2, 3)) > _MIN_MEMBER_FRACTION
    is_visible[:, 0] = False  # backgrounds are not members
    for concept_id in range(library.concept_count):
        is_member = is_visible & (concept_ids == concept_id)
        order = scores[is_member].argsort(descending=True, stable=True)
        for scene, slot in is_member.nonzero()[order[:member_count]].tolist():
            mask = resize_maps(masks[scene, slot].float(), _THUMBNAIL_SIZE).float()
            yield _Member(
                concept_id, crop_to_mask((4 * mask - 1).clamp(0, 1), thumbnails[scene] / 255)
            )


def _decode_members(job: Job, member_count: int) -> Iterator[_Member]:
    library = job.model.library
    composer, slot_count = Composer(library), library.concept_ids.shape[1]
    members = [
        (concept_id, int(member))
        for concept_id in range(library.concept_count)
        for member in library.list_members(concept_id)[:member_count]
    ]
    for indices in job.in_batches(len(members)):
        batch, prompts = members[indices.start : indices.stop], []
        for _, member in batch:
            # A seeded object can be decoded alone. Any other is masked out of its own scene.
            scene = member // slot_count
            objects = [member] if library.is_seeded else composer.list_objects(scene)
            prompts.append(Prompt(composer.list_backgrounds(scene), objects))
        rngs = [job.rng(index) for index in indices]
        images = job.model.decode_slots(composer.gather_slots(prompts), job.flags.temperature, rngs)
        for (concept_id, member), image in zip(batch, images, strict=True):
            if not library.is_seeded:
                mask = library.attention_maps.flatten(0, 1)[member] / 255
                image = apply_mask(resize_maps(mask, image.shape[-1]), image)
            yield _Member(concept_id, image)
