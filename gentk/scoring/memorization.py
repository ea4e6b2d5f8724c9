"""Detecting generated images that copy a training image, by nearest neighbors in pixel space.

Pixels need no download, make a search of all training rows cheap, and match a blurred copy, which
a pretrained network's features do not.
"""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn import functional

from gentk.errors import GentkError
from gentk.nn import full_precision
from gentk.report import Plot, Tile, render_image_grid
from gentk.report.plots import NEAREST_IMAGES_PLOT
from gentk.runtime.batches import read_batch
from gentk.scoring.job import EvalJob
from gentk.scoring.results import Measure, Score, Unscored

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METRIC = "memorization"
_RESOLUTION = 16
_NEIGHBOR_COUNT = 8
#: The fraction of held-out images that the threshold counts as copies.
_FALSE_POSITIVE_RATE = 0.05
_MIN_THRESHOLD = 0.01
_BASELINE_ROW_COUNT = 256
_PLOT_SAMPLE_COUNT, _PLOT_NEIGHBOR_COUNT = 8, 3


def score_memorization(
    job: EvalJob[Any, Any], batches: Iterable[Tensor], column: str = "image"
) -> Iterator[Measure | Plot]:
    """Yield `memorization`, and a plot of the likeliest copies above their nearest training images.

    `batches` are generated images (B, 3, S, S) in [0, 1], consumed only if the metric is requested.
    An image is a copy if its `compute_distance_ratios` is below that of 95% of the held-out images.
    """
    if not job.wants(_METRIC):
        return
    try:
        training_job = job.on_training_rows(sys.maxsize)
    except GentkError as error:
        yield Unscored(_METRIC, str(error))
        return
    if len(training_job.data) < _NEIGHBOR_COUNT:
        yield Unscored(_METRIC, f"it needs at least {_NEIGHBOR_COUNT} training rows")
        return
    generated = torch.cat([(job.match_color(x) * 255).round().byte().cpu() for x in batches])
    queries = [
        torch.cat([embed_images(x.to(job.device) / 255) for x in generated.split(64)]),
        torch.cat([embed_images(batch[column]) for batch in job.batches(column)]),
        embed_images(training_job.read_column(column, _BASELINE_ROW_COUNT)),
    ]
    distances, neighbors = find_nearest_images(
        torch.cat(queries), (batch[column] for batch in training_job.batches(column))
    )
    ratios, held_out_ratios, copy_ratios = compute_distance_ratios(distances).split(
        [*map(len, queries)]
    )
    threshold = held_out_ratios.quantile(_FALSE_POSITIVE_RATE)
    if threshold < _MIN_THRESHOLD:
        yield Unscored(_METRIC, "the scored rows include copies of training images")
    else:
        value, baseline = (float((x < threshold).float().mean()) for x in (ratios, copy_ratios))
        yield Score(_METRIC, value, "lower", baseline, "copies of training images")

    columns = []
    for index in ratios.argsort(stable=True)[:_PLOT_SAMPLE_COUNT].tolist():
        rows = neighbors[index, :_PLOT_NEIGHBOR_COUNT].tolist()
        nearest = read_batch(training_job.data, rows, torch.device("cpu"), [column])[column]
        columns.append([Tile(generated[index] / 255, f"{ratios[index]:.2f}"), *map(Tile, nearest)])
    yield _plot_neighbors(columns)


@full_precision
def embed_images(images: Tensor) -> Tensor:
    """Return unit vectors (B, F) of 16 × 16 thumbnails, invariant to brightness and contrast."""
    pixels = functional.adaptive_avg_pool2d(images.cpu(), _RESOLUTION).flatten(1)
    return functional.normalize(pixels - pixels.mean(1, keepdim=True), eps=1e-3)


@full_precision
def find_nearest_images(queries: Tensor, batches: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the ascending distances (Q, 8) and row indices of each query's nearest images.

    `queries` come from `embed_images`. An image of `batches` also matches when flipped.
    """
    similarities = queries.new_empty(len(queries), 0)
    indices, row_count = similarities.long(), 0
    for images in batches:
        direct, flipped = (queries @ embed_images(x).T for x in (images, images.flip(3)))
        rows = torch.arange(row_count, row_count := row_count + len(images))
        candidates = torch.cat([similarities, direct.maximum(flipped)], 1)
        similarities, order = candidates.topk(min(_NEIGHBOR_COUNT, row_count))
        indices = torch.cat([indices, rows.expand_as(direct)], 1).gather(1, order)
    return (2 - 2 * similarities).clamp(min=0).sqrt(), indices


def compute_distance_ratios(distances: Tensor) -> Tensor:
    """Return the distance to the nearest neighbor over the mean to the others: 0 for a copy.

    The ratio discounts a featureless image, which is close to many training images.
    """
    return distances[:, 0] / distances[:, 1:].mean(1).clamp(min=1e-6)


def _plot_neighbors(columns: list[list[Tile]]) -> Plot:
    def populate_figure(figure: "Figure") -> None:
        axes = figure.subplots()
        axes.imshow(render_image_grid(list(zip(*columns, strict=True))))
        axes.set_title("The samples of lowest distance ratio, above their nearest training images")
        axes.set_axis_off()

    return Plot(NEAREST_IMAGES_PLOT, populate_figure, (9, 5.5))
