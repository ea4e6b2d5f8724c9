"""`gentk eval tdgan`: edit a held-out image to the tags of another image of its object."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gentk.errors import GentkError
from gentk.plugin import NoOptions
from gentk.report import Plot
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
from gentk_tdgan.baselines import INPUT_BASELINE, MEAN_BASELINE, MeanImages
from gentk_tdgan.evaluators import Gallery, TagClassifier, extract_descriptors
from gentk_tdgan.model import TdGan, mask_identity
from gentk_tdgan.networks import Encoding
from gentk_tdgan.tags import UNKNOWN, get_cells, group_rows
from gentk_tdgan.visualization import ERROR_COLUMNS, build_error_plot

Job = EvalJob[TdGan, NoOptions]
_MAX_PAIR_COUNT, _MAX_TRAINING_ROW_COUNT = 6000, 3000


class TrainingStatistics(NamedTuple):
    classifier: TagClassifier
    mean_images: MeanImages


def evaluate_model(job: Job) -> Iterator[Measure | Plot | Table]:
    model, factors = job.model, job.model.tags.factors
    cells = get_cells(job.data, factors)
    tags = model.tags.encode_cells(cells)
    usable = (tags[:, 1:] != UNKNOWN).all(1)
    if len(factors) < 2 or not usable.any():
        reason = "no held-out row has known tags to edit towards"
        yield from (Unscored(name, reason) for name in job.settings.metric)
        return
    groups = group_rows(cells[factors[0]])
    pairs = _sample_pairs(groups, usable.tolist(), job.rng("pairs"))
    if not (has_pairs := bool(len(pairs))):  # edit to another object's tags
        targets = usable.nonzero()[:, 0]
        pairs = torch.stack([(targets + len(tags) // 2) % len(tags), targets], 1)
        yield from (Unscored(n, "no object has two held-out images") for n in ("mse", "identity"))

    images, statistics = job.read_column("image", len(job.data)), _fit_training_statistics(job)
    encoded = [model.disentangler(part) for part in images.split(job.settings.batch_size)]
    codes = {factor: torch.cat([part.codes[factor] for part in encoded]) for factor in factors}
    encoding = Encoding(images, torch.cat([part.features for part in encoded]), codes)

    def edit_images(sources: Tensor, targets: Tensor) -> Tensor:
        target_tags = mask_identity(tags[targets]).to(images.device)
        source = encoding.select_rows(sources)
        generated = model.decode_images(model.replace_codes(source.codes, target_tags), source)
        return job.match_color(generated)

    gallery, batch_results = Gallery(images, tags, groups), collections.defaultdict(list)
    for sources, targets in (part.T for part in pairs.split(job.settings.batch_size)):
        generated, expected = edit_images(sources, targets), tags[targets, 1:]
        answers = [
            generated,
            images[sources],
            *([statistics.mean_images.get_means(expected)] if statistics else []),
        ]
        errors = [(answer - images[targets]).square().mean((1, 2, 3)) for answer in answers]
        batch_results["errors"].append(torch.stack(errors, 1).cpu())
        if job.wants("identity"):
            batch_results["identity"].append(
                torch.tensor(gallery.retrieve_objects(generated, targets))
            )
            retrievals = gallery.retrieve_objects(images[sources], targets)
            batch_results["input_identity"].append(torch.tensor([r.is_correct for r in retrievals]))
        if statistics and job.wants("edit_accuracy"):
            batch_results["correct"].append(
                statistics.classifier.predict_tags(generated) == expected
            )
            batch_results["mean_correct"].append(
                statistics.classifier.predict_tags(answers[2]) == expected
            )
    results = {name: torch.cat(parts) for name, parts in batch_results.items()}

    if has_pairs and job.wants("mse"):
        yield from _report_errors(job, results["errors"], tags[pairs[:, 1]])
    if has_pairs and job.wants("identity"):
        has_distractors = results["identity"][:, 1] < 1
        is_correct, random_accuracies = results["identity"][has_distractors].T
        if len(is_correct):
            metric = Score(
                "identity",
                float(is_correct.mean()),
                "higher",
                float(random_accuracies.mean()),
                "chance",
            )
            input_accuracy = float(results["input_identity"][has_distractors].mean())
            yield select_strongest_baseline(metric, {INPUT_BASELINE: input_accuracy})
        else:
            yield Unscored("identity", "no two held-out objects are shown under the same tags")
    if not statistics:
        yield Unscored(
            "edit_accuracy", "its classifier needs the training data, which has moved or changed"
        )
    elif job.wants("edit_accuracy"):
        real_predictions = torch.cat(
            [statistics.classifier.predict_tags(part) for part in images.split(256)]
        )
        expected = tags[pairs[:, 1], 1:]
        input_correct, real_correct = (real_predictions[rows] == expected for rows in pairs.T)

        def score_accuracy(correct: Tensor, variant: str, columns: slice = slice(None)) -> Score:
            value, input_value, mean_value = (
                float(matches[:, columns].all(1).float().mean())
                for matches in (correct, input_correct, results["mean_correct"])
            )
            metric = Score(
                "edit_accuracy", value, "higher", input_value, INPUT_BASELINE, variant=variant
            )
            # `real` validates the classifier, and is not a result of the model.
            return select_strongest_baseline(
                metric, {} if correct is real_correct else {MEAN_BASELINE: mean_value}
            )

        yield score_accuracy(results["correct"], "")
        yield score_accuracy(real_correct, "real")
        for index, factor in enumerate(factors[1:] if len(factors) > 2 else ()):
            yield score_accuracy(results["correct"], factor, slice(index, index + 1))
    pair_batches = pairs[:: max(1, len(pairs) // len(images))].split(job.settings.batch_size)
    metrics = job.compare_images(edit_images(*part.T) for part in pair_batches).measures
    if job.wants(*IMAGE_METRICS):
        input_metrics = job.compare_images(
            (images[part[:, 0]] for part in pair_batches), variant="input"
        )
        yield from merge_baselines(metrics, input_metrics.measures, INPUT_BASELINE)


def _sample_pairs(groups: list[list[int]], usable: list[bool], rng: torch.Generator) -> Tensor:
    """Return (source, target) rows: every usable target, with sources of the same object."""
    source_count, pairs = max(1, _MAX_PAIR_COUNT // sum(usable)), []
    for group in groups:
        for target in filter(usable.__getitem__, group):
            order = (
                group[n]
                for n in torch.randperm(len(group), generator=rng)[: source_count + 1].tolist()
            )
            pairs += [(source, target) for source in order if source != target][:source_count]
    return torch.tensor(pairs)


def _fit_training_statistics(job: Job) -> TrainingStatistics | None:
    """Return None if the training rows are unavailable, or lack a factor's tags."""
    try:
        training = job.on_training_rows(_MAX_TRAINING_ROW_COUNT)
    except GentkError:
        return None
    tags = job.model.tags
    value_indices = tags.encode_cells(get_cells(training.data, tags.factors))[:, 1:]
    if not (value_indices != UNKNOWN).any(0).all():
        return None
    counts = [len(tags.values[factor]) for factor in tags.factors[1:]]
    mean_images, descriptors, start = MeanImages(), [], 0
    for batch in training.batches("image"):
        images = batch["image"]
        descriptors.append(extract_descriptors(images))
        mean_images.add_images(images, value_indices[start : start + len(images)])
        start += len(images)
    return TrainingStatistics(
        TagClassifier(torch.cat(descriptors), value_indices, counts), mean_images
    )


def _report_errors(job: Job, errors: Tensor, targets: Tensor) -> Iterator[Measure | Plot | Table]:
    names, (model_error, *baseline_errors) = (
        ERROR_COLUMNS[: errors.shape[1]],
        errors.mean(0).tolist(),
    )
    best = baseline_errors.index(min(baseline_errors))
    yield Score(
        "mse", model_error, "lower", baseline_errors[best], names[1 + best], {"pairs": len(errors)}
    )
    for index, factor in list(enumerate(job.model.tags.factors))[1:]:
        by_value = {
            job.model.tags.values[factor][value_index]: errors[targets[:, index] == value_index]
            .mean(0)
            .tolist()
            for value_index in targets[:, index].unique().tolist()
        }
        rows = [[value, *means] for value, means in by_value.items()]
        yield Table(
            f"mse_by_{factor}",
            (f"target {factor}", *names),
            [*rows, ["(all)", model_error, *baseline_errors]],
        )
        yield build_error_plot(index, factor, by_value)
