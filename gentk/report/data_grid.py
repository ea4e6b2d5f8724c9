"""An image grid of a source's rows, for checking that images, masks and captions match."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from gentk.data.cache import compute_digest, get_cache_directory
from gentk.data.pixels import Array
from gentk.data.source import Example
from gentk.report.image_grid import Tile, render_image_grid

_TILES_PER_ROW = 8
_MASK_COLORS = np.random.default_rng(3).integers(60, 256, (251, 3), np.uint8)


def write_example_grid(examples: Sequence[Example], source: str, file: Path | None) -> Path | None:
    """Write a PNG to `file`, by default in the cache. Return None if no row has an image."""
    groups = [_build_tiles(example) for example in examples if example.images]
    if not groups:
        return None
    step = max(1, _TILES_PER_ROW // max(map(len, groups)))
    rows = [
        [tile for group in groups[start : start + step] for tile in group]
        for start in range(0, len(groups), step)
    ]
    file = file or get_cache_directory() / "sheets" / f"{compute_digest([source])}.png"
    file.parent.mkdir(parents=True, exist_ok=True)
    render_image_grid(rows, Path(source).name).save(file, "PNG")
    return file


def _build_tiles(example: Example) -> list[Tile]:
    caption = (example.values.get("captions") or [example.values.get("label") or example.name])[0]
    return [
        Tile(Image.fromarray(_colorize_array(column, image.array)), column if index else caption)
        for index, (column, image) in enumerate(example.images.items())
    ]


def _colorize_array(column: str, array: Array) -> Array:
    if column == "mask":
        labels = array[..., None]
        array = np.where(labels > 0, _MASK_COLORS[array % len(_MASK_COLORS)], 0)
        array = np.where(labels == 255, 255, array)  # the ignore label, or a binary mask's object
    elif column == "depth":
        array = (array / max(1, array.max()) * 255).astype(np.uint8)
    return array
