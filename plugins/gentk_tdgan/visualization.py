"""The training preview, the layout of sweeps, and the plot of errors per tag value."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from gentk.report import Plot, Tile
from gentk.training import TrainJob
from gentk_tdgan.baselines import INPUT_BASELINE, MEAN_BASELINE
from gentk_tdgan.model import TdGan
from gentk_tdgan.options import Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ERROR_COLUMNS = ("tdgan", INPUT_BASELINE, MEAN_BASELINE)
MAX_GRID_ROWS = 24
_STRIP_LENGTH, _MAX_AXIS_LENGTH, _PREVIEW_VALUE_COUNT = 14, 16, 8


def render_preview(job: TrainJob[TdGan, Options]) -> list[list[Tile]]:
    """Return six held-out images, each under evenly spaced values of the first edited factor."""
    model, images, factors = job.model, job.examples(6)["image"], job.options.factors
    factor, source = factors[min(1, len(factors) - 1)], model.disentangler(images)
    table, values = model.compute_code_table(factor), model.tags.values[factor]
    rows = [[Tile(image, "input", keep_color=True)] for image in images]
    for index in range(0, len(values), math.ceil(len(values) / _PREVIEW_VALUE_COUNT)):
        codes = source.codes | {factor: table[index].expand(len(images), -1)}
        generated = model.decode_images(codes, source)
        for row, image in zip(rows, generated, strict=True):
            row.append(Tile(image, f"{factor} {values[index]}"))
    return rows


def arrange_sweep(
    input_tiles: list[Tile], tiles: list[Tile], axis_lengths: list[int]
) -> list[list[Tile]]:
    """Return rows that start with `input_tiles`. One axis wraps; two long ones are subsampled."""
    column_count = axis_lengths[-1] if len(axis_lengths) > 1 else _STRIP_LENGTH
    rows = [tiles[start : start + column_count] for start in range(0, len(tiles), column_count)]
    if len(axis_lengths) > 1:
        row_stride, column_stride = (math.ceil(n / _MAX_AXIS_LENGTH) for n in axis_lengths)
        rows = [row[::column_stride] for row in rows[::row_stride]]
    return [input_tiles + row for row in rows[:MAX_GRID_ROWS]]


def build_error_plot(index: int, factor: str, by_value: Mapping[str, list[float]]) -> Plot:
    def render_figure(figure: "Figure") -> None:
        axes, stride = figure.subplots(), 1 + len(by_value) // 70
        for name, errors in zip(ERROR_COLUMNS, zip(*by_value.values(), strict=True), strict=False):
            axes.plot(errors, ".-", label=name)
        labels = [value[:24] for value in by_value][::stride]
        axes.set_xticks(range(0, len(by_value), stride), labels, rotation=90, size=7)
        axes.set(xlabel=f"target {factor}", ylabel="mean squared error", ylim=(0, None))
        figure.legend(loc="outside upper center", ncols=3)

    return Plot(f"error-{index}", render_figure, (9, 4.5))
