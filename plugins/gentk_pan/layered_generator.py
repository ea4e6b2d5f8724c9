"""T for in-painting in `fast` and `demo`: it predicts a hole's structure, not its texture."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import LightUNet, remove_checkerboard
from gentk_pan.options import Options

_LAYER_COUNT = 4
_OCTAVE_WEIGHT = 0.1  # of known pixels that are twice as distant


class LayeredGenerator(nn.Module):
    """A U-Net at half resolution softly assigns every pixel to layers, such as object and sky.

    Each layer's known colors are extrapolated into the hole and blended by the assignments, and a
    small residual is added. The U-Net thus learns outlines without learning to transport colors.
    """

    receptive_radius = 0  # unbounded: in-painting does not use tiles that equal a single pass

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.size_multiple = 2 ** (options.levels + 1)
        self.body = LightUNet(4, options.width, options.levels, 0, 3 + _LAYER_COUNT)
        # Rows from 12 on give the layers' logits. With zeros, all layers would stay identical.
        nn.init.normal_(self.body.output.weight[12:], std=0.02)

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        is_known = (x[:, 3:] < 0).to(x)
        known = functional.avg_pool2d(torch.cat([x[:, :3] * is_known, is_known], 1), 2)
        initial = _normalize_colors(_sum_octaves(known), 1)
        inputs = torch.cat([initial, 1 - 2 * known[:, 3:]], 1)
        outputs = self.body(inputs.contiguous(memory_format=torch.channels_last), style)
        residual, logits = remove_checkerboard(outputs).split([3, _LAYER_COUNT], 1)
        assignments = logits.softmax(1)[:, :, None]
        layers = ((assignments + 1e-4) * known[:, None]).flatten(1, 2)
        layers = _sum_octaves(layers.contiguous(memory_format=torch.channels_last))
        colors = _normalize_colors(torch.unflatten(layers, 1, (_LAYER_COUNT, 4)), 2)
        output = (assignments * colors).sum(1) + residual / 8
        return functional.interpolate(output, scale_factor=2, mode="bilinear")


def _sum_octaves(maps: Tensor) -> Tensor:
    """Convolve `maps` (B, C, H, W) with a heavy-tailed kernel: a weighted sum of its pyramid."""
    if min(maps.shape[2:]) == 1:
        return maps
    coarse = _sum_octaves(functional.avg_pool2d(maps, 2, ceil_mode=True))
    upsampled = functional.interpolate(coarse, maps.shape[2:], mode="bilinear")
    return torch.add(maps, upsampled, alpha=_OCTAVE_WEIGHT)


def _normalize_colors(sums: Tensor, dimension: int) -> Tensor:
    """Divide the 3 weighted color sums along `dimension` by the 4th entry, their weight."""
    return sums.narrow(dimension, 0, 3) / (sums.narrow(dimension, 3, 1) + 1e-12)
