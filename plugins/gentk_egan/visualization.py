"""Density images of 2-D points, and the plots of a run."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # loads a submodule on first use
import torch
from torch import Tensor

from gentk.report import Plot, Tile
from gentk_egan.population import MUTATION_NAMES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The x range, then the y range.
type Extent = list[tuple[float, float]]
type LogRecords = Sequence[Mapping[str, Any]]

_DENSITY_RESOLUTION, _MAX_BIN_COUNT = 256, 50
_DENSITY_COLOR = torch.tensor([0.08, 0.22, 0.55])[:, None, None]


def split_into_rows(tiles: list[Tile], column_count: int) -> list[list[Tile]]:
    return [tiles[start : start + column_count] for start in range(0, len(tiles), column_count)]


def compute_extent(points: Tensor) -> Extent:
    """Return a square around `points` (N, 2) that ignores outliers."""
    low, high = np.quantile(points.cpu().numpy(), [0.002, 0.998], axis=0)
    radius = 0.65 * float((high - low).max()) or 1.0
    return [(center - radius, center + radius) for center in ((low + high) / 2).tolist()]


def render_density(points: Tensor, extent: Extent, label: str) -> Tile:
    """Render the square root of a kernel density estimate, which keeps outliers visible."""
    x, y = points.cpu().numpy().T
    density = scipy.ndimage.gaussian_filter(
        np.histogram2d(x, y, _DENSITY_RESOLUTION, extent)[0].T[::-1], 2.0
    )
    opacity = torch.from_numpy(np.sqrt(density / max(density.max(), 1e-12))).float()
    return Tile(1 - opacity * (1 - _DENSITY_COLOR), label)


def plot_mutations(records: LogRecords) -> Plot:
    """Plot each mutation's fraction of the survivors against the step."""
    columns = ("step", *MUTATION_NAMES)
    table = np.array([[record[name] for name in columns] for record in records], float)
    bins = np.array_split(table, min(len(table), _MAX_BIN_COUNT))
    edges = [0, *(rows[-1, 0] for rows in bins)]
    fractions = np.array([rows[:, 1:].mean(0) for rows in (*bins, bins[-1])]).T

    def render_figure(figure: "Figure") -> None:
        axes = figure.subplots()
        means = zip(MUTATION_NAMES, table[:, 1:].mean(0), strict=True)
        labels = [f"{name.replace('_', ' ')} ({mean:.0%})" for name, mean in means]
        axes.stackplot(edges, fractions, labels=labels, step="post")
        axes.set(xlabel="iteration", ylabel="fraction of survivors", title="Selected mutations")
        axes.margins(0)
        figure.legend(loc="outside lower center", ncols=3)

    return Plot("mutations", render_figure)


def plot_quality(metric_name: str, curve: Mapping[int, float], records: LogRecords) -> Plot:
    """Plot `curve`, a metric by step, against steps and against seconds."""
    steps = list(curve)
    logged_steps, logged_seconds = ([row[key] for row in records] for key in ("step", "seconds"))
    seconds = np.interp(steps, logged_steps, logged_seconds)

    def render_figure(figure: "Figure") -> None:
        step_axes, time_axes = figure.subplots(1, 2, sharey=True)
        for axes, x, label in ((step_axes, steps, "iteration"), (time_axes, seconds, "seconds")):
            axes.plot(x, list(curve.values()), "o-")
            axes.set(xlabel=label, xlim=(0, None))
        step_axes.set(ylabel=metric_name, ylim=(min(0, *curve.values()), None))

    return Plot("quality", render_figure, (8, 3.5))
