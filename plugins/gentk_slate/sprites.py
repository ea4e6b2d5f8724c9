"""The `--sprites` extension: a low-capacity decoder whose loss requires object masks.

Each object slot is one RGBA sprite in that slot's frame, over a low-resolution background.
Together they are a mixture model of the pixels, and slot attention is its posterior.
"""

import functools
import itertools
import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import full_precision
from gentk_slate.geometry import (
    apply_box_blur,
    compute_interpolation_weights,
    get_cell_centers,
    get_encoder_stride,
    resize_maps,
    to_sequence,
)
from gentk_slate.slot_attention import compute_weighted_mean
from gentk_slate.slots import CENTER, FRAME_SIZE, LOG_AREA, LOG_STD, ExtractedSlots, Slots

_SPRITE_SIZE, _GLIMPSE_SIZE, _BACKGROUND_SIZE = 16, 10, 6
_WINDOW_STDS = 2.6  # a sprite's half-width, in standard deviations of its attention map
# The background likelihood is narrow and the object likelihood wide, so salient pixels are
# assigned to objects, and splitting an object by color gains little.
_BACKGROUND_SCALE, _OBJECT_SCALE = 0.05, 0.2
_DEGREES_OF_FREEDOM = 4  # of Student's t, whose heavy tails tolerate texture
_MSE_WEIGHT, _PRIOR_WEIGHT = 60, 0.1
_HUE_SCALE, _MIN_CONTACT_WEIGHT = 0.15, 0.25
_CELL_COUNT = 32 * 32  # losses are scaled as sums over this cell count, at any image size
_SLOT_PENALTY = 8.0  # nats per used slot; without it, fragments such as a shadow's tip get a slot


@dataclass(frozen=True)
class SpriteLayers:
    log_alpha: Tensor  # (B, K, H, W), normalized over K
    background: Tensor  # (B, 3, H, W)
    objects: Tensor  # (B, K - 1, 3, H, W)

    @functools.cached_property
    def composite(self) -> Tensor:
        alpha = self.log_alpha.exp()
        return alpha[:, :1] * self.background + (alpha[:, 1:, None] * self.objects).sum(1)


class GlimpseEncoder(nn.Module):
    """Encodes the spatial layout of each object within its frame, which mean pooling discards."""

    def __init__(self, slot_size: int) -> None:
        super().__init__()
        self.projection = nn.Linear(4 * _GLIMPSE_SIZE**2, slot_size)

    @full_precision
    def forward(self, images: Tensor, log_attention: Tensor, frames: Tensor) -> Tensor:
        """Return (B, K, slot_size), which is zero for the background slot."""
        with torch.no_grad():
            resolution, masks = log_attention.shape[-1], log_attention[:, 1:, None].exp()
            pixels = _downsample_images(images, resolution).contiguous() * 2 - 1
            cutouts = torch.cat([masks * pixels[:, None], masks], 2)
            radii = _WINDOW_STDS * frames[:, 1:, LOG_STD, None].exp()
            offsets = radii * get_cell_centers(_GLIMPSE_SIZE, images.device)
            positions = frames[:, 1:, CENTER, None] + offsets
            glimpses = _resample_maps(cutouts, compute_interpolation_weights(positions, resolution))
        return functional.pad(4 * self.projection(glimpses.flatten(2)), (0, 0, 1, 0))


