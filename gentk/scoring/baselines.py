"""Selection of the strongest baseline of each metric."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from gentk.scoring.results import Measure, Score


def select_strongest_baseline(score: Score, candidates: Mapping[str, float]) -> Score:
    """Return `score` with the best of its baseline and `candidates` (description -> value)."""
    sign = 1 if score.better == "higher" else -1
    for description, value in candidates.items():
        if math.isnan(score.baseline) or sign * value > sign * score.baseline:
            score = replace(score, baseline=value, baseline_is=description)
    return score


def merge_baselines(
    metrics: Iterable[Measure], baseline_metrics: Iterable[Measure], description: str
) -> Iterator[Measure]:
    """Yield `metrics`, with the same-named value in `baseline_metrics` as a further candidate."""
    values = {metric.name: metric.value for metric in baseline_metrics if isinstance(metric, Score)}
    for metric in metrics:
        if isinstance(metric, Score) and metric.name in values:
            yield select_strongest_baseline(metric, {description: values[metric.name]})
        else:
            yield metric
