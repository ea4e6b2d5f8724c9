"""Image grids, plots and HTML reports."""

from gentk.report.image_grid import Tile, limit_image_size, render_image_grid, to_image, to_tensor
from gentk.report.plots import Plot

__all__ = ["Plot", "Tile", "limit_image_size", "render_image_grid", "to_image", "to_tensor"]
