"""A perceptual loss between the feature maps of paired images."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def compute_feature_map_distance(generated: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
    """Return the cosine distance, in [0, 2], between maps (B, C, H, W) at equal positions.

    It is averaged over rows, positions and maps. The channels should be standardized.
    """
    similarities = [
        functional.cosine_similarity(first.float(), second.float(), eps=1e-4).mean()
        for first, second in zip(generated, real, strict=True)
    ]
    return 1 - torch.stack(similarities).mean()
