"""Removal of color from the outputs of a model that was trained on grayscale images."""

from collections.abc import Sequence
from dataclasses import replace

from PIL.Image import Image
from torch import Tensor

from gentk.report import Tile
from gentk.sampling.outputs import Animation, Output, Result, Sheet


def average_channels(images: Tensor) -> Tensor:
    """Return the grayscale images nearest to `images` (..., 3, H, W), with three channels."""
    mean = images.mean(-3, keepdim=True)
    return mean.expand_as(images).contiguous()


def convert_tiles(tiles: Sequence[Tile]) -> list[Tile]:
    """Convert the tiles without `keep_color` to grayscale."""
    return [
        tile if tile.keep_color else replace(tile, image=_convert_image(tile.image))
        for tile in tiles
    ]


def convert_output(output: Output) -> Output:
    """Convert the generated images in `output` to grayscale."""
    match output:
        case Result(image=image, tiles=tiles, keep_color=False):
            return replace(
                output,
                image=None if image is None else _convert_image(image),
                tiles=None if tiles is None else convert_tiles(tiles),
            )
        case Sheet():
            return replace(output, rows=[convert_tiles(row) for row in output.rows])
        case Animation():
            return replace(output, frames=convert_tiles(output.frames))
    return output


def _convert_image(image: Image | Tensor) -> Image | Tensor:
    if isinstance(image, Tensor):
        return average_channels(image)
    return image.convert("RGB").convert("L", (1 / 3, 1 / 3, 1 / 3, 0)).convert("RGB")
