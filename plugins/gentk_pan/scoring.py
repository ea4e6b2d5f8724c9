"""`gentk eval pan`: each metric, with the input and the mean target as baselines."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from gentk.errors import DownloadError
from gentk.metrics import fidelity
from gentk.metrics.perceptual import LPIPS_PROTOCOL, MIN_LPIPS_SIZE, Lpips
from gentk.plugin import NoOptions
from gentk.report import to_tensor
from gentk.scoring import (
    IMAGE_METRICS,
    EvalJob,
    Measure,
    Score,
    Table,
    Unscored,
    merge_baselines,
    select_strongest_baseline,
)
from gentk_pan.crops import crop_center, read_full_size_pairs
from gentk_pan.degradations import degrade_images
from gentk_pan.inference import translate_at_full_size, translate_batch
from gentk_pan.model import Pan
from gentk_pan.options import RESTORATION, WEATHER

Job = EvalJob[Pan, NoOptions]
_FIDELITY_METRICS = {
    "psnr": fidelity.psnr,
    "ssim": fidelity.ssim,
    "uqi": fidelity.uqi,
    "vif": fidelity.vif,
}
_PREDICTORS = ("output", "the input", "the mean target")
_MEAN_COLOR_FILL = "the known pixels' mean colour"
_BASELINES = (*_PREDICTORS[1:], _MEAN_COLOR_FILL)
_MAX_WEATHER_SIZE, _MAX_WINDOW = 256, 512


def compute_scores(job: Job) -> Iterator[Measure | Table]:
    task, target_column = job.model.options.task, job.data.columns[-1]
    row_scores: dict[tuple[str, str], list[Tensor]] = defaultdict(list)
    input_batches: list[Tensor] = []  # uint8, at the model's size
    lpips = None
    if job.wants("lpips"):
        try:
            lpips = Lpips(job.device)
        except DownloadError as error:
            yield Unscored("lpips", str(error))

    def generate_outputs() -> Iterator[Tensor]:
        for batch in _predict_batches(job):
            _append_fidelity_scores(job, batch, row_scores, lpips)
            input_batches.append((batch.resized_source * 255).round().clamp(0, 255).byte().cpu())
            yield batch.resized_output

    outputs = generate_outputs()
    image_metrics = job.compare_images(_merge_batches(outputs), target_column).measures
    for _ in outputs:  # in case no image metric consumed them
        pass
    means = {key: float(torch.cat(values).nanmean()) for key, values in row_scores.items()}
    is_paired = "source" in job.data.columns
    protocol = {"task": task, "pairs": "given" if is_paired else "synthetic"}
    if task in RESTORATION and is_paired:
        protocol["scale"] = f"the image's own, in a central window of up to {_MAX_WINDOW} px"
    elif task in WEATHER:
        protocol["scale"] = f"the photo's own, up to {_MAX_WEATHER_SIZE} px"
    for name in _FIDELITY_METRICS:
        if (name, "output") in means:
            baselines = {key: means[name, key] for key in _BASELINES if (name, key) in means}
            metric = Score(name, means[name, "output"], "higher", math.nan, "", protocol)
            yield select_strongest_baseline(metric, baselines)
        else:
            yield Unscored(name, f"it needs images of {fidelity.MIN_IMAGE_SIZES[name]} px or more")
    if ("lpips", "output") in means:
        baselines = {key: means["lpips", key] for key in _BASELINES if ("lpips", key) in means}
        fields = protocol | LPIPS_PROTOCOL
        metric = Score("lpips", means["lpips", "output"], "lower", math.nan, "", fields)
        yield select_strongest_baseline(metric, baselines)
    elif lpips:
        yield Unscored("lpips", f"it needs images of {MIN_LPIPS_SIZE} px or more")
    if ("psnr_hole", "output") in means:
        value = means["psnr_hole", "output"]
        metric = Score("psnr", value, "higher", math.nan, "", protocol, variant="hole")
        yield select_strongest_baseline(
            metric, {key: means["psnr_hole", key] for key in _BASELINES}
        )
    if ("psnr", "clean") in means:
        baseline_fields = (fidelity.MAX_PSNR, "the clean photo itself", protocol)
        yield Score("psnr", means["psnr", "clean"], "higher", *baseline_fields, variant="clean")

    input_metrics: list[Measure] = []
    if job.wants(*IMAGE_METRICS):
        inputs = (batch.to(job.device) / 255 for batch in input_batches)
        input_metrics = job.compare_images(_merge_batches(inputs), target_column, "input").measures
    yield from merge_baselines(image_metrics, input_metrics, "the input")
    for kid in image_metrics + input_metrics:
        if isinstance(kid, Score) and kid.name == "kid":
            means["kid", "the input" if kid.variant else "output"] = kid.value
            means["kid", "the mean target"] = kid.baseline
    names = [
        name
        for name in (*_FIDELITY_METRICS, "kid")
        if math.isfinite(means.get((name, "output"), math.nan))
    ]
    rows = [[predictor, *(means[name, predictor] for name in names)] for predictor in _PREDICTORS]
    yield Table("baselines", (f"{protocol['pairs']} pairs", *names), rows)


@dataclass(frozen=True)
class _Prediction:
    """Batches for the fidelity metrics, and resized to the model's size for the image metrics."""

    source: Tensor
    output: Tensor
    target: Tensor
    resized_source: Tensor
    resized_output: Tensor


