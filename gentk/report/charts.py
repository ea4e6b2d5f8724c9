"""Coordinates for the report's SVG charts. The colors come from its CSS."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gentk.report.comparison import Protocol

_MAX_POINTS, _MIN_TIME_POINTS, _MAX_TIME_CHARTS = 120, 4, 8
Points = Sequence[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x_end: float
    y_range: tuple[float, float]
    #: Per run: its group index, and its points in a 100 × 100 box with y downward.
    series: list[tuple[int, list[tuple[float, float]]]]


def build_chart(
    title: str, x_label: str, runs: Sequence[tuple[int, Points]], *, is_loss: bool
) -> Chart:
    """With `is_loss`, the y range excludes the first 5% of values, which are outliers."""
    lines = [(group, _downsample_series(points)) for group, points in runs if points]
    values = np.concatenate([line[is_loss * len(line) // 20 :, 1] for _, line in lines])
    low, high = values.min(initial=np.inf if is_loss else 0), values.max()
    margin = 0.08 * (high - low) or 0.1 * abs(high) or 1.0
    low, high = max(low - margin, 0.0 if low >= 0 else -np.inf), high + margin
    end = max(line[:, 0].max() for _, line in lines) * (1 if is_loss else 1.1) or 1.0
    series = [
        (
            group,
            [
                (round(100 * x / end, 1), round(100 * (high - y) / (high - low), 1))
                for x, y in line.tolist()
            ],
        )
        for group, line in lines
    ]
    return Chart(title, x_label, float(end), (float(low), float(high)), series)


def build_loss_charts(
    runs: Sequence[tuple[int, Sequence[Mapping[str, float]]]],
) -> dict[str, list[Chart]]:
    """Return the loss charts by stage, from (group index, lines of `metrics.jsonl`) per run.

    A loss has no chart if it is constant in every run, as a single point is.
    """
    curves: dict[str, dict[str, dict[int, list[tuple[float, float]]]]] = {}
    for run_index, (_, lines) in enumerate(runs):
        for line in lines:
            for name, value in line.items():
                if name not in ("stage", "step", "seconds") and value is not None:
                    losses = curves.setdefault(str(line["stage"]), {})
                    points = losses.setdefault(name, {}).setdefault(run_index, [])
                    if points and line["step"] <= points[-1][0]:  # an extension repeats the stage
                        points.clear()
                    points.append((line["step"], value))
    charts: dict[str, list[Chart]] = {}
    for stage, losses in curves.items():
        for name, points_by_run in losses.items():
            if any(len({value for _, value in points}) > 1 for points in points_by_run.values()):
                series = [(runs[index][0], points) for index, points in points_by_run.items()]
                charts.setdefault(stage, []).append(build_chart(name, "step", series, is_loss=True))
    return charts


def build_time_charts(protocol: Protocol) -> list[Chart]:
    """Return charts of metrics against training time, where the runs' times differ enough."""
    charts = []
    for name, metric in protocol.metrics.items():
        series = [
            (group, [(seconds, value)])
            for group, entries in metric.by_group.items()
            for seconds, value, _ in entries
        ]
        times = [points[0][0] for _, points in series]
        if len(times) >= _MIN_TIME_POINTS and max(times) >= 2 * min(times):
            charts.append(build_chart(name, "seconds", series, is_loss=False))
    return charts[:_MAX_TIME_CHARTS]


def _downsample_series(points: Points) -> np.ndarray:
    parts = np.array_split(np.array(points, float), min(len(points), _MAX_POINTS))
    return np.array([part.mean(0) for part in parts])
