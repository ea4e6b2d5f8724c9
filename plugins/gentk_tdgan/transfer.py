"""`--transfer`: carries the input's appearance, which the codes lose, into G's output.

Each output pixel is a predicted blend of
- G's image and the target tags' mean image, both times a ratio image: this keeps the reflectance;
- colors that attention reads from the input: this keeps them under a large change of pose;
- the input, warped by a predicted flow: this keeps its texture under a small one.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import full_precision
from gentk_tdgan.networks import Codes, Encoding, Generator, get_code_sizes
from gentk_tdgan.options import Options

_KEY_RESOLUTION, _MAX_MEAN_RESOLUTION = 8, 64
_HEAD_COUNT, _HEAD_SIZE = 2, 16
_CONTENT_SIZE = _HEAD_SIZE - 3  # the rest is a position in queries and keys, and a color in values
_CONDITION_SIZE = 128


class Attention(NamedTuple):
    values: Tensor  # (B, heads · head size, h, w)
    colors: Tensor  # (B, heads · 3, h, w) in [0, 1]
    flow: Tensor  # (B, 2, h, w), in the units of `grid_sample`


class MeanImage(nn.Module):
    """A linear regression from the codes of all factors but the identity to the image."""

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.factors, self.size = options.factors[1:], options.size
        self.resolution = min(options.size, _MAX_MEAN_RESOLUTION)
        self.linear = nn.Linear(len(self.factors) * options.code_size, 3 * self.resolution**2)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, codes: Codes) -> Tensor:
        pixels = self.linear(torch.cat([codes[f] for f in self.factors], 1)).float()
        return _resize((pixels.view(-1, 3, self.resolution, self.resolution) + 1) / 2, self.size)


class AppearanceTransfer(nn.Module):
    #: 1 once training data has two images of one object, else 0: G then decodes alone.
    strength: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__()
        width, attention_size = 2 * options.width, _HEAD_COUNT * _HEAD_SIZE
        self.factors, self.code_sizes = options.factors, get_code_sizes(options)
        code_count = 2 * sum(self.code_sizes.values()) - options.identity_size
        self.mean_image = MeanImage(options)
        self.condition = nn.Sequential(
            nn.Linear(code_count + 16, _CONDITION_SIZE), nn.BatchNorm1d(_CONDITION_SIZE), nn.SiLU()
        )
        self.modulation = nn.Linear(_CONDITION_SIZE, 3 * width)
        self.layout = nn.Linear(_CONDITION_SIZE, 16 * width)
        self.source = nn.Sequential(nn.Conv2d(width, width, 1, bias=False), nn.BatchNorm2d(width))
        self.residual = nn.Conv2d(5, width, 4, 4)
        self.target = nn.BatchNorm2d(width)
        self.query = _build_small_convolution(width, attention_size, 0.2)
        self.key_value = nn.Conv2d(width, 2 * _HEAD_COUNT * _CONTENT_SIZE, 1)
        self.fusion = nn.Sequential(
            nn.Conv2d(attention_size + 2 * width, width, 1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(True),
            nn.Conv2d(width, width, 3, 1, 1),
        )
        self.blend = _build_small_convolution(options.width, _HEAD_COUNT + 7, 0.1)
        self.register_buffer("strength", torch.zeros(()))

    def forward(
        self, generator: Generator, codes: Codes, source: Encoding, weights: Tensor
    ) -> Tensor:
        """Decode `codes` with the appearance of `source`, scaled by `weights` (B,) in [0, 1].

        `codes` may have further rows, which G decodes alone in the same batch.
        """
        count, weights = source.images.shape[0], (self.strength * weights)[:, None, None, None]
        target_codes = {f: code[:count] for f, code in codes.items()}
        with torch.no_grad():
            source_mean, target_mean = self.mean_image(source.codes), self.mean_image(target_codes)
            log_ratios = compute_log_ratios(source.images, source_mean.clamp_(0, 1))
        features = generator.decode_features(codes)
        update, attention = self._read_source(
            features[:count], target_codes, source, source_mean, log_ratios
        )
        features = torch.cat([features[:count] + update * weights.to(update), features[count:]])
        features = generator.upsample_features(features, codes)
        generated = generator.decode_pixels(features)
        maps, own = self.blend(features[:count]), generated[:count].contiguous()
        blended = _blend_images(maps, own, target_mean, log_ratios, source.images, *attention[1:])
        return torch.cat([own.lerp(blended, weights), generated[count:]])

    def _read_source(
        self, features: Tensor, codes: Codes, source: Encoding, mean: Tensor, log_ratios: Tensor
    ) -> tuple[Tensor, Attention]:
        """Return an update of G's `features`, and what attention read from `source`."""
        coarse_ratio = functional.avg_pool2d(log_ratios[:, :2].sum(1, True), mean.shape[-1] // 4)
        parts = [source.codes[f][:, :size] for f, size in self.code_sizes.items()]
        parts += [*(codes[f] for f in self.factors[1:]), 4 * coarse_ratio.flatten(1)]
        condition = self.condition(torch.cat(parts, 1))
        scale, shift, target_scale = self.modulation(condition)[:, :, None, None].chunk(3, 1)
        residual = torch.cat(
            [4 * (source.images - mean), 2 * log_ratios.sum(1, True), 4 * mean.mean(1, True) - 1], 1
        )
        keys = self.source(source.features) + self.residual(residual)
        keys = functional.silu(keys * (1 + scale) + shift)
        layout = self.layout(condition).view(-1, 4, 4, features.shape[1]).permute(0, 3, 1, 2)
        queries = self.target(features) * (1 + target_scale) + _resize(layout, features.shape[-1])
        queries = functional.silu(queries)
        attention = attend_to_source(
            self.query(queries), self.key_value(_pool_keys(keys)), _pool_keys(source.images)
        )
        inputs = torch.cat([attention.values.to(queries), queries, keys * queries], 1)
        return self.fusion(inputs), attention


@full_precision
def compute_log_ratios(images: Tensor, means: Tensor) -> Tensor:
    """Return log(images / means) in luminance, as three terms (B, 3, H, W): global, coarse, fine.

    Each scale is a ridge regression towards the previous one, which thus fills in dark regions.
    """
    luminance, mean = images.mean(1, True), means.mean(1, True)
    moments = torch.cat([luminance * mean, mean.square()], 1)
    scales = (moments.mean((2, 3), True), _resize(_pool_keys(moments), mean.shape[-1]), moments)
    previous, terms = mean.new_ones(()), []
    for pooled, ridge in zip(scales, (0.002, 0.005, 0.005), strict=True):
        ratio = (pooled[:, :1] + ridge * previous) / (pooled[:, 1:] + ridge)
        terms.append((ratio / previous).clamp(min=0.1).log().expand_as(mean))
        previous = ratio
    return torch.cat(terms, 1)


@full_precision
def attend_to_source(queries: Tensor, keys_values: Tensor, colors: Tensor) -> Attention:
    """Attend from position p to position k with the logit q·key − precision · ‖p + flow − k‖².

    A head's query holds its flow, its log precision and q. The first head starts narrow, as a
    flow, and the second wide, as a search by content.
    """
    resolution = queries.shape[-1]

    def split_heads(maps: Tensor) -> Tensor:
        tokens = maps.flatten(2).mT
        return torch.unflatten(tokens, 2, (_HEAD_COUNT, -1)).transpose(1, 2)

    def merge_heads(tokens: Tensor) -> Tensor:
        maps = torch.unflatten(tokens.transpose(1, 2).flatten(2), 1, (resolution, resolution))
        return maps.permute(0, 3, 1, 2)

    flow, log_precision, content = split_heads(queries).split([2, 1, _CONTENT_SIZE], 3)
    initial_log_precision = 3 * (torch.arange(_HEAD_COUNT, device=flow.device) == 0)[:, None, None]
    precision = (2 * log_precision + initial_log_precision).clamp(max=5).exp()
    centers = _build_grid(resolution, flow.device).flatten(0, 1) + flow / 2
    keys, values = split_heads(keys_values).chunk(2, 3)
    positions = _build_grid(_KEY_RESOLUTION, flow.device).flatten(0, 1).expand_as(keys[..., :2])
    # −‖c − k‖² = 2c·k − ‖k‖² − ‖c‖², and softmax ignores the last term.
    expanded_queries = torch.cat([2 * precision * centers, -precision, content], 3)
    expanded_keys = torch.cat([positions, positions.square().sum(3, True), keys], 3)
    color_values = (4 * colors - 2).flatten(2).mT[:, None].expand_as(values[..., :3])
    outputs = functional.scaled_dot_product_attention(
        expanded_queries, expanded_keys, torch.cat([color_values, values], 3), scale=1
    )
    return Attention(
        merge_heads(outputs), merge_heads(outputs[..., :3] + 2) / 4, merge_heads(flow[:, :1] / 2)
    )


@full_precision
def _blend_images(
    maps: Tensor,
    generated: Tensor,
    mean: Tensor,
    log_ratios: Tensor,
    source: Tensor,
    colors: Tensor,
    flow: Tensor,
) -> Tensor:
    """`maps`, at half the resolution, holds blend logits, ratio exponents and the warp's gain."""
    size = source.shape[-1]
    logits, exponents, log_gain = maps.contiguous().split([3 + _HEAD_COUNT, 3, 1], 1)
    index = torch.arange(3 + _HEAD_COUNT, device=maps.device)[:, None, None]
    weights = (logits + ((index < 2).float() - (index == 2).float())).softmax(1)
    head_colors = torch.unflatten(_resize(colors.contiguous(), size // 2), 1, (_HEAD_COUNT, 3))
    coefficients = [
        (head_colors * weights[:, 3:, None]).sum(1),
        weights[:, :2],
        weights[:, 2:3] * log_gain.clamp(max=3).exp(),
        exponents,
    ]
    color, generated_weight, mean_weight, warp_weight, exponents = _resize(
        torch.cat(coefficients, 1), size
    ).split([3, 1, 1, 1, 3], 1)
    grid = _build_grid(size, flow.device) + _resize(flow.contiguous(), size).permute(0, 2, 3, 1)
    warped = functional.grid_sample(source.contiguous(), grid, "bilinear", "border", False)
    ratio = (exponents * log_ratios).sum(1, True).clamp(max=3).exp()
    relit: Tensor = (generated_weight * generated + mean_weight * mean) * ratio
    return torch.addcmul(relit + color, warp_weight, warped)


def _build_small_convolution(inputs: int, outputs: int, scale: float) -> nn.Conv2d:
    """Return a 1×1 convolution with `scale` times the usual initial weights, and a zero bias."""
    convolution = nn.Conv2d(inputs, outputs, 1)
    with torch.no_grad():
        convolution.weight.mul_(scale)
        convolution.get_parameter("bias").zero_()
    return convolution


def _build_grid(resolution: int, device: torch.device) -> Tensor:
    """Return the (x, y) of the pixel centers in [−1, 1], as (resolution, resolution, 2)."""
    centers = (2 * torch.arange(resolution, device=device) + 1) / resolution - 1
    return torch.stack(torch.meshgrid(centers, centers, indexing="xy"), 2)


def _pool_keys(maps: Tensor) -> Tensor:
    return functional.avg_pool2d(maps, maps.shape[-1] // _KEY_RESOLUTION)


def _resize(maps: Tensor, resolution: int) -> Tensor:
    if maps.shape[-1] == resolution:
        return maps
    return functional.interpolate(maps, resolution, mode="bilinear")
