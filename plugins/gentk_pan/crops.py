"""Aligned crops of supplied pairs, at the source images' own scale."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gentk.data import Rows
from gentk.report import to_tensor
from gentk_pan.options import Options

_MAX_STORED_PIXELS, _MAX_DECODED_PIXELS = 2**26, 2**30


def read_full_size_pairs(
    rows: Rows, indices: Sequence[int]
) -> Iterator[tuple[Image.Image, Image.Image]]:
    """Yield (source, target). The target is resized to the source, as an output would be."""
    columns = (map(Image.fromarray, rows.originals(name, indices)) for name in ("source", "target"))
    for source, target in zip(*columns, strict=True):
        yield source, target.resize(source.size, Image.Resampling.BICUBIC)


def crop_center(image: Image.Image, width: int, height: int | None = None) -> Tensor:
    """Return the central (3, height, width) pixels in [0, 1], zero-padded if `image` is smaller."""
    height = height or width
    left, top = (image.width - width) // 2, (image.height - height) // 2
    return to_tensor(image.crop((left, top, left + width, top + height)))


class PairedCropSampler:
    """Stores entire pairs, or random tiles of those that exceed their part of the memory limit.

    The tiles depend only on the data and the seed, so a resumed run rebuilds them.
    """

    def __init__(self, rows: Rows, options: Options) -> None:
        self._size, rng = options.size, np.random.default_rng(options.seed)
        tile_size = 2 * options.size
        indices = rng.permutation(len(rows))[: _MAX_STORED_PIXELS // tile_size**2]
        areas = np.array([math.prod(rows.get_crop(index).size) for index in indices.tolist()])
        indices = np.sort(indices[: max(1, int((areas.cumsum() <= _MAX_DECODED_PIXELS).sum()))])
        pixels_per_pair = _MAX_STORED_PIXELS // len(indices)
        self._tiles: list[Tensor] = []  # uint8 (H, W, 6): the source's channels, then the target's
        for pair in read_full_size_pairs(rows, indices.tolist()):
            pixels = np.dstack([np.asarray(image) for image in pair])
            padding = [(0, max(0, options.size - length)) for length in pixels.shape[:2]]
            pixels = np.pad(pixels, [*padding, (0, 0)], "symmetric")
            if math.prod(pixels.shape[:2]) <= pixels_per_pair:
                self._tiles.append(torch.from_numpy(pixels))
                continue
            for y, x in rng.random((pixels_per_pair // tile_size**2, 2)):
                self._tiles.append(_crop_window(torch.from_numpy(pixels), tile_size, y, x).clone())

    def sample_crops(self, count: int) -> Tensor:
        """Return uint8 (count, size, size, 6), using torch's global generator."""
        indices, offsets = torch.randint(len(self._tiles), (count,)), torch.rand(count, 2)
        return torch.stack(
            [
                _crop_window(self._tiles[index], self._size, y, x)
                for index, (y, x) in zip(indices.tolist(), offsets.tolist(), strict=True)
            ]
        )


def _crop_window(pixels: Tensor, size: int, y: float, x: float) -> Tensor:
    """Return a window of at most `size` × `size`. `y` and `x` in [0, 1) select its offset."""
    top = int(y * max(1, pixels.shape[0] - size + 1))
    left = int(x * max(1, pixels.shape[1] - size + 1))
    return pixels[top : top + size, left : left + size]
