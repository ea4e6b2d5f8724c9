"""Frozen pretrained networks from the Hugging Face Hub."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from gentk.downloads import download_weights
from gentk.errors import DownloadError
from gentk.nn.convolution import FrozenConv
from gentk.nn.vision_transformer import (
    TRANSFORMER_CONFIGS,
    VisionTransformer,
    read_transformer_weights,
)

_SAME_3X3 = ((3, 3), (1, 1))


def load_pretrained(name: str, **settings: Any) -> nn.Module:
    """A timm network without its classifier. Its `commit` attribute identifies the weights."""
    weights = _fetch_weights(name)
    import timm  # takes seconds, so only once the weights are known to be there

    network: nn.Module = timm.create_model(
        name,
        pretrained=True,
        pretrained_cfg_overlay={"file": weights},
        **{"num_classes": 0} | settings,
    )
    config = timm.get_pretrained_cfg(name)
    return _freeze_network(network, weights, config.mean, config.std)


def load_transformer(name: str, size: int) -> VisionTransformer:
    """Like `load_pretrained`, for a key of `TRANSFORMER_CONFIGS` and images of `size` pixels."""
    weights, config = _fetch_weights(name), TRANSFORMER_CONFIGS[name]
    network = VisionTransformer(read_transformer_weights(weights), config, size)
    return _freeze_network(network, weights, config.pixel_mean, config.pixel_std)


def _freeze_network[M: nn.Module](
    network: M, weights_path: str, pixel_mean: Sequence[float], pixel_std: Sequence[float]
) -> M:
    network.commit = Path(weights_path).parent.name  # type: ignore[assignment]
    network.register_buffer("pixel_mean", torch.tensor(pixel_mean)[:, None, None])
    network.register_buffer("pixel_deviation", torch.tensor(pixel_std)[:, None, None])
    return network.eval().requires_grad_(False)


def normalize_images(network: nn.Module, images: Tensor) -> Tensor:
    """Normalize `images` (B, 3, H, W) in [0, 1] with the statistics of a pretrained `network`."""
    return (images - network.get_buffer("pixel_mean")) / network.get_buffer("pixel_deviation")


class FrozenFeatures(nn.Module):
    """Images in [0, 1] -> some of a ResNet's or Inception's feature maps, for training against.

    Once calibrated on real images, each channel is standardized, and gradients pass the ReLUs along
    a ramp rather than a step, which gives a generator a much less noisy direction.
    """

    def __init__(self, name: str, stages: Sequence[int], size: int) -> None:
        super().__init__()
        self.network = load_pretrained(name, features_only=True, out_indices=stages)
        self.size = size
        self._channel_statistics: list[tuple[Tensor, Tensor]] = []
        _fold_batch_norms(self.network)
        if hasattr(self.network, "maxpool") and 0 not in stages:
            # ReLU and the maximum commute, and after pooling ReLU has a quarter of the work.
            self.network.act1, self.network.maxpool = self.network.maxpool, self.network.act1
        if getattr(getattr(self.network, "conv1", None), "kernel_size", None) == (7, 7):
            self.network.conv1 = _build_unshuffled_stem(cast(nn.Conv2d, self.network.conv1))
        for layer_name, layer in list(self.network.named_modules()):
            if isinstance(layer, nn.Conv2d) and (layer.kernel_size, layer.padding) == _SAME_3X3:
                self.network.set_submodule(layer_name, FrozenConv(layer))
        self.requires_grad_(False)

    @torch.no_grad()
    def calibrate_statistics(self, images: Tensor) -> None:
        ramps = [layer for layer in self.modules() if isinstance(layer, _RampedRelu)]
        hooks = [ramp.register_forward_pre_hook(_RampedRelu.calibrate_ramp) for ramp in ramps]
        self._channel_statistics = []
        self._channel_statistics = [
            (m.mean((0, 2, 3), True), 1 / _compute_channel_std(m, 0.1)) for m in self(images)
        ]
        for hook in hooks:
            hook.remove()

    def forward(self, images: Tensor) -> list[Tensor]:
        pixels = normalize_images(self.network, images).contiguous(
            memory_format=torch.channels_last
        )
        feature_maps: list[Tensor] = self.network(
            functional.interpolate(pixels, self.size, mode="bilinear")
        )
        for index, (mean, scale) in enumerate(self._channel_statistics):
            feature_maps[index] = (feature_maps[index] - mean.to(feature_maps[index])) * scale.to(
                feature_maps[index]
            )
        return feature_maps


def critic_backbone(size: int, enlarged: float = 1.5) -> FrozenFeatures:
    """Return ResNet-18's stages 1 to 3 for images of `size` pixels.

    They are resized by the factor `enlarged`, to between 96 and 256 pixels. A failed download
    suggests `--backbone none`, so the model must have that option.
    """
    with suggest_no_backbone():
        return FrozenFeatures(
            "resnet18.tv_in1k", (1, 2, 3), min(max(96, int(enlarged * size)), 256)
        )


@contextlib.contextmanager
def suggest_no_backbone() -> Iterator[None]:
    try:
        yield
    except DownloadError as error:
        raise DownloadError(f"{error}. To train without it, add --backbone none.") from error


class _RampedRelu(nn.Module):
    ramp_scale: Tensor | None = None

    @staticmethod
    def calibrate_ramp(layer: Any, inputs: tuple[Tensor]) -> None:
        layer.ramp_scale = 0.5 / _compute_channel_std(inputs[0], 0.01)

    def forward(self, x: Tensor) -> Tensor:
        if self.ramp_scale is None or not x.requires_grad:
            return x.relu()
        activated: Tensor = _RampedGradient.apply(x, self.ramp_scale.to(x))
        return activated


class _RampedGradient(torch.autograd.Function):
    """ReLU, whose gradient rises from 0 to 1 between minus and plus one standard deviation."""

    @staticmethod
    def forward(context: Any, x: Tensor, ramp_scale: Tensor) -> Tensor:
        context.save_for_backward(x, ramp_scale)
        return x.relu()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, ramp_scale = context.saved_tensors
        return (x * ramp_scale).add_(0.5).clamp_(0, 1).mul_(gradient), None


def _compute_channel_std(feature_maps: Tensor, floor_fraction: float) -> Tensor:
    """Return each channel's std, plus `floor_fraction` of their mean so that none is zero."""
    std = feature_maps.std((0, 2, 3), keepdim=True)
    return std + floor_fraction * std.mean() + 1e-6


