"""The tasks of `gentk sample`: their dispatch, segmentation and composition."""

from collections.abc import Iterator

from PIL import Image

from gentk.plugin import GentkError
from gentk.report import Tile
from gentk.sampling import Arrays, Output, Result, Sheet
from gentk_slate.browsing import prepare_library, show_concepts
from gentk_slate.composition import Composer, Prompt
from gentk_slate.editing import edit_inputs
from gentk_slate.inputs import Job, decode_slots, read_batches, read_segmented_batches
from gentk_slate.masks import upsample_masks
from gentk_slate.visualization import build_slot_tiles, build_thumbnail

_MAX_GRID_ROWS = 16


def generate_outputs(job: Job) -> Iterator[Output]:
    flags = job.flags
    is_composing = flags.compose or flags.objects is not None or flags.scenes or flags.one_by_one
    if flags.temperature and (
        flags.arrays or flags.cutouts or job.model.options.method == "mixture"
    ):
        raise GentkError(
            f"--temperature {flags.temperature} has no effect: no tokens are sampled. Omit it."
        )
    if flags.arrays:
        return _export_arrays(job)
    if flags.cutouts:
        return _cut_out_objects(job)
    if flags.is_editing:
        return edit_inputs(job)
    if flags.concepts:
        return show_concepts(job)
    if flags.slots or (job.has_inputs and not is_composing and not flags.is_reclustering):
        return _segment_inputs(job)
    return _compose_scenes(job)


def _segment_inputs(job: Job) -> Iterator[Output]:
    for batch, segmented_images in read_segmented_batches(job):
        decoded = decode_slots(job, batch.slots, batch.inputs)
        tiles = build_slot_tiles(batch, {"from slots": decoded})
        for row, segmented in enumerate(segmented_images):
            source, labels = segmented.source, segmented.labels
            yield Result(image=decoded[row], input=source, mask=labels, tiles=tiles[row])


def _cut_out_objects(job: Job) -> Iterator[Output]:
    model = job.model
    object_slots = range(1 if model.options.uses_seeding else 0, model.slot_count)
    for _, segmented_images in read_segmented_batches(job):
        for segmented in segmented_images:
            selected = sorted({segmented.find_slot(x, y) for x, y in job.flags.points})
            for index in selected or object_slots:
                alpha = Image.fromarray((segmented.labels == index).numpy())
                if not (box := alpha.getbbox()):
                    continue
                # Transparent pixels are zeroed, so that a cutout contains only its object.
                cutout = Image.new("RGBA", (box[2] - box[0], box[3] - box[1]))
                cutout.paste(segmented.original.crop(box), mask=alpha.crop(box))
                yield Result(
                    image=cutout,
                    input=segmented.source,
                    facts={"slot": index, "box": list(box)},
                    tiles=[Tile(build_thumbnail(cutout, model.options.size), f"slot {index}")],
                    keep_color=True,
                )


def _export_arrays(job: Job) -> Iterator[Output]:
    for batch_index, batch in enumerate(read_batches(job)):
        masks = upsample_masks(batch.masks, batch.images)
        yield Arrays({"slots": batch.slots.vectors, "masks": masks.half()})
        if batch_index == 0:
            yield Sheet("grid", build_slot_tiles(batch, {})[:_MAX_GRID_ROWS], "Slots")
        for source, present in zip(batch.inputs, batch.slots.present.tolist(), strict=True):
            yield Result(input=source, facts={"present": present})


def _compose_scenes(job: Job) -> Iterator[Output]:
    flags = job.flags
    if job.has_inputs and flags.compose:
        raise GentkError(
            "--compose refers to stored concepts, so it takes no --input. For a library of other"
            " data, run --concepts --input first, and pass its output directory as --run."
        )
    prepare_library(job, rebuild=job.has_inputs)
    composer = Composer(job.model.library)

    def sample_prompts(scene: int) -> list[Prompt]:
        if flags.compose:
            prompt = composer.compose_concepts(flags.concept_ids, job.rng(scene))
        elif flags.scenes:
            prompt = composer.compose_scenes(flags.scenes, job.rng(scene))
        else:
            prompt = composer.compose_objects(job.rng(scene), flags.objects)
        if flags.one_by_one:
            return [prompt.truncate_objects(count) for count in range(len(prompt.objects) + 1)]
        return [prompt]

    for scenes in job.in_batches(job.count):
        prompts = [(scene, prompt) for scene in scenes for prompt in sample_prompts(scene)]
        for indices in job.in_batches(len(prompts)):
            batch = prompts[indices.start : indices.stop]
            slots = composer.gather_slots([prompt for _, prompt in batch])
            rngs = [job.rng("tokens", scene) for scene, _ in batch]
            images = job.model.decode_slots(slots, flags.temperature, rngs)
            for image, (scene, prompt) in zip(images, batch, strict=True):
                concept_ids = composer.list_concepts(prompt)
                label = ", ".join(map(str, concept_ids)) or "no objects"
                metadata = {"scene": scene, "concepts": concept_ids}
                yield Result(image=image, facts=metadata, tiles=[Tile(image, label)])
