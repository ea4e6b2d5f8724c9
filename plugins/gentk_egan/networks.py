"""The paper's generators and discriminators, and those of its robustness experiment.

A generator maps z in [−1, 1] to images in [0, 1] or to standardized points. A discriminator maps a
list of inputs (the samples, or a backbone's feature maps) to a list of logits (B, patches).
"""

import itertools
from collections.abc import Sequence

from torch import Tensor, nn

from gentk.nn import full_precision, initialize_dcgan
from gentk_egan.options import Options

#: Resolution -> channels from 4 × 4 upward, at `--width 128`. The row for 256 is an extrapolation.
_PAPER_GENERATOR_WIDTHS = {
    32: (512, 256, 128),
    64: (1024, 1024, 512, 512, 256),
    128: (1024, 512, 512, 256, 256, 128),
    256: (1024, 512, 512, 256, 256, 128, 64),
}


class ImageGenerator(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        architecture, size, width = options.architecture, options.size, options.width
        level_count = size.bit_length() - 3  # from 4 × 4 to half of `size`
        if architecture == "paper":
            widths = [max(1, count * width // 128) for count in _PAPER_GENERATOR_WIDTHS[size]]
        elif architecture == "constant-g":
            widths = [4 * width] * level_count
        else:
            widths = _compute_dcgan_widths(options)[::-1]

        def build_activation(channels: int) -> list[nn.Module]:
            is_leaky = architecture == "paper" and size >= 128
            activation = nn.LeakyReLU(0.2, True) if is_leaky else nn.ReLU(True)
            has_batch_norm = architecture in ("dcgan", "shallow-d")
            return [nn.BatchNorm2d(channels), activation] if has_batch_norm else [activation]

        self.seed = nn.Linear(options.noise_size, 16 * widths[0])
        self.body = nn.Sequential(*build_activation(widths[0]))
        for inputs, outputs in itertools.pairwise(widths):
            self.body.append(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1))
            self.body.extend(build_activation(outputs))
        self.body.append(
            nn.Conv2d(widths[-1], 3, 3, 1, 1)
            if len(widths) > level_count
            else nn.ConvTranspose2d(widths[-1], 3, 4, 2, 1)
        )
        initialize_dcgan(self)

    def forward(self, z: Tensor) -> Tensor:
        hidden = self.seed(z).view(z.shape[0], 4, 4, -1).permute(0, 3, 1, 2)
        images: Tensor = (self.body(hidden).float().tanh() + 1) / 2
        return images


class ImageDiscriminator(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        architecture, widths = options.architecture, _compute_dcgan_widths(options)
        widths = widths[:2] if architecture == "shallow-d" else widths
        self.body = nn.Sequential()
        for inputs, outputs in itertools.pairwise([3, *widths]):
            self.body.append(nn.Conv2d(inputs, outputs, 4, 2, 1))
            if inputs != 3 and architecture != "no-norm" and options.method != "wgan-gp":
                # Without running statistics, fitness evaluation changes no state.
                self.body.append(nn.BatchNorm2d(outputs, track_running_stats=False))
            self.body.append(nn.LeakyReLU(0.2, True))
        self.logit = nn.Linear(widths[-1] * (options.size >> len(widths)) ** 2, 1)
        initialize_dcgan(self)

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        hidden = self.body(inputs[0] * 2 - 1)
        return [self.logit(hidden.permute(0, 2, 3, 1).flatten(1)).float()]


class PointGenerator(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.body = build_perceptron(options.noise_size, options.width, 2)
        initialize_dcgan(self)

    @full_precision  # bf16's rounding error is comparable to a mode's standard deviation
    def forward(self, z: Tensor) -> Tensor:
        points: Tensor = self.body(z)
        return points


class PointDiscriminator(nn.Module):
    def __init__(self, options: Options) -> None:
        super().__init__()
        self.body = build_perceptron(2, options.width, 1)
        if options.method != "wgan-gp":
            self.body.insert(3, nn.BatchNorm1d(options.width, track_running_stats=False))
        initialize_dcgan(self)

    def forward(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return [self._compute_logits(inputs[0])]

    @full_precision
    def _compute_logits(self, points: Tensor) -> Tensor:
        logits: Tensor = self.body(points)
        return logits


def build_perceptron(input_size: int, width: int, output_size: int) -> nn.Sequential:
    """Return a ReLU perceptron with three hidden layers of `width` units."""
    hidden = ((nn.Linear(size, width), nn.ReLU(True)) for size in (input_size, width, width))
    return nn.Sequential(*itertools.chain(*hidden), nn.Linear(width, output_size))


def _compute_dcgan_widths(options: Options) -> list[int]:
    """Return channel counts that double from half of `size` to 4 × 4, up to 8 × `width`."""
    levels = options.size.bit_length() - 3
    return [max(4, options.width << level >> max(levels - 4, 0)) for level in range(levels)]
