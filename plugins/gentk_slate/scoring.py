"""Metrics of the masks, the reconstructions and new compositions."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from gentk.metrics import masks
from gentk.plugin import NoOptions
from gentk.scoring import (
    IMAGE_METRICS,
    EvalJob,
    Measure,
    Score,
    Table,
    Unscored,
    select_strongest_baseline,
)
from gentk_slate.composition import Composer
from gentk_slate.masks import UNLABELED, compute_label_map, compute_pixel_positions
from gentk_slate.model import Slate

type Job = EvalJob[Slate, NoOptions]

_MIRROR_HEIGHT = 0.36  # the fraction of an image, from the top, in which reflections appear
_MODEL = "model"
_MASK_METRICS = {
    "fg_ari": (masks.foreground_ari, "no image has two objects"),
    "mbo": (masks.best_iou, "no image has an object"),  # the literature's name for `best_iou`
    "miou": (masks.mean_iou, "no image has a labeled pixel"),
    "best_iou": (masks.best_iou, "no image has an object"),
}


def compute_metrics(job: Job) -> Iterator[Measure | Table]:
    if job.wants(*_MASK_METRICS):
        yield from _score_masks(job.select_rows_with("mask"))
    if job.wants("mse"):
        yield _score_reconstructions(job)
    if len(job.model.library.vectors):
        yield from _score_compositions(job)
        yield from _score_reflections(job) if job.wants("reflection") else ()
    else:
        yield from (
            Unscored(name, "the run has no concept library yet")
            for name in (*IMAGE_METRICS, "reflection")
        )


def _score_compositions(job: Job) -> Iterator[Measure]:
    """Label the DINOv2 metrics of a model that was trained on DINOv2 features."""
    is_labeled = False
    for metric in job.compare_images(_generate_compositions(job)).measures:
        if job.model.backbone and isinstance(metric, Score) and "inception" not in metric.name:
            metric = replace(metric, protocol={**metric.protocol, "independent_extractor": False})
            is_labeled = True
        yield metric
    if is_labeled:
        job.notify(
            "kid, frechet, precision and recall use DINOv2, whose features this model was trained"
            " on, so they are not independent of it. --metric inception_frechet is."
        )


def _score_masks(job: Job | None) -> Iterator[Measure | Table]:
    if job is None:
        yield from (Unscored(name, "the data has no masks") for name in _MASK_METRICS)
        return
    dataset_labels = np.unique(
        np.concatenate([batch["mask"].unique().cpu().numpy() for batch in job.batches("mask")])
    )
    fixed_masks = _build_baseline_masks(job, masks.find_ignore_label(dataset_labels))
    values: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    segment_counts = []
    for truth, predictions in _predict_labels(job, fixed_masks):
        is_visible = predictions[_MODEL] != UNLABELED
        segment_counts.append(len(np.unique(predictions[_MODEL][is_visible])))
        for predictor, labels in predictions.items():
            counts = masks.compute_overlaps(truth[is_visible], labels[is_visible], dataset_labels)
            for name, (compute_metric, _) in _MASK_METRICS.items():
                if counts.any() and (value := compute_metric(counts)) is not None:
                    values[name][predictor].append(value)
    yield Table("segments", ["mean per image"], [[statistics.fmean(segment_counts)]])
    protocol = {"rows_with_masks": len(job.data)}
    for name, (_, reason) in _MASK_METRICS.items():
        if name in values:
            means = {predictor: statistics.fmean(x) for predictor, x in values[name].items()}
            metric = Score(name, means.pop(_MODEL), "higher", math.nan, "", protocol)
            yield select_strongest_baseline(metric, means)
        else:
            yield Unscored(name, reason)


def _predict_labels(
    job: Job, fixed_masks: Mapping[str, NDArray[np.int64]]
) -> Iterator[tuple[NDArray[Any], dict[str, NDArray[Any]]]]:
    """Yield each true mask at its own size, with the model's and the baselines' label maps."""
    rows, is_guided = range(len(job.data)), job.model.options.refine_masks
    originals, truths = (job.data.originals(column, rows) for column in ("image", "mask"))
    for batch in job.batches("image"):
        soft_masks = _predict_masks(job, batch["image"])
        for index, (row, image) in enumerate(zip(batch["row"], batch["image"], strict=True)):
            original, truth, crop = next(originals), next(truths), job.data.get_crop(int(row))
            predictions = {
                name: compute_label_map(
                    x[index], image, original, crop, is_guided=is_guided
                ).numpy()
                for name, x in soft_masks.items()
            }
            positions = [(axis.numpy() + 1) / 2 for axis in compute_pixel_positions(crop)]
            predictions |= {name: _sample_nearest(x, positions) for name, x in fixed_masks.items()}
            if truth.shape != original.shape[:2]:
                positions = [(np.arange(length) + 0.5) / length for length in truth.shape]
                predictions = {
                    name: _sample_nearest(x, positions) for name, x in predictions.items()
                }
            yield truth.astype(np.int64), predictions


def _predict_masks(job: Job, images: Tensor) -> dict[str, Tensor]:
    """Return the model's soft masks and, with a backbone, those of the clustering baseline."""
    model = job.model
    if not (backbone := model.backbone):
        slots = model.extract_slots(images, model.sample_slot_noise(job.rng("start", 0)))
        return {_MODEL: model.compute_masks(images, slots)}
    patches = backbone.extract_patches(images, model.options.size)
    slots, _ = model.attend_to_features(images, backbone.compute_inputs(patches))
    clusters = backbone.cluster_images(*patches, model.slot_count).view_as(slots.log_attention)
    return {
        _MODEL: model.compute_masks(images, slots),
        "clustering of the same features": model.refine_patch_masks(images, clusters),
    }


