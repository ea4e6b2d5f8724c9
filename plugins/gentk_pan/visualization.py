"""Image grids for training previews and samples."""

import functools
from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor

from gentk.report import Tile, limit_image_size, to_image
from gentk.training import TrainJob
from gentk_pan.crops import crop_center, read_full_size_pairs
from gentk_pan.degradations import degrade_images
from gentk_pan.inference import translate_batch
from gentk_pan.model import Pan
from gentk_pan.options import RESTORATION, Options

_PREVIEW_COUNT, _THUMBNAIL_SIZE = 8, 256
#: (left, top, right, bottom), in pixels.
type PixelBox = tuple[int, int, int, int]


@dataclass
class PreviewRenderer:
    job: TrainJob[Pan, Options]

    def render_rows(self) -> list[list[Tile]]:
        """Return a row each of inputs, outputs and targets."""
        model, task = self.job.model, self.job.options.task
        batch = self.job.examples(_PREVIEW_COUNT)
        target = batch[self.job.data.columns[-1]]
        source = batch["source"] if "source" in batch else degrade_images(target, task)
        if task in RESTORATION and "source" in batch:
            source, target = self._crops.to(target).unbind(1)
        style = model.sample_styles([torch.default_generator] * len(source))
        output = translate_batch(model, source, style)
        rows = {"input": source[:, :3], "output": output, "target": target}
        return [
            [Tile(image, name, keep_color=name != "output") for image in images]
            for name, images in rows.items()
        ]

    @functools.cached_property
    def _crops(self) -> Tensor:
        """(B, 2, 3, S, S): central crops of held-out sources and targets, at their own scale."""
        rows, size = self.job.held_out, self.job.options.size
        pairs = read_full_size_pairs(rows, range(min(_PREVIEW_COUNT, len(rows))))
        return torch.stack([torch.stack([crop_center(x, size) for x in pair]) for pair in pairs])


def build_comparison_tiles(tiles: list[Tile], hole: Image.Image | None) -> list[Tile]:
    """Return a thumbnail of each tile, then a crop of each around `hole`, or else its center."""
    thumbnails, zoomed = [], []
    hole_box = hole.getbbox() if hole else None
    for tile in tiles:
        image = to_image(tile.image)
        crop = image.crop(_compute_zoom_box(image.size, hole_box))
        thumbnails.append(replace(tile, image=limit_image_size(image, _THUMBNAIL_SIZE)))
        zoomed.append(replace(tile, image=limit_image_size(crop, _THUMBNAIL_SIZE), label="zoomed"))
    return thumbnails + zoomed


def _compute_zoom_box(shape: tuple[int, int], hole_box: PixelBox | None) -> PixelBox:
    """Return a square within an image of `shape`, which covers `hole_box` if it can."""
    width, height = shape
    left, top, right, bottom = hole_box or (0, 0, width, height)
    size = max(1, min(*shape, _THUMBNAIL_SIZE) // 2)
    if hole_box:
        size = min(*shape, max(size, 3 * max(right - left, bottom - top) // 2))
    x = min(max((left + right - size) // 2, 0), width - size)
    y = min(max((top + bottom - size) // 2, 0), height - size)
    return x, y, x + size, y + size
