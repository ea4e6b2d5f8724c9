"""`gentk eval egan`"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from gentk.metrics import distances
from gentk.metrics.ridge import Ridge
from gentk.report import Plot
from gentk.scoring import IMAGE_METRICS, EvalJob, Measure, Score, Unscored, score_memorization
from gentk_egan.mixtures import Mixture, find_mixture
from gentk_egan.model import EGan
from gentk_egan.options import METRICS, POINT_METRICS, TRACE_IMAGE_COUNT, EvalOptions
from gentk_egan.visualization import plot_mutations, plot_quality

type Job = EvalJob[EGan, EvalOptions]

_POINT_COUNT, _REPEAT_COUNT, _DIVERSITY_IMAGE_COUNT = 2500, 5, 256
_POINT_BASELINE = "one Gaussian fitted to the rows"


def compute_metrics(job: Job) -> Iterator[Measure | Plot]:
    generates_points = job.model.options.generates_points
    if generates_points != ("point" in job.data.columns):
        yield Unscored(job.settings.metric[0], "the model was trained on another kind of data")
        return
    if generates_points:
        yield from _score_points(job)
        kind, inapplicable = (
            "points",
            {*IMAGE_METRICS, "memorization", "label_accuracy"} - {"precision", "recall"},
        )
    else:
        yield from _score_images(job)
        kind, inapplicable = "images", set(POINT_METRICS)
    if job.settings.metric != METRICS:  # requested with --metric
        yield from (Unscored(name, f"the model generates {kind}") for name in sorted(inapplicable))
    if job.flags.plots and (records := job.history.read_log_lines("gan")):
        if job.model.options.method == "egan":
            yield plot_mutations(records)
        metric_name, curve = _compute_quality_curve(job)
        if curve:
            yield plot_quality(metric_name, curve, records)


def compute_mode_coverage(points: Tensor, mixture: Mixture) -> dict[str, float]:
    """A point is of high quality within 3σ of a center, and a mode is covered if it has one."""
    centers = torch.from_numpy(mixture.centers)
    distance, mode_indices = torch.cdist(points.cpu().double(), centers).min(1)
    counts = mode_indices[distance <= 3 * mixture.std].bincount(minlength=len(centers))
    return {
        "modes": float(counts.count_nonzero()),
        "high_quality": float(counts.sum() / len(points)),
        "rarest_mode": float(counts.min() * len(centers) / len(points)),
    }


def _generate_batches(job: Job, count: int, rng_key: str) -> Iterator[Tensor]:
    z = job.model.sample_latents(count, job.rng(rng_key))
    return map(job.model, z.split(job.settings.batch_size))


def _score_images(job: Job) -> Iterator[Measure | Plot]:
    z = job.model.sample_latents(len(job.data), job.rng("images"))
    has_labels = bool(job.model.labels) and "label" in job.data.columns
    scores_labels = has_labels and job.wants("label_accuracy")
    z_batches = z.split(job.settings.batch_size)
    comparison = job.compare_images(map(job.model, z_batches), return_features=scores_labels)
    yield from comparison.measures
    for output in score_memorization(job, map(job.model, z_batches)):
        if job.flags.plots or not isinstance(output, Plot):
            yield output
    if scores_labels:
        yield _score_labels(job, comparison.features, job.model.decode_labels(z))
    elif job.settings.metric != METRICS:
        yield Unscored("label_accuracy", "the model or the rows have no labels")
    if job.wants("diversity"):
        real = job.read_column("image", _DIVERSITY_IMAGE_COUNT)
        generated = torch.cat(list(_generate_batches(job, len(real), "images")))
        yield _score_diversity(job.match_color(generated), real)


def _score_labels(job: Job, features: Tensor | None, labels: list[str | None]) -> Measure:
    """The fraction of samples in which a probe, fitted to the scored rows, finds their label."""
    if features is None or (real_features := job.get_real_features()) is None:
        return Unscored("label_accuracy", "DINOv2 is unavailable")
    real_indices = job.model.encode_labels(job.data.values("label"))
    expected = job.model.encode_labels(labels)
    is_scored = torch.isin(expected, real_indices) & (expected > 0)
    if len(expected[is_scored].unique()) < 2:
        return Unscored("label_accuracy", "it needs rows of at least 2 of the model's labels")
    targets = functional.one_hot(real_indices[real_indices > 0]).float()
    probe = Ridge.fit(real_features[real_indices > 0], targets, penalty=0.1, use_rbf=False)
    expected, predicted = expected[is_scored], probe(features[is_scored]).argmax(1)
    accuracy = float((predicted == expected).float().mean())
    baseline = float(expected.bincount().max() / len(expected))
    return Score("label_accuracy", accuracy, "higher", baseline, "always the most frequent label")


def _score_points(job: Job) -> Iterator[Measure]:
    real = job.read_column("point", len(job.data)).cpu()
    generated = torch.cat(
        list(_generate_batches(job, _POINT_COUNT * _REPEAT_COUNT, "points"))
    ).cpu()
    covariance_root = torch.linalg.qr((real - real.mean(0)) / (len(real) - 1) ** 0.5, "r").R
    noise = torch.randn(len(generated), len(covariance_root), generator=job.rng("trivial"))
    baseline = real.mean(0) + noise @ covariance_root
    if mixture := find_mixture(job.source_name):
        coverages = [
            [compute_mode_coverage(repeat, mixture) for repeat in points.split(_POINT_COUNT)]
            for points in (generated, baseline)
        ]
        protocol = {"points": _POINT_COUNT, "draws": _REPEAT_COUNT}
        for name in POINT_METRICS:
            value, baseline_value = (
                sum(repeat[name] for repeat in repeats) / _REPEAT_COUNT for repeats in coverages
            )
            yield Score(name, value, "higher", baseline_value, _POINT_BASELINE, protocol)
    else:
        yield from (Unscored(name, "the data's true modes are unknown") for name in POINT_METRICS)
    if len(real) > distances.NEIGHBOR_COUNT:
        values, baseline_values = (
            distances.compare_features(real, points[: len(real)])
            for points in (generated, baseline)
        )
        for name in ("precision", "recall"):
            yield Score(name, values[name], "higher", baseline_values[name], _POINT_BASELINE)
    yield _score_diversity(generated[:_POINT_COUNT], real[:_POINT_COUNT])


def _score_diversity(generated: Tensor, real: Tensor) -> Measure:
    """The mean L1 distance between samples, over that between real rows: 0 is mode collapse."""
    if len(real) < 2 or not (real_distance := distances.mean_pairwise_l1(real)):
        return Unscored("diversity", "it needs rows that differ")
    ratio = distances.mean_pairwise_l1(generated) / real_distance
    return Score("diversity", ratio, "higher", 0.0, "one sample, repeated")


def _compute_quality_curve(job: Job) -> tuple[str, dict[int, float]]:
    """Return a metric's name, and its value by step on the samples stored with each preview."""
    traces = job.history.read_traces()
    if not job.model.options.generates_points:
        if not job.wants("kid") or len(job.data) < 2 or (real := job.get_real_features()) is None:
            return "", {}
        curve = {}
        for step, pixels in traces:
            images = job.match_color(pixels[:TRACE_IMAGE_COUNT].to(job.device) / 255)
            if (features := job.extract_features(images)) is not None:
                curve[step] = distances.kid(real.double(), features.double())
        return "KID", curve
    if mixture := find_mixture(job.source_name):
        return "high quality", {
            step: compute_mode_coverage(points, mixture)["high_quality"] for step, points in traces
        }
    if len(real := job.read_column("point", len(job.data)).cpu()) <= distances.NEIGHBOR_COUNT:
        return "", {}
    return "precision", {
        step: distances.compute_fraction_within(points, real) for step, points in traces
    }
