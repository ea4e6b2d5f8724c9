"""Labeled image grids."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from PIL import Image, ImageDraw

from gentk.report.fonts import get_text_width, render_text, wrap_text

if TYPE_CHECKING:
    from torch import Tensor

_BACKGROUND_COLOR, _TEXT_COLOR, _LABEL_COLOR = "#f4f4f6", "#1c1c22", "#555560"
_GAP, _MARGIN, _LINE_HEIGHT, _TITLE_HEIGHT = 6, 12, 14, 28
_FONT_SIZE, _TITLE_FONT_SIZE, _MAX_TITLE_WIDTH = 10, 14, 1100
_MIN_TILE_SIZE, _MAX_TILE_SIZE, _MAX_LABEL_LINES, _MAX_SENTENCES = 112, 256, 6, 20


@dataclass(frozen=True)
class Tile:
    """A PIL image or a (3, H, W) tensor in [0, 1], and the label under it."""

    image: Image.Image | Tensor
    label: str = ""
    #: Sentences to its right. Such a tile is wide, so a row holds few.
    beside: Sequence[str] = ()
    #: Exempts it from the conversion of a grayscale model's outputs: for an input or a diagram.
    keep_color: bool = False

    @property
    def span(self) -> int:
        """The tile's width in grid columns."""
        return 4 if self.beside else 1


def to_image(image: Image.Image | Tensor) -> Image.Image:
    """Convert a tensor (3, H, W) in [0, 1] to an RGB image. A PIL image is returned as is."""
    if isinstance(image, Image.Image):
        return image
    pixels = (image.detach().float().nan_to_num().clamp(0, 1) * 255).round().byte()
    return Image.fromarray(pixels.permute(1, 2, 0).contiguous().cpu().numpy())


def limit_image_size(image: Image.Image, max_size: int) -> Image.Image:
    """Shrink `image` to at most `max_size` pixels per dimension, and at least one."""
    scale = max_size / max(image.size)
    if scale >= 1:
        return image
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))


def to_tensor(image: Image.Image) -> Tensor:
    """Convert `image` to a tensor (3, H, W) in [0, 1]."""
    import numpy as np
    import torch

    return torch.from_numpy(np.array(image.convert("RGB"))).permute(2, 0, 1) / 255


def render_image_grid(rows: Sequence[Sequence[Tile]], title: str = "") -> Image.Image:
    """Render `rows` of tiles. Small images are upscaled by an integer factor, unsmoothed."""
    images = [[to_image(tile.image).convert("RGB") for tile in row] for row in rows]
    max_size = max((max(image.size) for row in images for image in row), default=1)
    tile_size = min(max_size * -(-_MIN_TILE_SIZE // max_size), _MAX_TILE_SIZE)
    labels = [
        [wrap_text(tile.label, tile_size, _FONT_SIZE, _MAX_LABEL_LINES) for tile in row]
        for row in rows
    ]
    texts = [[_wrap_sentences(tile, tile_size) for tile in row] for row in rows]
    heights = [
        max(
            tile_size + _LINE_HEIGHT * max(map(len, row_labels), default=0),
            _LINE_HEIGHT * max(map(len, row_texts), default=0),
        )
        + _GAP
        for row_labels, row_texts in zip(labels, texts, strict=True)
    ]
    title = "".join(wrap_text(title, _MAX_TITLE_WIDTH, _TITLE_FONT_SIZE, max_lines=1))
    width = (
        max((sum(tile.span for tile in row) for row in rows), default=0) * (tile_size + _GAP) - _GAP
    )
    width = max(width, int(get_text_width(title, _TITLE_FONT_SIZE)))
    top = _MARGIN + (_TITLE_HEIGHT if title else 0)
    grid = Image.new("RGB", (width + 2 * _MARGIN, top + sum(heights) + _GAP), _BACKGROUND_COLOR)
    canvas = ImageDraw.Draw(grid)
    render_text(canvas, (_MARGIN, _MARGIN), title, _TEXT_COLOR, _TITLE_FONT_SIZE)
    for index, height in enumerate(heights):
        row = zip(rows[index], images[index], labels[index], texts[index], strict=True)
        left = _MARGIN
        for tile, image, lines, sentences in row:
            scale = tile_size / max(image.size)
            width, image_height = (max(1, round(length * scale)) for length in image.size)
            method = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.LANCZOS
            corner = (left + (tile_size - width) // 2, top + (tile_size - image_height) // 2)
            grid.paste(image.resize((width, image_height), method), corner)
            for line_index, line in enumerate(lines):
                position = (left, top + tile_size + 2 + line_index * _LINE_HEIGHT)
                render_text(canvas, position, line, _LABEL_COLOR, _FONT_SIZE)
            for line_index, line in enumerate(sentences):
                render_text(
                    canvas,
                    (left + tile_size + _GAP, top + line_index * _LINE_HEIGHT),
                    line,
                    _TEXT_COLOR,
                    _FONT_SIZE,
                )
            left += tile.span * (tile_size + _GAP)
        top += height
    return grid


def _wrap_sentences(tile: Tile, tile_size: int) -> list[str]:
    max_width = (tile.span - 1) * tile_size
    return [
        line
        for sentence in tile.beside[:_MAX_SENTENCES]
        for line in wrap_text(sentence, max_width, _FONT_SIZE, max_lines=3, indent="    ")
    ]