def _predict_batches(job: Job) -> Iterator[_Prediction]:
    model, size = job.model, job.model.options.size
    if model.options.task in RESTORATION and "source" in job.data.columns:
        for source_image, target_image in read_full_size_pairs(job.data, range(len(job.data))):
            images = (source_image, translate_at_full_size(model, source_image, None), target_image)
            window = [min(length, _MAX_WINDOW) for length in source_image.size]
            crops = [crop_center(image, *window) for image in images]
            resized = [to_tensor(ImageOps.fit(image, (size, size))) for image in images[:2]]
            yield _Prediction(*(tensor[None].to(job.device) for tensor in crops + resized))
        return
    rngs = (job.rng("style", row) for row in range(len(job.data)))
    for source, target in _iterate_pairs(job):
        output = translate_batch(model, source, model.sample_styles([next(rngs) for _ in source]))
        resized = [_resize_images(tensor[:, :3], size) for tensor in (source, output)]
        yield _Prediction(source, output, target, *resized)


def _iterate_pairs(job: Job) -> Iterator[tuple[Tensor, Tensor]]:
    task, target_column = job.model.options.task, job.data.columns[-1]
    if task not in WEATHER:
        for batch in job.batches():
            yield (
                batch["source"]
                if task == "translate"
                else degrade_images(batch[target_column], task),
                batch[target_column],
            )
        return
    for row, pixels in enumerate(job.data.originals(target_column, range(len(job.data)))):
        resolution = min(*pixels.shape[:2], _MAX_WEATHER_SIZE)
        target = to_tensor(ImageOps.fit(Image.fromarray(pixels), (resolution, resolution)))[None]
        source = (degrade_images(target, task, job.rng(row)) * 255).round() / 255
        yield source.to(job.model.mean_target), target.to(job.model.mean_target)


def _append_fidelity_scores(
    job: Job,
    batch: _Prediction,
    row_scores: dict[tuple[str, str], list[Tensor]],
    lpips: Lpips | None,
) -> None:
    task, source, target = job.model.options.task, batch.source, batch.target
    mean = functional.interpolate(
        job.model.mean_target[None], target.shape[2:], mode="bicubic", antialias=True
    )
    predictions = {
        "output": job.match_color(batch.output),
        "the input": source[:, :3],
        "the mean target": mean.expand_as(target),
    }
    if task == "inpaint":
        hole = source[0, 3] > 0
        mean_color = target[..., ~hole].mean(2)[..., None, None]
        predictions[_MEAN_COLOR_FILL] = torch.where(hole, mean_color, target)
        for key, images in predictions.items():
            row_scores["psnr_hole", key].append(fidelity.psnr(images[..., hole], target[..., hole]))
    for name, compute_metric in _FIDELITY_METRICS.items():
        if job.wants(name) and min(target.shape[2:]) >= fidelity.MIN_IMAGE_SIZES[name]:
            for key, images in predictions.items():
                row_scores[name, key].append(compute_metric(images, target))
    if lpips and min(target.shape[2:]) >= MIN_LPIPS_SIZE:
        for key, images in predictions.items():
            row_scores["lpips", key].append(lpips(images, target))
    if task in WEATHER and job.wants("psnr"):
        row_scores["psnr", "clean"].append(
            fidelity.psnr(job.match_color(job.model(target)), target)
        )


def _resize_images(images: Tensor, resolution: int) -> Tensor:
    if images.shape[-1] == resolution:
        return images
    return functional.interpolate(images, resolution, mode="bicubic", antialias=True)


def _merge_batches(batches: Iterator[Tensor], min_batch_size: int = 32) -> Iterator[Tensor]:
    """Concatenate small batches: the feature extractor is much faster on larger ones."""
    pending: list[Tensor] = []
    for batch in batches:
        pending.append(batch)
        if sum(map(len, pending)) >= min_batch_size:
            yield torch.cat(pending)
            pending = []
    if pending:
        yield torch.cat(pending)
