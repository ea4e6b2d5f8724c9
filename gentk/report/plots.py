"""Plots. A plugin populates a matplotlib figure, and this module styles and renders it."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from PIL import Image

from gentk.report.fonts import find_font_path, get_default_font_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: The name of the plot that shows training images. Reports do not embed it by default.
NEAREST_IMAGES_PLOT = "nearest"


@dataclass(frozen=True)
class Plot:
    """A figure saved as NAME.png."""

    name: str
    populate: Callable[[Figure], None]
    inches: tuple[float, float] = (7, 4)

    def render_image(self) -> Image.Image:
        import matplotlib.style
        from matplotlib.figure import Figure

        style = {
            "text.parse_math": False,  # a dollar sign in a user's tag is a dollar sign
            "axes.spines.top": False,
            "axes.spines.right": False,
            "legend.frameon": False,
        }
        with matplotlib.style.context(style, after_reset=True), warnings.catch_warnings():
            # These warnings quote the character, which may be a terminal escape.
            warnings.filterwarnings("ignore", r"Glyph \d+ |Matplotlib currently does not support")
            figure = Figure(self.inches, dpi=110, layout="constrained")
            self.populate(figure)
            _label_log_axes(figure)
            _add_fallback_fonts(figure)
            figure.savefig(content := io.BytesIO(), format="png")
        return Image.open(content).convert("RGB")


def _add_fallback_fonts(figure: Figure) -> None:
    """Add system fonts for the characters that the default font lacks."""
    from matplotlib.font_manager import fontManager, get_font
    from matplotlib.text import Text

    for axes in figure.axes:  # tick labels have no text until they are requested
        axes.get_xticklabels()
        axes.get_yticklabels()
    texts = figure.findobj(Text)
    paths = {find_font_path(character) for text in texts for character in text.get_text()}
    paths.discard(get_default_font_path())
    for path in paths - {entry.fname for entry in fontManager.ttflist}:
        fontManager.addfont(path)
    families = [get_font(path).family_name for path in sorted(paths)]
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *families])


def _label_log_axes(figure: Figure) -> None:
    """Use plain numbers on logarithmic axes, whose default labels require mathtext."""
    from matplotlib.ticker import NullFormatter

    for panel in figure.axes:
        for axis, scale in ((panel.xaxis, panel.get_xscale()), (panel.yaxis, panel.get_yscale())):
            if scale == "log":
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter(NullFormatter())
