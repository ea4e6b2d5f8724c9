"""`gentk sample egan`"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor

from gentk.errors import GentkError
from gentk.nn import LatentProjector
from gentk.report import Tile
from gentk.sampling import Animation, Arrays, Output, Result, SampleJob, Sheet, read_latents
from gentk_egan.model import EGan
from gentk_egan.options import DEFAULT_FRAME_COUNT, SampleOptions
from gentk_egan.visualization import compute_extent, render_density, split_into_rows

type Job = SampleJob[EGan, SampleOptions]

#: Result i of `--seed s` has the seed s · 10⁷ + i, so that values of `--seed` do not overlap.
_SEED_STRIDE = 10_000_000
_DENSITY_POINT_COUNT = 10_000
_PROJECTION_CANDIDATE_COUNT, _PROJECTION_STEP_COUNT = 256, 100
_INTERPOLATION_COLUMN_COUNT = 16


def generate_outputs(job: Job) -> Iterator[Output]:
    _validate_flags(job)
    flags, model = job.flags, job.model
    if flags.between:
        latents = _create_latents(job, flags.seeds)
        yield from _interpolate_latents(job, latents, "seed", flags.seeds)
    elif flags.latents:
        yield from _generate_from_file(job, flags.latents)
    elif job.has_inputs:
        yield from _project_inputs(job)
    else:
        first_seed = job.settings.seed * _SEED_STRIDE
        for indices in job.in_batches(job.count):
            seeds = [first_seed + index for index in indices]
            yield from _generate_results(job, _create_latents(job, seeds), "seed", seeds)
        if model.options.generates_points:
            yield from _render_densities(job)


def _validate_flags(job: Job) -> None:
    flags, settings = job.flags, job.settings
    sources = {"--between": flags.between, "--latents": flags.latents, "--input": settings.input}
    source, *other_sources = [flag for flag, value in sources.items() if value] or [""]
    unused = dict.fromkeys(other_sources, True) | {"-n": bool(source and settings.n)}
    if source in ("--latents", "--input"):
        unused |= {"--label": flags.label is not None, "--truncation": flags.truncation != 1}
    for flag, is_set in unused.items():
        if is_set:
            raise GentkError(f"{flag} has no effect with {source}. Leave it out.")
    if flags.frames and not source:
        raise GentkError("--frames has no effect without --between, --latents or --input.")
    if (settings.split or flags.projection_steps) and not job.has_inputs:
        flag = "--split" if settings.split else "--projection-steps"
        raise GentkError(f"{flag} has no effect without --input. Leave it out.")
    if job.has_inputs and job.model.options.generates_points:
        raise GentkError("--input projects images, and this model generates points. Leave it out.")


def _create_latents(job: Job, seeds: Sequence[int]) -> Tensor:
    label = job.flags.label
    label_index = None if label is None else job.model.find_label_index(label)
    return job.model.create_latents(seeds, job.flags.truncation, label_index)


def _generate_results(job: Job, z: Tensor, key: str, values: Sequence[int]) -> Iterator[Output]:
    """Each result is identified by `key` and its element of `values`."""
    rows = zip(values, _generate_samples(job, z), job.model.decode_labels(z), strict=True)
    for value, sample, label in rows:
        metadata = {key: value} | ({"label": label} if label else {})
        yield _create_result(sample, f"{key} {value}", metadata)


def _generate_samples(job: Job, z: Tensor) -> Tensor:
    batches = z.to(job.device).split(job.settings.batch_size)
    return job.model.restore_aspect_ratio(torch.cat([job.model(batch).cpu() for batch in batches]))


def _create_result(sample: Tensor, caption: str, metadata: Mapping[str, object]) -> Result:
    if sample.ndim == 1:
        return Result(facts={"point": sample.tolist(), **metadata})
    return Result(image=sample, facts=metadata, tiles=[Tile(sample, caption)])


def _generate_from_file(job: Job, path: Path) -> Iterator[Output]:
    latents = read_latents(path, job.model.prior.size).to(job.device)
    if job.flags.frames:
        yield from _interpolate_latents(job, latents, "latent", range(len(latents)))
        return
    for indices in job.in_batches(len(latents)):
        yield from _generate_results(job, latents[list(indices)], "latent", indices)


def _project_inputs(job: Job) -> Iterator[Output]:
    """Yield the reconstruction and latent of each `--input` image, or frames between them."""
    model = job.model
    candidates = model.sample_latents(_PROJECTION_CANDIDATE_COUNT, job.rng("projection"))
    step_count = job.flags.projection_steps or _PROJECTION_STEP_COUNT
    projector, latents = LatentProjector(model, candidates, step_count), []
    for inputs, batch in job.read_inputs_once("image"):
        for source, image in zip(inputs, batch["image"], strict=True):
            latents.append(z := projector.project_image(image)[None])
            if job.flags.frames:
                job.flags.require_frame_count(len(latents))
                continue
            reconstruction = _generate_samples(job, z)[0]
            original = model.restore_aspect_ratio(image[None])[0]
            tiles = [
                Tile(original, source.name, keep_color=True),
                Tile(reconstruction, "projection"),
            ]
            metadata = {"latent": len(latents) - 1}
            yield Result(image=reconstruction, input=source, facts=metadata, tiles=tiles)
            yield Arrays({"latents": z})
    if job.flags.frames:
        yield from _interpolate_latents(job, torch.cat(latents), "latent", range(len(latents)))
        yield Arrays({"latents": torch.cat(latents)})


def _interpolate_latents(
    job: Job, latents: Tensor, key: str, values: Sequence[int]
) -> Iterator[Output]:
    """Interpolate linearly through `latents`, which `key` and `values` identify."""
    if len(latents) < 2:
        raise GentkError(f"--frames needs at least 2 images or latents, not {len(latents)}.")
    job.flags.require_frame_count(len(latents))
    frame_count = job.flags.frames or DEFAULT_FRAME_COUNT
    frames = [(0, 0.0)] + [  # consecutive segments have one frame in common
        (segment, index / (frame_count - 1))
        for segment in range(len(latents) - 1)
        for index in range(1, frame_count)
    ]
    z = torch.stack([latents[index].lerp(latents[index + 1], weight) for index, weight in frames])
    tiles: list[Tile] = []
    for (segment, weight), sample in zip(frames, _generate_samples(job, z), strict=True):
        start, end = values[segment], values[segment + 1]
        caption = {0.0: f"{key} {start}", 1.0: f"{key} {end}"}.get(weight, f"{weight:.0%}")
        result = _create_result(sample, caption, {f"{key}s": [start, end], "share": weight})
        tiles += result.tiles or ()
        yield result
    if tiles:
        yield Sheet("grid", split_into_rows(tiles, _INTERPOLATION_COLUMN_COUNT))
        yield Animation("interpolation", tiles)


def _render_densities(job: Job) -> Iterator[Output]:
    model = job.model
    generated = model(
        model.sample_latents(_DENSITY_POINT_COUNT, job.rng("density"), job.flags.truncation)
    )
    extent = compute_extent(model.reference_points)
    reference = render_density(model.reference_points, extent, "target")
    yield Sheet("grid", [[reference, render_density(generated, extent, model.options.method)]])
    traces = job.history.read_traces()
    if tiles := [render_density(points, extent, f"step {step}") for step, points in traces]:
        yield Sheet("training", split_into_rows([*tiles, reference], 4))
        yield Animation("training", tiles, 0.4)
