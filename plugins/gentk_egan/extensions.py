"""The networks of `fast` and `demo`, which are not in the paper."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gentk.nn import Critic, LightGenerator, ModulatedGenerator, full_precision, remove_checkerboard
from gentk_egan.networks import build_perceptron
from gentk_egan.options import Options
from gentk_egan.priors import LABEL_EMBEDDING_SIZE, UNPAIRED_SIZE

_FREQUENCY_COUNT = 32
#: From this size the backbone's input is not enlarged, so it does not respond to a checkerboard.
_MIN_FILTERED_SIZE = 128


class LightImageGenerator(LightGenerator):
    def __init__(self, options: Options) -> None:
        super().__init__(options.noise_size, options.width, options.size)

    def forward(self, z: Tensor) -> Tensor:
        return (super().forward(z).tanh() + 1) / 2


class ModulatedImageGenerator(ModulatedGenerator):
    def __init__(self, options: Options) -> None:
        latent_size = options.noise_size + UNPAIRED_SIZE + LABEL_EMBEDDING_SIZE
        super().__init__(latent_size, options.width, options.size)

    def forward(self, z: Tensor) -> Tensor:
        images = (super().forward(z).tanh() + 1) / 2
        if self.training or images.shape[-1] < _MIN_FILTERED_SIZE:
            return images
        return remove_checkerboard(images)


class FeatureDiscriminator(Critic):
    """One small head per feature map of a frozen backbone, or one on pixels."""

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:  # type: ignore[override]
        return [output.logits for output in super().forward(inputs)]


class ConditionalFeatureDiscriminator(Critic):
    """A projection discriminator (Miyato and Koyama 2018). Its last input embeds the label."""

    def __init__(self, feature_maps: Sequence[Tensor]) -> None:
        super().__init__(feature_maps, LABEL_EMBEDDING_SIZE)

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:  # type: ignore[override]
        return [output.logits for output in super().forward(inputs[:-1], inputs[-1])]


class SignPointGenerator(nn.Module):
    """Also reads the signs of z: a continuous map would generate points between the modes."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.body = build_perceptron(2 * options.noise_size, options.width, 2)

    @full_precision
    def forward(self, z: Tensor) -> Tensor:
        points: Tensor = self.body(torch.cat([z.sign(), 0.1 * z], 1))
        return points


class FourierPointDiscriminator(nn.Module):
    """Also reads random Fourier features of the point (Tancik et al. 2020)."""

    frequencies: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__()
        scales = torch.logspace(0, 1, _FREQUENCY_COUNT)
        self.register_buffer("frequencies", torch.randn(2, _FREQUENCY_COUNT) * scales)
        self.body = build_perceptron(2 + 2 * _FREQUENCY_COUNT, options.width, 1)

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [self._compute_logits(inputs[0])]

    @full_precision
    def _compute_logits(self, points: Tensor) -> Tensor:
        phases = points @ self.frequencies
        logits: Tensor = self.body(torch.cat([points, phases.sin(), phases.cos()], 1))
        return logits