def _fold_batch_norms(module: nn.Module) -> None:
    """In these networks, each batch norm directly follows the convolution declared before it."""
    convolution = ""
    for name, child in list(module.named_children()):
        if isinstance(child, nn.Conv2d):
            convolution = name
        elif isinstance(child, nn.BatchNorm2d):
            folded = fuse_conv_bn_eval(cast(nn.Conv2d, module.get_submodule(convolution)), child)
            setattr(module, convolution, folded)
            # Some of timm's batch norms hold their activation.
            setattr(module, name, _RampedRelu() if hasattr(child, "act") else nn.Identity())
        elif isinstance(child, nn.ReLU):
            setattr(module, name, _RampedRelu())
        else:
            _fold_batch_norms(child)


def _build_unshuffled_stem(stem: nn.Conv2d) -> nn.Sequential:
    """The same sums as a 7 × 7, stride 2 layer on RGB, from 4 × 4 blocks of 2 × 2 pixels.

    Twelve channels fill SIMD registers far better than three, above all in the backward pass.
    """
    dense = nn.Conv2d(12, stem.out_channels, 4)
    dense.weight.data = functional.pixel_unshuffle(functional.pad(stem.weight, (1, 0, 1, 0)), 2)
    dense.bias = stem.bias
    return nn.Sequential(nn.ZeroPad2d((4, 2, 4, 2)), nn.PixelUnshuffle(2), dense)


def _fetch_weights(name: str) -> str:
    # timm keeps CLIP in open_clip's file, under the name without its activation.
    filename = "open_clip_model.safetensors" if "_clip_" in name else "model.safetensors"
    return str(download_weights(f"timm/{name.replace('_quickgelu', '')}", filename))
