"""Small discriminators on fixed feature maps, after Projected GAN (Sauer et al. 2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn.precision import full_precision

_WIDTH = 64
_MAX_PIXEL_CHANNELS = 8  # two stacked images


@dataclass(frozen=True)
class HeadOutput:
    """The output of one head of a `Critic`. No logit depends on another image in the batch."""

    logits: Tensor  # (B, patches)
    #: (B, B): the score of each image with each condition. `logits` includes the diagonal.
    matches: Tensor | None
    #: Each layer's activations, first to last.
    hidden: list[Tensor]


class Critic(nn.Module):
    """A discriminator with one spectrally normalized head per feature map.

    Args:
        maps: An example input, each (B, C, H, W): a backbone's feature maps, or pixels in [0, 1].
        condition_size: The length of the projection discriminator's condition, or 0 for none.
    """

    def __init__(self, maps: Sequence[Tensor], condition_size: int = 0) -> None:
        super().__init__()
        self.heads = nn.ModuleList(_Head(m.shape[1], m.shape[2], condition_size) for m in maps)

    def forward(self, maps: Sequence[Tensor], condition: Tensor | None = None) -> list[HeadOutput]:
        return [head(inputs, condition) for head, inputs in zip(self.heads, maps, strict=True)]


class _Head(nn.Module):
    def __init__(self, channels: int, resolution: int, condition_size: int) -> None:
        super().__init__()
        # A head on pixels must learn its own features. It gets an input gain, so that it can reach
        # a hinge loss's margin, and the spectral norm's exact gradient.
        on_pixels = channels <= _MAX_PIXEL_CHANNELS
        self.gain, self.projection_gain = (6.0, 1.0) if on_pixels else (1.0, 0.25)
        shapes = [(_WIDTH, 1, 1, 0)] if channels >= 2 * _WIDTH else []
        while resolution > 6:
            divisor = 1 if resolution <= 24 else 2 if resolution <= 32 else 4
            shapes.append((_WIDTH // divisor, 4, 2, 1))
            resolution //= 2
        self.body = nn.ModuleList()
        for shape in (*shapes, (_WIDTH, 3, 1, 1)):
            self.body.append(SpectralConv(channels, *shape, exact=on_pixels))
            channels = shape[0]
        self.logit = SpectralConv(_WIDTH, 1, 1, 1, 0, exact=on_pixels)
        self.projection = nn.Parameter(torch.randn(condition_size, _WIDTH) * 0.005)

    def forward(self, inputs: Tensor, condition: Tensor | None) -> HeadOutput:
        hidden, activations = inputs if self.gain == 1 else (inputs - 0.5) * (2 * self.gain), []
        for convolution in self.body:
            hidden = functional.leaky_relu(convolution(hidden), 0.2, inplace=True)
            activations.append(hidden)
        logits = self.logit(hidden).flatten(1).float()
        if condition is None:
            return HeadOutput(logits, None, activations)
        matches = self._score_matches(hidden, condition)
        return HeadOutput(logits + matches.diagonal()[:, None], matches, activations)

    @full_precision
    def _score_matches(self, hidden: Tensor, condition: Tensor) -> Tensor:
        return hidden.mean((2, 3)) @ (condition @ self.projection).T * self.projection_gain


class SpectralConv(nn.Conv2d):
    """Spectral normalization (Miyato et al. 2018), with one power iteration per call.

    Unless `exact` is set, no gradient flows through the norm.
    """

    left: Tensor  # the left singular vector, unnormalized

    def __init__(
        self, inputs: int, outputs: int, kernel: int, stride: int, padding: int, *, exact: bool
    ) -> None:
        super().__init__(inputs, outputs, kernel, stride, padding)
        self.exact = exact
        self.register_buffer("left", torch.randn(outputs))

    def forward(self, input: Tensor) -> Tensor:
        norm = self._estimate_norm(self.weight if self.exact else self.weight.detach())
        return functional.conv2d(input, self.weight / norm, self.bias, self.stride, self.padding)

    @full_precision
    def _estimate_norm(self, weight: Tensor) -> Tensor:
        matrix = weight.permute(0, 2, 3, 1).flatten(1)  # a view, when the weight is channels-last
        left = matrix @ functional.normalize(self.left @ matrix.detach(), dim=0)
        if self.training:
            self.left.copy_(left.detach())
        return left.square().sum().sqrt()
