"""`gentk sample pan`"""

import zlib
from collections.abc import Iterator

import torch
from PIL import Image

from gentk.errors import GentkError
from gentk.report import Tile, to_image, to_tensor
from gentk.sampling import Output, Result, SampleJob
from gentk_pan.degradations import degrade_images
from gentk_pan.inference import (
    compute_training_shape,
    translate_at_full_size,
    translate_at_training_size,
)
from gentk_pan.inpainting import inpaint_image
from gentk_pan.masks import build_hole_mask
from gentk_pan.model import Pan
from gentk_pan.options import PAIRED_TASKS, RESTORATION, WEATHER, SampleOptions
from gentk_pan.video import Frame, VideoFilter
from gentk_pan.visualization import build_comparison_tiles

Job = SampleJob[Pan, SampleOptions]
_MAX_GRID_ROWS = 32


def sample_outputs(job: Job) -> Iterator[Output]:
    """Yield one result per input and style, at the input's size."""
    model, flags, task = job.model, job.flags, job.model.options.task
    _validate_flags(job)
    mask = job.read_original(flags.mask) if flags.mask else None
    expects_clean_inputs = task == "inpaint" or flags.degrade
    if expects_clean_inputs:
        inputs = job.originals(("image", "target"))
    else:
        columns = ("source", "image") if job.has_inputs else ("source", "image", "target")
        inputs = job.originals(columns, optional_columns=("target",))
    video_filter = VideoFilter(_get_temporal_weight(job), job.notify)
    for index, (model_input, images) in enumerate(inputs):
        makes_pairs = expects_clean_inputs or not (job.has_inputs or "source" in images)
        source = next(iter(images.values()))
        target = source if makes_pairs else images.get("target")
        hole = None
        if task == "inpaint":
            hole = build_hole_mask(flags, mask, model_input.name, source.size)
            output = inpaint_image(model, source, hole)
            source = Image.composite(Image.new("RGB", source.size, "white"), source, hole)
        else:
            # The checksum varies the weather and the stored examples' styles in any input order.
            # It must not select the style of an --input: similar frames would flicker.
            rng = job.rng(zlib.crc32(source.tobytes()), model_input.sample_index)
            source = _degrade_image(job, source, rng) if makes_pairs else source
            style = model.sample_styles(
                [job.rng("style", model_input.sample_index) if job.has_inputs else rng]
            )
            is_full_size = flags.scale == "own" if flags.scale else task in RESTORATION
            output = (translate_at_full_size if is_full_size else translate_at_training_size)(
                model, source, style
            )
        guide = output if task in RESTORATION else source  # noise and rain do not follow the scene
        frame = Frame(model_input.name, guide, output, hole)
        output = video_filter.filter_frame(frame, model_input.sample_index)
        tiles = [Tile(source, model_input.name, keep_color=True), Tile(output, "output")]
        tiles += [Tile(target, "target", keep_color=True)] if target else []
        yield Result(
            image=output,
            input=model_input,
            source_image=source,
            tiles=build_comparison_tiles(tiles, hole) if index < _MAX_GRID_ROWS else (),
        )


def _validate_flags(job: Job) -> None:
    flags, task = job.flags, job.model.options.task
    for flag, has_no_effect in {
        "--mask": flags.mask and task != "inpaint",
        "--dilate": flags.dilate and task != "inpaint",
        "--degrade": flags.degrade and task in (*PAIRED_TASKS, "inpaint"),
        "--scale": flags.scale and task == "inpaint",
    }.items():
        if has_no_effect:
            raise GentkError(f"{flag} has no effect on a model of --task {task}. Omit it.")
    if flags.temporal_weight is not None and not job.has_inputs:
        raise GentkError("--temporal-weight has no effect without --input. Omit it.")
    is_stochastic = job.model.options.style_size or (flags.degrade and task in WEATHER)
    if job.has_inputs and (job.settings.n or 1) > 1 and not is_stochastic:
        raise GentkError(
            f"-n {job.settings.n} has no effect: this model is deterministic. Omit -n."
        )


def _get_temporal_weight(job: Job) -> float:
    if job.flags.temporal_weight is not None:
        return job.flags.temporal_weight
    return job.model.options.default_temporal_weight if job.has_inputs else 0.0


def _degrade_image(job: Job, image: Image.Image, rng: torch.Generator) -> Image.Image:
    task = job.model.options.task
    is_full_size = task in WEATHER or job.flags.scale == "own"
    clean = image if is_full_size else image.resize(compute_training_shape(job.model, image.size))
    return to_image(degrade_images(to_tensor(clean)[None], task, rng)[0]).resize(image.size)
