"""The networks of `--encoder backbone`: slots encode, and tokens quantize, backbone features."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import find_nearest, full_precision, k_means
from gentk_slate.backbone import FEATURE_SIZE, BackboneInputs
from gentk_slate.geometry import apply_box_blur, to_feature_map, to_sequence
from gentk_slate.networks import build_input_mlp
from gentk_slate.slot_attention import compute_weighted_mean

_TOKEN_RESOLUTION, _BACKGROUND_GLIMPSE_SIZE = 16, 6


class FeatureEncoder(nn.Module):
    """Backbone features and patch colors -> slot attention inputs (B, N, width)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.projection = nn.Linear(FEATURE_SIZE + 3, width)
        self.input_mlp = build_input_mlp(width)

    def forward(self, images: Tensor, features: Tensor) -> Tensor:
        colors = functional.adaptive_avg_pool2d(images, math.isqrt(features.shape[1]))
        inputs = torch.cat([features, to_sequence(8 * colors - 4)], 2)
        outputs: Tensor = self.input_mlp(self.projection(inputs))
        return outputs


class PriorInitializer(nn.Module):
    """Each initial slot is the mean input under its prior mask. Slot 0 is the background."""

    def __init__(self, input_size: int, slot_size: int) -> None:
        super().__init__()
        self.projection = nn.Linear(input_size, slot_size)
        self.roles = nn.Parameter(torch.randn(2, slot_size))  # background, object
        self.background_glimpse = nn.Linear(3 * _BACKGROUND_GLIMPSE_SIZE**2, slot_size)

    @full_precision
    def forward(self, inputs: Tensor, log_prior: Tensor) -> Tensor:
        roles = torch.cat([self.roles[:1], self.roles[1:].expand(log_prior.shape[1] - 1, -1)])
        slots: Tensor = self.projection(compute_weighted_mean(log_prior, inputs)) + roles
        return slots

    @full_precision
    def encode_background(self, images: Tensor, log_attention: Tensor) -> Tensor:
        """Return (B, K, slot_size): the background's coarse colors in slot 0, and else zero."""
        with torch.no_grad():
            mask = log_attention[:, :1].exp()
            pixels = functional.adaptive_avg_pool2d(images, mask.shape[-1]) * 2 - 1
            pooled = functional.adaptive_avg_pool2d(
                torch.cat([mask * pixels, mask], 1), _BACKGROUND_GLIMPSE_SIZE
            )
            # Cells without background take its mean color, so they do not encode the objects.
            pooled = pooled + 0.1 * pooled.mean((2, 3), keepdim=True)
            colors = pooled[:, :3] / (pooled[:, 3:] + 1e-6)
        embedding = 4 * self.background_glimpse(colors.flatten(1))[:, None]
        return functional.pad(embedding, (0, 0, 0, log_attention.shape[1] - 1))


class FeatureCodebook(nn.Module):
    """A tokenizer of k-means codes for backbone features, with a decoder to pixels."""

    patches: Tensor  # (V, FEATURE_SIZE)
    resolution = _TOKEN_RESOLUTION

    def __init__(self, image_size: int, vocabulary_size: int) -> None:
        super().__init__()
        self.patch_size = image_size // self.resolution
        value_count = 3 * self.patch_size**2
        self.register_buffer("patches", torch.zeros(vocabulary_size, FEATURE_SIZE))
        last = nn.Conv2d(96, value_count, 1, bias=False)
        nn.init.zeros_(last.weight)
        first = nn.Conv2d(FEATURE_SIZE + value_count, 96, 3, padding=1)
        self.refiner = nn.Sequential(first, nn.SiLU(), nn.Conv2d(96, 96, 1), nn.SiLU(), last)

    def fit_codes(self, features: Tensor, rng: torch.Generator) -> None:
        """Run k-means on a sample of `features` (B, N, FEATURE_SIZE)."""
        samples, vocabulary_size = features.flatten(0, 1), len(self.patches)
        indices = torch.randint(len(samples), (40 * vocabulary_size,), generator=rng)
        samples = samples[indices].to(self.patches)
        self.patches.copy_(k_means(samples, vocabulary_size, rng, rounds=8))

    def encode_features(self, inputs: BackboneInputs) -> Tensor:
        maps = to_feature_map(inputs.features, math.isqrt(inputs.features.shape[1]))
        features = to_sequence(functional.adaptive_avg_pool2d(maps, self.resolution))
        return find_nearest(features.flatten(0, 1), self.patches).view(len(maps), -1)

    def decode_tokens(self, tokens: Tensor, sketch_pixels: Tensor) -> Tensor:
        """Return the sketch's image plus the residual that `tokens` (B, T) predict."""
        inputs = torch.cat([functional.embedding(tokens, self.patches), 4 * sketch_pixels], 2)
        residual = self.refiner(to_feature_map(inputs, self.resolution)) / 4
        # The blur suppresses the patch grid, which upsampling to `--size` would make visible.
        residual = apply_box_blur(functional.pixel_shuffle(residual, self.patch_size), 1)
        sketch = to_feature_map(sketch_pixels, self.resolution)
        return functional.pixel_shuffle(sketch, self.patch_size) + residual + 0.5
