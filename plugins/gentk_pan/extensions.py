"""Networks and losses that `fast` and `demo` add to the paper's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import Critic, LightUNet, remove_checkerboard
from gentk_pan.networks import DiscriminatorOutput, count_input_channels
from gentk_pan.options import RESTORATION, Options


class LightGenerator(nn.Module):
    """A narrow U-Net with additive skips, conditioned on `style` (B, style_size).

    For rain and snow it predicts an alpha matte and the background. For `restore` it is initially
    the identity: it adds a residual and a signed multiple of the input's high frequencies.
    """

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.size_multiple, self.receptive_radius = 2**options.levels, 7 * 2**options.levels
        self.is_restoration, self.is_residual = (
            options.task in RESTORATION,
            options.task == "restore",
        )
        self.body = LightUNet(
            count_input_channels(options),
            options.width,
            options.levels,
            options.style_size,
            4 if self.is_restoration else 3,
        )

    def forward(self, x: Tensor, style: Tensor) -> Tensor:
        if x.shape[1] == 4:  # initialize each hole by interpolation
            x = torch.cat([interpolate_holes(x[:, :3], x[:, 3:] < 0), x[:, 3:]], 1)
            x = x.contiguous(memory_format=torch.channels_last)
            return x[:, :3] + remove_checkerboard(self.body(x, style))
        if not self.is_restoration:
            return remove_checkerboard(self.body(x, style)).tanh()
        smooth = functional.avg_pool2d(x, 5, 1, 2, count_include_pad=False)
        background, matte = self.body(smooth.lerp(x, 4), style).split([3, 1], 1)  # 4 × detail
        if self.is_residual:
            return torch.addcmul(x + background / 8, matte / 2, smooth - x)
        return x.lerp(smooth + background / 2, (matte - 2).sigmoid())


class MultiHeadDiscriminator(nn.Module):
    """A small head on the pixels, and one on each backbone feature map.

    H₁ is the pixel head's first layer. H₂ to H₄ are the other heads' last layers or, without a
    backbone, the pixel head's next three.
    """

    def __init__(self, example: Sequence[Tensor]) -> None:
        super().__init__()
        self.network = Critic(example)

    def forward(self, inputs: Sequence[Tensor]) -> DiscriminatorOutput:
        pixel_head, *feature_heads = outputs = self.network(inputs)
        last_layers = [head.hidden[-1] for head in feature_heads]
        hidden = [pixel_head.hidden[0], *last_layers, *pixel_head.hidden[1:]]
        return DiscriminatorOutput([head.logits for head in outputs], hidden[:4])


def compute_pixel_loss(loss_type: str, output: Tensor, target: Tensor) -> Tensor:
    """Return the `l1`, `l2` or `psnr` loss between images (B, 3, H, W) in [0, 1]."""
    errors = 2 * (output - target)  # the paper's range is [−1, 1]
    if loss_type == "psnr":  # the logarithm weights weak and strong degradations equally
        return (errors.square().mean((1, 2, 3)) / 1e-3).log1p().mean()
    return errors.abs().mean() if loss_type == "l1" else errors.square().mean()


def compute_feature_loss(real: Sequence[Tensor], fake: Sequence[Tensor]) -> Tensor:
    """Return the mean squared error, averaged over two lists of feature maps."""
    return torch.stack([functional.mse_loss(a, b) for a, b in zip(real, fake, strict=True)]).mean()


def interpolate_holes(x: Tensor, known: Tensor) -> Tensor:
    """Fill `x` outside the mask `known` by pull-push interpolation (Gortler et al. 1996)."""
    if min(x.shape[2:]) == 1:
        return x * known
    weight = functional.avg_pool2d(known.float(), 2, ceil_mode=True)
    mean = functional.avg_pool2d(x * known, 2, ceil_mode=True) / weight.clamp(min=0.1)
    upsampled = functional.interpolate(
        interpolate_holes(mean, weight > 0), x.shape[2:], mode="bilinear"
    )
    return torch.where(known, x, upsampled)
