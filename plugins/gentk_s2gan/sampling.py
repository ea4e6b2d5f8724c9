"""`gentk sample s2gan`"""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gentk.errors import GentkError
from gentk.report import Tile
from gentk.sampling import Animation, Input, Output, Result, SampleJob, Sheet
from gentk_s2gan.model import S2Gan
from gentk_s2gan.normals import fill_invalid_normals, get_valid_mask, read_normals
from gentk_s2gan.options import SampleOptions
from gentk_s2gan.visualization import build_normals_tile

Job = SampleJob[S2Gan, SampleOptions]
_DEFAULT_STRUCTURE_COUNT, _MAX_GRID_ROWS, _ROW_LENGTH, _MAX_FRAME_COUNT = 6, 16, 8, 1024


def sample_outputs(job: Job) -> Iterator[Output]:
    flags, method = job.flags, job.model.options.method
    uses_style = job.has_inputs or flags.styles or flags.walk == "style" or flags.has_fixed_latent
    if method != "s2gan" and uses_style:
        raise GentkError(f"--method {method} has no separate style. Train with --method s2gan.")
    if job.has_inputs and (flags.walk or flags.styles or flags.has_fixed_latent):
        raise GentkError(
            "--input is rendered in -n styles. Omit --walk, --styles, --structure and --style."
        )
    if not job.has_inputs and (flags.fov or job.settings.split):
        raise GentkError("--fov and --split require --input. Add it, or omit them.")
    if job.has_inputs:
        return _render_inputs(job)
    return (
        _interpolate_latent(job)
        if flags.walk
        else _sample_grid(job, flags.styles)
        if flags.styles
        else _sample_pairs(job)
    )


def _sample_pairs(job: Job) -> Iterator[Output]:
    for rows in job.in_batches(job.count):
        latents = [
            _sample_latents(job, kind, rows if index is None else [index] * len(rows))
            for kind, index in (("structure", job.flags.structure), ("style", job.flags.style))
        ]
        for image, normals in _generate_images(job, *latents):
            tiles = (
                [Tile(image)]
                if normals is None
                else [build_normals_tile(normals), Tile(image, "image")]
            )
            yield Result(image=image, normals=normals, tiles=tiles)


def _sample_grid(job: Job, styles: int) -> Iterator[Output]:
    grid, style_noise = [], _sample_latents(job, "style", range(styles))
    for row in range(job.settings.n or _DEFAULT_STRUCTURE_COUNT):
        outputs = list(
            _generate_images(job, _sample_latents(job, "structure", [row] * styles), style_noise)
        )
        for style, (image, normals) in enumerate(outputs):
            yield Result(
                image=image, normals=normals, facts={"structure": row, "style": style}, tiles=()
            )
        if row < _MAX_GRID_ROWS and normals is not None:
            grid.append(
                [
                    build_normals_tile(normals),
                    *(Tile(x, f"style {n}") for n, (x, _) in enumerate(outputs)),
                ]
            )
    yield Sheet("grid", grid)


def _interpolate_latent(job: Job) -> Iterator[Output]:
    if not 2 <= (count := job.settings.n or _ROW_LENGTH) <= _MAX_FRAME_COUNT:
        raise GentkError(f"With --walk, -n must be from 2 to {_MAX_FRAME_COUNT:,}, not {count}.")
    fractions, latents = torch.linspace(0, 1, count), []
    for kind in ("structure", "style"):
        start, end = _sample_latents(job, kind, [0, 1 if kind == job.flags.walk else 0])
        latents.append(start.lerp(end, fractions[:, None].to(start)))
    tiles, normal_tiles = [], []
    for fraction, (image, normals) in zip(
        fractions.tolist(), _generate_images(job, *latents), strict=True
    ):
        yield Result(image=image, normals=normals, facts={"share": round(fraction, 6)}, tiles=())
        tiles.append(Tile(image, f"{job.flags.walk} {fraction:.0%}"))
        normal_tiles += [] if normals is None else [build_normals_tile(normals)]
    starts = range(0, min(count, _ROW_LENGTH * _MAX_GRID_ROWS // 2), _ROW_LENGTH)
    yield Sheet(
        "grid",
        [
            sequence[start : start + _ROW_LENGTH]
            for start in starts
            for sequence in (normal_tiles, tiles)
            if sequence
        ],
    )
    yield Animation("walk", tiles)


def _render_inputs(job: Job) -> Iterator[Output]:
    """Render normals or depth. A plain image input must be a valid normal map."""
    model, options = job.model, job.model.options
    for inputs, batch in job.inputs(("normals", "depth", "image")):
        columns: dict[str, Any] = {"normals": batch["image"] * 2 - 1} if "image" in batch else batch
        crops = [source.crop for source in inputs]
        normals = read_normals(columns, crops, job.flags.fov or options.fov, options.smoothing)
        if "image" in batch:
            _require_normal_maps(inputs, columns["normals"], normals)
        normals = fill_invalid_normals(normals)
        z = _sample_latents(job, "style", [source.sample_index for source in inputs])
        for source, image, normal_map in zip(
            inputs, model.generators.style(normals, z), normals, strict=True
        ):
            tiles = (
                [build_normals_tile(normal_map, source.name)] if source.sample_index == 0 else []
            )
            tiles.append(Tile(image, f"style {source.sample_index}"))
            yield Result(image=image, normals=normal_map, input=source, tiles=tiles)


def _require_normal_maps(inputs: Sequence[Input], stored: Tensor, normals: Tensor) -> None:
    is_unit_normal = ((stored.norm(dim=1) - 1).abs() < 0.12) & (stored[:, 2] > -0.45)
    for source, unit_mask, valid_mask in zip(
        inputs, is_unit_normal, get_valid_mask(normals), strict=True
    ):
        if unit_mask.sum() <= 0.8 * valid_mask.sum() or valid_mask.float().mean() < 0.05:
            raise GentkError(
                f"{source.name} is not a normal map, with RGB = (n + 1) / 2 and z to the viewer."
                " Give one, or data with a normals or depth column (--column depth=NAME)."
            )


def _sample_latents(job: Job, kind: str, indices: Sequence[int]) -> Tensor:
    return (
        job.model.sample_latents([job.rng(kind, index) for index in indices]) * job.flags.truncation
    )


def _generate_images(job: Job, *latents: Tensor) -> Iterator[tuple[Tensor, Tensor | None]]:
    for parts in zip(*(z.split(job.settings.batch_size) for z in latents), strict=True):
        images, normals = job.model.generators(*parts)
        yield from zip(images, [None] * len(images) if normals is None else normals, strict=True)
