"""Tiles that show slots in an image grid."""

import colorsys
from collections.abc import Mapping

from PIL import Image, ImageOps
from torch import Tensor
from torch.nn import functional

from gentk.report import Tile
from gentk_slate.inputs import InputBatch
from gentk_slate.masks import upsample_masks

_OVERLAY_OPACITY = 0.5
_GOLDEN_RATIO = 0.618  # as a hue step, it separates consecutive slots for any slot count


def build_slot_tiles(batch: InputBatch, outputs: Mapping[str, Tensor]) -> list[list[Tile]]:
    """Return a row per image: the input, an overlay of its masks, `outputs`, and each slot."""
    rows = []
    masks, present = upsample_masks(batch.masks, batch.images), batch.slots.present.tolist()
    for row, image in enumerate(batch.images):
        tiles = [Tile(image, "input", keep_color=True)]
        tiles.append(Tile(render_overlay(masks[row], image), "overlay", keep_color=True))
        tiles += [Tile(images[row], label) for label, images in outputs.items()]
        for index, mask in enumerate(masks[row]):
            label = f"slot {index}" if present[row][index] else f"slot {index} (empty)"
            tiles.append(Tile(apply_mask(mask, image), label))
        rows.append(tiles)
    return rows


def render_overlay(masks: Tensor, image: Tensor) -> Tensor:
    """Tint each pixel of `image` (3, S, S) by its slot in `masks` (K, S, S). Slot 0 is darkened."""
    hues = (index * _GOLDEN_RATIO % 1 for index in range(len(masks) - 1))
    palette = image.new_tensor([(0, 0, 0), *(colorsys.hsv_to_rgb(hue, 0.9, 1) for hue in hues)])
    return image.lerp(palette[masks.max(0).indices].permute(2, 0, 1), _OVERLAY_OPACITY)


def apply_mask(mask: Tensor, image: Tensor) -> Tensor:
    """Composite `image` (3, H, W) over white, with `mask` (H, W) as its alpha."""
    return 1 - mask * (1 - image)


def crop_to_mask(mask: Tensor, image: Tensor) -> Tensor:
    """Return `apply_mask`, with a square around `mask` (S, S) enlarged to the image size."""
    size, is_inside = len(mask), mask >= mask.max() / 2
    rows, columns = (is_inside.any(dimension).nonzero()[:, 0].tolist() for dimension in (1, 0))
    extent = max(rows[-1] - rows[0], columns[-1] - columns[0]) + 1
    top, left = (
        min(max((x[0] + x[-1] + 1 - extent) // 2, 0), size - extent) for x in (rows, columns)
    )
    cropped = apply_mask(mask, image)[None, :, top : top + extent, left : left + extent]
    resized: Tensor = functional.interpolate(cropped, size, mode="bilinear")
    return resized[0]


def build_thumbnail(image: Image.Image, size: int) -> Image.Image:
    """Fit `image` into a white square of `size` pixels, over which any alpha is composited."""
    padded = ImageOps.pad(image.convert("RGBA"), (size, size))
    return Image.alpha_composite(Image.new("RGBA", padded.size, "white"), padded).convert("RGB")