def _sample_nearest(labels: NDArray[Any], positions: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Sample `labels` (H, W) at row and column `positions`, as fractions of its size."""
    rows, columns = (
        (axis * length).astype(int).clip(0, length - 1)
        for axis, length in zip(positions, labels.shape, strict=True)
    )
    return np.asarray(labels[np.ix_(rows, columns)])


def _build_baseline_masks(job: Job, ignore_label: int | None) -> dict[str, NDArray[np.int64]]:
    """Return label maps that do not depend on the image, by description."""
    true_masks = (batch["mask"].cpu().numpy() for batch in job.batches("mask"))
    object_counts = sum(((mask > 0) & (mask != ignore_label)).sum(0) for mask in true_masks)
    fixed = np.asarray(2 * object_counts > len(job.data), np.int64)
    baselines = {"one fixed mask": fixed, "one segment": np.zeros_like(fixed)}
    for count in (2, 3):
        cells = np.arange(len(fixed)) * count // len(fixed)
        baselines[f"a {count} × {count} grid"] = cells[:, None] * count + cells
    return baselines


def _score_reconstructions(job: Job) -> Score:
    noise, mean = job.model.sample_slot_noise(job.rng("start", 0)), job.mean_image()
    error = baseline_error = 0.0
    for batch in job.batches("image"):
        images = batch["image"]
        output = job.match_color(job.model.decode_slots(job.model.extract_slots(images, noise)))
        error += float((output - images).square().sum())
        baseline_error += float((mean - images).square().sum())
    value_count = len(job.data) * mean.numel()
    return Score(
        "mse", error / value_count, "lower", baseline_error / value_count, "the mean image"
    )


def _score_reflections(job: Job) -> Iterator[Measure]:
    """Compare the hues in the mirror with those in front of it, in new and in real scenes."""
    if not job.source_name.startswith("builtin:mirror"):
        yield Unscored("reflection", "it is for builtin:mirror")
        return
    real = (batch["image"] for batch in job.batches("image"))
    for variant, batches in (("", _generate_compositions(job)), ("real", real)):
        mirror_end = round(_MIRROR_HEIGHT * (size := job.model.options.size))
        hues = [
            (
                _compute_hue_histograms(x[:, :, :mirror_end]),
                _compute_hue_histograms(x[:, :, size // 2 :]),
            )
            for x in batches
        ]
        mirror, floor = map(torch.cat, zip(*hues, strict=True))
        value, baseline = (float((mirror * x).sum(1).mean()) for x in (floor, floor.roll(1, 0)))
        yield Score(
            "reflection", value, "higher", baseline, "another scene's mirror", variant=variant
        )


def _compute_hue_histograms(images: Tensor) -> Tensor:
    """Return unit-length histograms (B, 12) of the hues of saturated pixels."""
    red, green, blue = images.float().flatten(2).unbind(1)
    x, y = red - (green + blue) / 2, (green - blue) * 0.75**0.5
    bins = (torch.atan2(y, x) * 6 / torch.pi).round().long() % 12
    return functional.normalize(
        x.new_zeros(len(x), 12).scatter_add(1, bins, 1.0 * (x.hypot(y) > 0.2))
    )


def _generate_compositions(job: Job) -> Iterator[Tensor]:
    composer = Composer(job.model.library)
    for indices in job.in_batches(len(job.data)):
        prompts = [composer.compose_objects(job.rng(index)) for index in indices]
        yield job.model.decode_slots(composer.gather_slots(prompts))
