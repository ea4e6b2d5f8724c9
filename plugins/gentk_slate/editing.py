"""`--remove`, `--replace` and `--at`: decode edited slots into the edited region of each input."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gentk.plugin import GentkError
from gentk.report import Tile
from gentk.sampling import Input, Output, Result
from gentk_slate.browsing import prepare_library
from gentk_slate.geometry import resize_maps, translate_map
from gentk_slate.inpainting import compute_edit_alpha, match_boundary_colors, paste_edit
from gentk_slate.inputs import (
    InputBatch,
    Job,
    SegmentedImage,
    decode_slots,
    read_segmented_batches,
    sample_noise,
    segment_image,
)
from gentk_slate.slots import CENTER, Slots
from gentk_slate.visualization import build_slot_tiles, build_thumbnail


@dataclass(frozen=True)
class _Replacements:
    """The slots of `--with-image`, or the typical members of `--with-concept`."""

    vectors: Tensor  # (N, D)
    masks: Tensor  # (N, n, n)
    present: Tensor  # (N,)
    selected_index: int | None = None  # by `--with-slot` or `--with-at`


def edit_inputs(job: Job) -> Iterator[Output]:
    flags, slot_count = job.flags, job.model.slot_count
    for index in (*flags.remove, flags.replace, flags.with_slot):
        if index is not None and index >= slot_count:
            raise GentkError(
                f"There is no slot {index}: this model has slots 0 to {slot_count - 1}."
            )
    _check_removal(job, set(flags.remove), "")
    replacements = _load_replacements(job)
    for batch, segmented_images in read_segmented_batches(job):
        reconstructions = decode_slots(job, batch.slots, batch.inputs)
        tiles = build_slot_tiles(batch, {"from slots": reconstructions})
        for row, segmented in enumerate(segmented_images):
            yield _edit_image(job, batch, row, segmented, replacements, tiles[row])


def _edit_image(
    job: Job,
    batch: InputBatch,
    row: int,
    segmented: SegmentedImage,
    replacements: _Replacements | None,
    tiles: list[Tile],
) -> Result:
    flags, source, masks = job.flags, segmented.source, batch.masks[row]
    selected = [segmented.find_slot(x, y) for x, y in flags.points]
    removed, replaced = set(flags.remove), flags.replace
    if replacements is None:
        removed |= set(selected)
        _check_removal(job, removed, f" --at selects it in {source.name}.")
    elif selected:
        replaced = selected[0]

    vectors, present = batch.slots.vectors[row].clone(), batch.slots.present[row].clone()
    inserted_mask = torch.zeros_like(masks[0])
    replaces_background = job.model.options.uses_seeding and replaced == 0
    if replacements is not None and replaced is not None:
        choice = _select_replacement(job, replacements, replaced, source.sample_index)
        vector = replacements.vectors[choice].clone()
        inserted_mask = resize_maps(replacements.masks[choice], masks.shape[-1]).float()
        if replaces_background:
            inserted_mask = masks[0]
        elif job.model.options.uses_seeding and present[replaced]:
            inserted_mask = translate_map(inserted_mask, vectors[replaced, CENTER] - vector[CENTER])
            vector[CENTER] = vectors[replaced, CENTER]
        vectors[replaced], present[replaced] = vector, True
    present[list(removed)] = False
    edited = sorted(removed if replaced is None else removed | {replaced})

    decoded = decode_slots(job, Slots(vectors[None], present[None]), [source])[0]
    if replaces_background:  # without a margin, which would cover the remaining objects' edges
        alpha = (4 * masks[edited].sum(0) - 1.5).clamp(0, 1)
    else:
        alpha = compute_edit_alpha(masks[edited].sum(0).maximum(inserted_mask))
        decoded = match_boundary_colors(decoded, batch.images[row], alpha, inserted_mask)
    image, full_alpha = paste_edit(segmented.original, decoded, alpha, source.crop)
    return Result(
        image=image,
        input=source,
        mask=torch.from_numpy(np.asarray(full_alpha) > 0),
        facts={"edited_slots": edited},
        tiles=[
            tiles[0],
            Tile(build_thumbnail(image, batch.images.shape[-1]), "edited"),
            *tiles[1:],
        ],
        keep_color=True,
    )


def _check_removal(job: Job, removed: set[int], context: str) -> None:
    if job.model.options.uses_seeding and 0 in removed:
        raise GentkError(f"Slot 0 is the background: it can be replaced, but not removed.{context}")
    if len(removed) == job.model.slot_count:
        raise GentkError(f"Cannot remove all {len(removed)} slots. One must remain.")


def _load_replacements(job: Job) -> _Replacements | None:
    flags, model = job.flags, job.model
    if flags.with_concept is not None:
        prepare_library(job, rebuild=False)
        library = model.library
        members = library.list_typical_members(flags.with_concept)
        masks = library.attention_maps.flatten(0, 1)[members] / 255
        return _Replacements(library.vectors.flatten(0, 1)[members], masks, members >= 0)
    if flags.with_image is None:
        return None
    images = job.read_first_row(str(flags.with_image), "image")["image"]
    slots = model.extract_slots(images, sample_noise(job))
    masks, index = model.compute_masks(images, slots)[0], flags.with_slot
    if flags.with_point:
        source = Input(job.format_path(flags.with_image), job.read_crop(flags.with_image), 0)
        segmented = segment_image(
            job, source, job.read_original(flags.with_image), images[0], masks
        )
        index = segmented.find_slot(*flags.with_point, "--with-at")
    return _Replacements(slots.vectors[0], masks, slots.present[0], index)


def _select_replacement(
    job: Job, replacements: _Replacements, replaced: int, sample_index: int
) -> int:
    """Return the index into `replacements` of the slot that replaces slot `replaced`."""
    flags, is_seeded = job.flags, job.model.options.uses_seeding
    if flags.with_concept is not None:
        index = int(torch.randint(len(replacements.vectors), (), generator=job.rng(sample_index)))
    elif replacements.selected_index is not None:
        index = replacements.selected_index
    else:  # a point gives no index in the other image, so its largest object is the default
        index = min(replaced, 1) if flags.at and is_seeded else replaced
    if is_seeded and (flags.with_image is not None and index == 0) != (replaced == 0):
        raise GentkError("Slot 0 is the background, and only another image's slot 0 replaces it.")
    if not replacements.present[index]:
        available = ", ".join(map(str, replacements.present.nonzero()[:, 0].tolist()))
        raise GentkError(
            f"Slot {index} of {flags.with_image} is empty. Pass --with-slot: {available}."
        )
    return index
