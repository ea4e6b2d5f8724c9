"""The pixel-mixture decoder of Locatello et al. 2020."""

import math

import torch
from torch import Tensor, nn

from gentk_slate.geometry import build_coordinate_grid, to_feature_map
from gentk_slate.slots import Slots


class MixtureDecoder(nn.Module):
    """Decodes each slot independently to RGB and alpha, with a softmax of alpha over slots."""

    def __init__(self, image_size: int, slot_size: int, width: int) -> None:
        super().__init__()
        self.resolution = image_size // 8
        self.slot_projection, self.position = nn.Linear(slot_size, width), nn.Linear(2, width)
        nn.init.normal_(self.position.weight, std=1.5)
        self.cnn = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.ConvTranspose2d(width, width, 4, 2, 1),
            nn.ReLU(),
            nn.ConvTranspose2d(width, width, 4, 2, 1),
            nn.ReLU(),
            nn.Conv2d(width, 4 * 4, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, slots: Slots) -> Tensor:
        positions = self.position(build_coordinate_grid(self.resolution, slots.vectors.device).T)
        broadcast = self.slot_projection(slots.vectors).flatten(0, 1)[:, None] + positions
        layers = self.cnn(to_feature_map(broadcast, self.resolution)).float()
        color, alpha_logits = layers.unflatten(0, slots.present.shape).contiguous().split([3, 1], 2)
        alpha_logits = alpha_logits.masked_fill(~slots.present[..., None, None, None], -math.inf)
        return torch.sum(alpha_logits.mul(4).softmax(1) * color, 1) + 0.5