class SpriteDecoder(nn.Module):
    def __init__(self, slot_size: int, image_size: int) -> None:
        super().__init__()
        self.resolution = min(image_size, 2 * image_size // get_encoder_stride(image_size))
        self.sprite = _build_mlp(slot_size + 3, 192, 192, 4 * (1 + _SPRITE_SIZE**2))
        self.background = _build_mlp(slot_size, 64, 3 * (1 + _BACKGROUND_SIZE**2))

    @full_precision
    def forward(self, vectors: Tensor, present: Tensor | None = None) -> SpriteLayers:
        """Render slot `vectors` (B, K, D + FRAME_SIZE), of which the first is the background."""
        objects, device = vectors[:, 1:], vectors.device
        log_std, log_area = objects[..., LOG_STD], objects[..., LOG_AREA]
        outputs = self.sprite(torch.cat([objects[..., :-FRAME_SIZE], log_std + 2, log_area / 3], 2))
        color, alpha_logits = _unpack_maps(outputs, 4, _SPRITE_SIZE).split([3, 1], 2)
        squares = get_cell_centers(_SPRITE_SIZE, device).square()
        log_presence = 2 * functional.logsigmoid(log_area + 0.7)[..., None, None]
        # An untrained sprite is a disk.
        alpha_logits = 4 * alpha_logits + 2 - 4 * (squares[:, None] + squares) + log_presence

        # The sprite coordinates of the image's rows and columns: (B, K - 1, 2, resolution).
        local = get_cell_centers(self.resolution, device) - objects[..., CENTER, None]
        local = local / (_WINDOW_STDS * log_std.exp()[..., None])
        weights = compute_interpolation_weights(local, _SPRITE_SIZE)
        color = _resample_maps(color + 0.5, weights)
        alpha_logits = _resample_maps(alpha_logits, weights)
        row_falloff, column_falloff = (-12 * (local.abs() - 1).relu()).unbind(2)
        alpha_logits = alpha_logits.squeeze(2) + row_falloff[..., None]
        alpha_logits = (alpha_logits + column_falloff[..., None, :]).clamp(min=-20)
        if present is not None:
            alpha_logits = alpha_logits.masked_fill(~present[:, 1:, None, None], -math.inf)

        outputs = self.background(vectors[:, 0, :-FRAME_SIZE])
        background = _unpack_maps(outputs, 3, _BACKGROUND_SIZE, detail_scale=0.3) + 0.5
        log_alpha = functional.pad(alpha_logits, (0, 0, 0, 0, 1, 0)).log_softmax(1)
        return SpriteLayers(log_alpha, resize_maps(background, self.resolution), color)


def compute_sprite_loss(
    images: Tensor,
    slots: ExtractedSlots,
    layers: SpriteLayers,
    contact_weight: float,
    penalty_weight: float | Tensor = 1.0,
) -> Tensor:
    """Return the mixture loss plus `penalty_weight` times the contact and slot penalties."""
    contact = _CELL_COUNT * contact_weight * compute_contact(images, slots.log_attention)
    penalties = contact + _SLOT_PENALTY * _count_used_slots(slots)
    return _CELL_COUNT * compute_mixture_loss(images, layers, slots) + penalty_weight * penalties


@full_precision
def compute_regression_loss(images: Tensor, slots: ExtractedSlots, layers: SpriteLayers) -> Tensor:
    """Fit `layers` to `images` and to the masks of `slots`, which are fixed targets.

    Each layer is regressed to the pixels under its own mask, so that it remains valid when other
    slots are removed. `images` has the layers' resolution.
    """
    masks = resize_maps(slots.log_attention.detach().exp(), images.shape[-1])
    pixels = images.contiguous()
    background_error = (layers.background - pixels).square().sum(1, keepdim=True)
    errors = torch.cat([background_error, (layers.objects - pixels[:, None]).square().sum(2)], 1)
    return _CELL_COUNT * (masks * (_MSE_WEIGHT / 3 * errors - layers.log_alpha)).sum(1).mean()


@full_precision
def compute_mixture_loss(images: Tensor, layers: SpriteLayers, slots: ExtractedSlots) -> Tensor:
    """Per pixel, Σₖ qₖ (log qₖ − log αₖ − log p(x | colorₖ)) ≥ −log p(x), where q are the masks.

    The heavy-tailed likelihood ignores detail, so the composite's squared error is added.
    """
    resolution = layers.log_alpha.shape[-1]
    pixels = _downsample_images(images, resolution).contiguous()
    background_nll = _compute_student_nll((layers.background - pixels)[:, None], _BACKGROUND_SCALE)
    object_nll = _compute_student_nll(layers.objects - pixels[:, None], _OBJECT_SCALE)
    log_masks = slots.compute_log_masks(resolution)
    cost = log_masks - layers.log_alpha + torch.cat([background_nll, object_nll], 1)
    bound = (log_masks.exp() * cost).sum(1).mean()
    loss = bound + _MSE_WEIGHT * functional.mse_loss(layers.composite, pixels)
    prior_loss = _compute_background_prior(pixels, layers, background_nll[:, 0], log_masks)
    return loss + _PRIOR_WEIGHT * prior_loss


@full_precision
def compute_contact(images: Tensor, log_attention: Tensor) -> Tensor:
    """Return a Potts prior: the mean adjacency, per cell, of different object slots.

    It merges the parts of one object. Slots of different hues are penalized less, because shading
    and markings mainly change lightness.
    """
    resolution, masks = log_attention.shape[-1], log_attention[:, 1:].exp()
    with torch.no_grad():
        pixels = to_sequence(_downsample_images(images, resolution))
        chroma = pixels - pixels.mean(2, keepdim=True)
        hues = compute_weighted_mean(log_attention[:, 1:].flatten(2), chroma)
        distances = (hues[:, :, None] - hues[:, None]).square().sum(3)
        similarity = (-distances / (2 * _HUE_SCALE**2)).exp()
        weights = _MIN_CONTACT_WEIGHT + (1 - _MIN_CONTACT_WEIGHT) * similarity
        weights.diagonal(dim1=1, dim2=2).zero_()
    blurred = apply_box_blur(masks, max(1, resolution // 10))
    adjacency = masks.flatten(2) @ blurred.flatten(2).mT
    return (weights * adjacency).sum() / (len(masks) * resolution**2)


def _compute_background_prior(
    pixels: Tensor, layers: SpriteLayers, background_nll: Tensor, log_masks: Tensor
) -> Tensor:
    """Provide a gradient where a mask is saturated and the variational bound has none.

    The background is regressed to the median border color, so that it cannot model a large central
    object. The masks are regressed to background wherever `background_nll` is low.
    """
    border = torch.cat([pixels[..., 0], pixels[..., -1], pixels[..., 0, :], pixels[..., -1, :]], 2)
    deviation = (layers.background - border.quantile(0.5, 2)[..., None, None]).abs().sum(1)
    target = (-background_nll.detach()).sigmoid()
    log_foreground = log_masks[:, 1:].exp().sum(1).log()
    return (10 * deviation - target * log_masks[:, 0] - (1 - target) * log_foreground).mean()


def _count_used_slots(slots: Slots) -> Tensor:
    """Return a differentiable count, per image, of the object slots with over two cells."""
    return (slots.vectors[:, 1:, LOG_AREA] - 0.7).sigmoid().sum() / len(slots.vectors)


def _downsample_images(images: Tensor, resolution: int) -> Tensor:
    return functional.avg_pool2d(images, images.shape[-1] // resolution)


def _resample_maps(maps: Tensor, weights: Tensor) -> Tensor:
    """`maps` (B, K, C, n, n), row and column `weights` (B, K, 2, m, n) -> (B, K, C, m, m)."""
    rows, columns = weights.unbind(2)
    resampled = (rows[:, :, None] @ maps).flatten(2, 3) @ columns.mT
    return resampled.view(*maps.shape[:3], rows.shape[2], columns.shape[2])


def _compute_student_nll(error: Tensor, scale: float) -> Tensor:
    """Return −log density, up to a constant, of Student's t for `error` (B, K, 3, H, W)."""
    offset = _DEGREES_OF_FREEDOM * scale**2
    power = (_DEGREES_OF_FREEDOM + 3) / 2
    return power * (error.square().sum(2) + offset).log() + math.log(scale**3 / offset**power)


def _unpack_maps(
    values: Tensor, channel_count: int, resolution: int, detail_scale: float = 1.0
) -> Tensor:
    """A channel is one constant plus per-cell offsets, so uniform colors are learned first."""
    constants, offsets = values[..., :channel_count, None, None], values[..., channel_count:]
    shape = (*values.shape[:-1], channel_count, resolution, resolution)
    return constants + detail_scale * offsets.reshape(shape)


def _build_mlp(*sizes: int) -> nn.Sequential:
    *hidden_layers, last = (nn.Linear(*pair) for pair in itertools.pairwise(sizes))
    nn.init.normal_(last.weight, std=0.005)
    nn.init.zeros_(last.bias)
    return nn.Sequential(*[part for layer in hidden_layers for part in (layer, nn.SiLU())], last)
