"""A batch of scenes as sets of slots."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gentk.nn import full_precision
from gentk_slate.geometry import build_coordinate_grid, resize_maps

#: A seeded slot ends with its frame: center (y, x), log std (y, x) and log area in cells.
FRAME_SIZE = 5
CENTER, LOG_STD, LOG_AREA = slice(-5, -3), slice(-3, -1), slice(-1, None)


@dataclass(frozen=True)
class Slots:
    vectors: Tensor  # (B, K, D)
    present: Tensor  # (B, K); decoders ignore absent slots, so a batch can mix slot counts


@dataclass(frozen=True)
class ExtractedSlots(Slots):
    """Slots with the attention maps of the images that they were extracted from."""

    log_attention: Tensor  # (B, K, h, h), normalized over K

    def compute_log_masks(self, resolution: int) -> Tensor:
        """Return log soft masks (B, K, resolution, resolution), normalized over K."""
        return _upsample_log_attention(self.log_attention, resolution)


@full_precision
def _upsample_log_attention(log_attention: Tensor, resolution: int) -> Tensor:
    # Without the clamp, the most confident cell determines the position of an edge between cells.
    return resize_maps(log_attention.clamp(min=-15), resolution).log_softmax(1)


@full_precision
def compute_frames(log_attention: Tensor) -> Tensor:
    """Return the moments (B, K, FRAME_SIZE) of the attention maps (B, K, h, h)."""
    resolution = log_attention.shape[-1]
    positions = build_coordinate_grid(resolution, log_attention.device)
    weights = log_attention.flatten(2).exp() + 1e-8
    area = weights.sum(2, keepdim=True)
    moments = weights @ torch.cat([positions, positions.square()]).T / area
    center, second_moment = moments.chunk(2, 2)
    variance = (second_moment - center.square()).relu() + resolution**-2
    return torch.cat([center, variance.log() / 2, (area + 0.01).log()], 2)
