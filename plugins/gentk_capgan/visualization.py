"""The training preview, and plots of CIDEr against diversity and of n-gram count ratios."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gentk.metrics.text import CaptionSets, count_ngrams
from gentk.report import Plot, Tile
from gentk.training import TrainJob
from gentk_capgan.decoding import CAPTION_COUNT
from gentk_capgan.model import CapGan
from gentk_capgan.options import Captioner, Options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ORDERS, _MIN_COUNT = ("words", "bigrams", "trigrams"), 5
_COLORS = {"adversarial": "tab:orange", "likelihood": "tab:blue", "people": "tab:gray"}


class Point(NamedTuple):
    beta: float
    cider: float
    div2: float
    vocabulary: int


@dataclass(frozen=True)
class Ratios:
    """Statistics of the n-grams with a training count of at least `_MIN_COUNT`."""

    training_counts: NDArray[np.float64]
    observed_over_expected: NDArray[np.float64]
    chi_square: float


def render_preview(job: TrainJob[CapGan, Options]) -> list[list[Tile]]:
    """Return eight held-out images with sampled captions, two per row."""
    model, images = job.model, job.examples(8)["image"]
    rngs = [torch.Generator().manual_seed(index) for index in range(len(images))]
    features, beta = model.features(images), job.options.get_sampling_beta()
    sets, _ = model.generate_captions(
        model.get_captioner(None), features, "sample", beta, CAPTION_COUNT, rngs
    )
    tiles = [
        Tile(image, beside=[model.vocabulary.tokenizer.join(caption) for caption in captions])
        for image, captions in zip(images, sets, strict=True)
    ]
    return [tiles[start : start + 2] for start in range(0, len(tiles), 2)]


def compute_count_ratios(
    training: CaptionSets, sets: Mapping[str, CaptionSets]
) -> dict[str, list[Ratios]]:
    ratios: dict[str, list[Ratios]] = {name: [] for name in sets}
    for n in (1, 2, 3):
        trained = count_ngrams(chain(*training), n)
        counts = np.array(list(trained.values()), float)
        for name, caption_sets in sets.items():
            used = count_ngrams(chain(*caption_sets), n)
            observed = np.array([used[gram] for gram in trained], float)
            expected = counts * sum(map(len, caption_sets)) / sum(map(len, training))
            floored, common = np.floor(expected), counts >= _MIN_COUNT
            chi_square = ((observed - floored)[floored > 0] ** 2 / floored[floored > 0]).sum()
            ratios[name].append(
                Ratios(counts[common], (observed / expected)[common], float(chi_square))
            )
    return ratios


def build_ratio_plot(ratios: Mapping[str, Sequence[Ratios]]) -> Plot:
    def render_figure(figure: "Figure") -> None:
        panels = figure.subplots(len(_ORDERS), len(ratios) + 1, squeeze=False)
        for row, order in enumerate(_ORDERS):
            for column, (name, ratios_by_order) in enumerate(ratios.items()):
                x, y, color = (
                    ratios_by_order[row].training_counts,
                    ratios_by_order[row].observed_over_expected,
                    _COLORS[name],
                )
                axes = panels[row, column]
                axes.set(xscale="log", xlim=(4, 2 * x.max(initial=5)), ylim=(-0.1, 4))
                axes.scatter(x, y.clip(max=4), 4, color, alpha=0.3, linewidths=0)
                axes.axhline(1, color="black", linewidth=0.6)
                axes.set(title=f"{name}: {order}", xlabel="training count", ylabel="count ratio")
                panels[row, -1].hist(
                    y.clip(max=4), 20, range=(0, 4), histtype="step", color=color, label=name
                )
            panels[row, -1].set(title=order, xlabel="count ratio (4: or more)", ylabel="n-grams")
        panels[0, -1].legend()

    return Plot("count-ratios", render_figure, (3.2 * (len(ratios) + 1), 8))


def build_trade_off_plot(
    curves: Mapping[Captioner, Sequence[Point]], human_div2: float | None, human_cider: float | None
) -> Plot:
    def render_figure(figure: "Figure") -> None:
        by_div, by_words = figure.subplots(1, 2, sharey=True)
        for axes, metric in ((by_div, "div2"), (by_words, "vocabulary")):
            for name, curve in curves.items():
                positions = [(getattr(point, metric), point.cider) for point in curve]
                axes.plot(*zip(*positions, strict=True), "o-", color=_COLORS[name], label=name)
                for point, position in zip(curve, positions, strict=True):
                    shift = (4, 4) if name == "adversarial" else (-24, -11)
                    axes.annotate(
                        f"β {point.beta:g}",
                        position,
                        shift,
                        textcoords="offset points",
                        size=8,
                        color=_COLORS[name],
                    )
        if human_div2 is not None and human_cider is not None:
            by_div.plot(
                human_div2, human_cider, "*", ms=12, color=_COLORS["people"], label="people"
            )
        by_div.set(xlabel="Div-2", ylabel="CIDEr, mean of five samples")
        by_words.set(xlabel="vocabulary")
        by_div.legend()

    return Plot("trade-off", render_figure, (10, 4.5))
