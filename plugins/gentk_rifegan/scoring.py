"""Metrics for images from one caption, from that caption enriched, and from all of a row's."""

import itertools
import statistics
from collections.abc import Iterator

import torch
from torch import Tensor

from gentk.plugin import GentkError, NoOptions
from gentk.scoring import EvalJob, Measure, Score, Unscored
from gentk_rifegan.caption_probe import CaptionProbe, compute_color_features
from gentk_rifegan.caption_reader import CaptionReader
from gentk_rifegan.captions import CaptionTable, get_class_ids, sample_negatives
from gentk_rifegan.diversity import score_diversity
from gentk_rifegan.matcher import MAX_CONTEXT_CAPTIONS, build_matcher_pairs
from gentk_rifegan.model import RiFeGan

type Job = EvalJob[RiFeGan, NoOptions]
_NEGATIVE_COUNT, _MAX_PROBE_ROWS, _MATCHER_PAIR_COUNT = 99, 1500, 3000


def compute_metrics(job: Job) -> Iterator[Measure]:
    table = CaptionTable.from_rows(job.data, job.model.vocabulary)
    reader = CaptionReader(job.model)
    tokenizer = reader.tokenizer
    all_captions = [caption for row in job.data.values("captions") for caption in row]
    if truncated_count := tokenizer.count_truncated(all_captions):
        job.notify(tokenizer.format_truncation(truncated_count, len(all_captions)))
    if job.model.matcher and job.wants("matcher_accuracy"):
        yield _score_matcher(job, table)
    if job.wants("diversity"):
        yield from score_diversity(job, reader)
    probe = None
    if job.wants("r_precision"):
        try:
            probe = _fit_probe(job)
        except GentkError as error:
            yield Unscored("r_precision", f"its probe cannot be fitted ({error})")
    if probe:
        yield _score_r_precision(job, probe, _extract_real_features(job), "real")
    for variant in ("", "enriched", "own") if job.model.matcher else ("",):
        colors: list[Tensor] = []
        images = _generate_images(job, reader, variant, colors)
        comparison = job.compare_images(images, variant=variant, return_features=probe is not None)
        yield from comparison.measures
        if probe:
            features = _concatenate_features(comparison.features, torch.cat(colors))
            yield _score_r_precision(job, probe, features, variant)
        if job.wants("clip_score"):
            captions = [row[0] for row in job.data.values("captions")]
            images = _generate_images(job, reader, variant, [])
            yield job.score_text_alignment(images, captions, variant)


def _generate_images(
    job: Job, reader: CaptionReader, variant: str, colors: list[Tensor]
) -> Iterator[Tensor]:
    """Yield an image per row, with the same noise in every `variant`, and append to `colors`."""
    caption_count = MAX_CONTEXT_CAPTIONS if variant == "own" else 1
    total_count = job.model.default_caption_count if variant == "enriched" else 0
    captions = [row[:caption_count] for row in job.data.values("captions")]
    reader.find_substitutes(itertools.chain.from_iterable(captions))  # in one batch
    for rows in job.in_batches(len(captions)):
        prompts = [reader.encode_prompt(captions[row], total_count).enriched_tokens for row in rows]
        images = job.model.generate_images(prompts, [job.rng(row) for row in rows]).images[-1]
        colors.append(compute_color_features(images))
        yield images


def _score_r_precision(job: Job, probe: CaptionProbe, features: Tensor, variant: str) -> Score:
    """Score against each row's first caption, never against retrieved ones."""
    captions = [row[0] for row in job.data.values("captions")]
    negatives = sample_negatives(
        get_class_ids(job.data), torch.arange(len(captions)), _NEGATIVE_COUNT, job.rng("rivals")
    )
    value = probe.compute_r_precision(features, captions, negatives)
    # A small or repetitive set has fewer distinct negatives, which raises the baseline.
    baseline = statistics.fmean(
        1 / len({captions[index] for index in (row, *indices)})
        for row, indices in enumerate(negatives.tolist())
    )
    inputs = "colours" if job.get_real_features() is None else "DINOv2 and colours"
    protocol = {"caption_judge": f"ridge from {inputs} to words", "rivals": _NEGATIVE_COUNT}
    return Score("r_precision", value, "higher", baseline, "chance", protocol, variant=variant)


def _score_matcher(job: Job, table: CaptionTable) -> Measure:
    """Return the fraction of pairs with S⁺ > S⁻. Each image is repeated with different queries."""
    assert job.model.matcher
    images = (table.starts.diff() > 1).nonzero()[:, 0]
    if not len(images) or len(table) < 2:
        return Unscored("matcher_accuracy", "it needs two images, and one with two captions")
    images, rng = images.repeat(max(1, _MATCHER_PAIR_COUNT // len(images))), job.rng("pairs")
    captions = table.select_random(images, MAX_CONTEXT_CAPTIONS, rng)
    negative_images = sample_negatives(get_class_ids(job.data), images, 1, rng)[:, 0]
    negatives = table.select_random(negative_images, 1, rng)[:, 0]
    conditions, correct_count = job.model.compute_conditions(table.tokens), 0
    for chunk in zip(captions.split(64), negatives.split(64), strict=True):
        margins = build_matcher_pairs(table, conditions, *chunk).compute_margins(job.model.matcher)
        correct_count += int((margins > 0).sum())
    accuracy = correct_count / len(images)
    return Score("matcher_accuracy", accuracy, "higher", 0.5, "chance", {"pairs": len(images)})


def _fit_probe(job: Job) -> CaptionProbe:
    if len(job.data) < 2:
        raise GentkError("there is only one row")
    training = job.on_training_rows(_MAX_PROBE_ROWS)
    return CaptionProbe(_extract_real_features(training), training.data.values("captions"))


def _extract_real_features(job: Job) -> Tensor:
    colors = torch.cat([compute_color_features(batch["image"]) for batch in job.batches("image")])
    return _concatenate_features(job.get_real_features(), colors)


def _concatenate_features(dino_features: Tensor | None, colors: Tensor) -> Tensor:
    return colors if dino_features is None else torch.cat([dino_features, colors], 1)
