"""Adaptive average pooling that runs on every device."""

import functools

import torch
from torch import Tensor
from torch.nn import functional


def adaptive_pool(feature_maps: Tensor, output_size: int) -> Tensor:
    """Pool (B, C, H, W) to (B, C, `output_size`, `output_size`), as `adaptive_avg_pool2d` does.

    One matrix product per axis: MPS implements torch's kernel only for sizes that divide.
    """
    _, channel_count, height, width = feature_maps.shape
    row_weights, column_weights = (
        _build_pooling_matrix(size, output_size, feature_maps.device).to(feature_maps.dtype)
        for size in (height, width)
    )
    rows = row_weights @ feature_maps.permute(0, 2, 3, 1).flatten(2)  # (B, output_size, W · C)
    pooled: Tensor = column_weights @ rows.unflatten(2, (width, channel_count))
    return pooled.permute(0, 3, 1, 2)


@functools.cache
def _build_pooling_matrix(input_size: int, output_size: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # a cached inference tensor could not serve training
        return functional.adaptive_avg_pool1d(
            torch.eye(input_size, device="cpu"), output_size
        ).T.to(device)
