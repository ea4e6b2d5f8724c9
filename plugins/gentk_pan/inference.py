"""Inference on an image of any size and shape. Only 8-bit copies are held at full size."""

import itertools

import torch
from PIL import Image
from PIL.Image import Resampling
from torch import Tensor

from gentk.report import to_image, to_tensor
from gentk_pan.model import Pan
from gentk_pan.texture_transfer import transfer_texture

_TILE_SIZE = 512


def translate_batch(model: Pan, source: Tensor, style: Tensor) -> Tensor:
    """Run `model` on `source` (B, C, H, W), then transfer texture into its holes if enabled."""
    output: Tensor = model(source, style)
    if not model.options.uses_texture_transfer:
        return output
    pairs = zip(source.float().cpu(), output.float().cpu(), strict=True)
    images = [transfer_texture(x[:3], x[3] > 0, guide) for x, guide in pairs]
    return torch.stack(images).clamp(0, 1).to(output)


def translate_at_full_size(
    model: Pan, image: Image.Image, style: Tensor | None, tile: int = _TILE_SIZE
) -> Image.Image:
    """Run `model` in tiles that overlap by T's receptive radius, which equals a single pass."""
    step, border = model.generator.size_multiple, model.generator.receptive_radius
    tile = -(-tile // step) * step  # align the tiles with T's stride
    result = Image.new("RGB", image.size)
    for top, left in itertools.product(range(0, image.height, tile), range(0, image.width, tile)):
        x, y = max(left - border, 0), max(top - border, 0)
        right, bottom = (
            min(left + tile + border, image.width),
            min(top + tile + border, image.height),
        )
        source = to_tensor(image.crop((x, y, right, bottom))).to(model.mean_target.device)
        output = model(source[None], style)[
            0, :, top - y : top - y + tile, left - x : left - x + tile
        ]
        result.paste(to_image(output), (left, top))
    return result


def translate_at_training_size(model: Pan, image: Image.Image, style: Tensor) -> Image.Image:
    """Resize `image` to the training scale without cropping, run `model`, and resize back."""
    resized = image.resize(compute_training_shape(model, image.size), Resampling.BICUBIC)
    return translate_at_full_size(model, resized, style).resize(image.size, Resampling.BICUBIC)


def compute_training_shape(model: Pan, shape: tuple[int, int]) -> tuple[int, int]:
    """Return the (width, height) of an image of `shape` at the training scale."""
    size, fit = model.options.size, model.options.fit
    if fit == "stretch":
        return size, size
    # Limit the longer dimension for extreme aspect ratios.
    factor = min(size / (min(shape) if fit == "crop" else max(shape)), 32 * size / max(shape))
    return max(1, round(shape[0] * factor)), max(1, round(shape[1] * factor))
