"""Networks that `fast` substitutes for the paper's: encoder, slot initializer and tokenizer."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import find_nearest, full_precision, k_means
from gentk_slate.geometry import (
    apply_box_blur,
    build_coordinate_grid,
    get_encoder_stride,
    to_feature_map,
    to_sequence,
)
from gentk_slate.networks import build_input_mlp
from gentk_slate.sketch import extract_patches
from gentk_slate.slot_attention import compute_weighted_mean


class ConvEncoder(nn.Module):
    """A small U-Net: images (B, 3, S, S) -> slot attention inputs (B, N, width)."""

    def __init__(self, image_size: int, width: int, *, with_position: bool) -> None:
        super().__init__()
        stride = get_encoder_stride(image_size)
        middle_width, deep_width = 3 * width // 2, 2 * width
        self.stem = _build_block(3, width, stride + 2, stride)
        self.down = _build_block(width, middle_width, stride=2)
        self.deep = nn.Sequential(
            _build_block(middle_width, deep_width, stride=2),
            _build_block(deep_width, deep_width),
            _build_block(deep_width, middle_width),
        )
        self.up, self.out = _build_block(middle_width, width), _build_block(width, width)
        # Seeded slots have a frame, and translation-equivariant features generalize better.
        self.position = nn.Linear(2, width) if with_position else None
        self.input_mlp = build_input_mlp(width) if with_position else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        fine = self.stem(images * 4 - 2)
        middle = self.down(fine)
        middle = self.up(middle + functional.interpolate(self.deep(middle), middle.shape[2:]))
        features = to_sequence(self.out(fine + functional.interpolate(middle, fine.shape[2:])))
        if self.position:
            coordinates = build_coordinate_grid(fine.shape[2], images.device).T
            features = self.input_mlp(features + self.position(coordinates))
        return features


class SeededInitializer(nn.Module):
    """Stick-breaking after GENESIS-V2. Slot 0 is the background.

    Each seed is the cell with the highest local density of unassigned foreground, and its slot is
    assigned the cells near it in a learned embedding. Surplus slots stay empty.
    """

    _EMBEDDING_SIZE = 6  # (y, x), then appearance
    _POSITION_SCALE = 0.2  # at a precision of 1, a seed's radius as a fraction of the image

    def __init__(self, input_size: int, slot_size: int, initial_radius: float) -> None:
        super().__init__()
        self.head = nn.Linear(input_size, 2 + self._EMBEDDING_SIZE)
        nn.init.normal_(self.head.weight, std=0.01)
        nn.init.zeros_(self.head.bias)
        # An object that is larger than the initial radius tends to stay split among slots.
        nn.init.constant_(self.head.bias[1], 2 * math.log(self._POSITION_SCALE / initial_radius))
        self.projection = nn.Linear(input_size, slot_size)
        self.roles = nn.Parameter(torch.randn(2, slot_size))  # background, object

    @full_precision
    def forward(self, inputs: Tensor, slot_count: int) -> tuple[Tensor, Tensor]:
        """`inputs` (B, N, C) -> initial slots (B, K, D) and log assignments (B, K, N)."""
        batch_size, resolution = inputs.shape[0], round(inputs.shape[1] ** 0.5)
        predicted = self.head(inputs).mT.contiguous()
        foreground, log_precision = 4 * predicted[:, 0], predicted[:, 1].clamp(-8, 8)
        positions = build_coordinate_grid(resolution, inputs.device) / self._POSITION_SCALE
        positions = functional.pad(positions, (0, 0, 0, self._EMBEDDING_SIZE - 2))
        embeddings = positions + 2 * predicted[:, 2:]

        log_unassigned, assignments = functional.logsigmoid(foreground), []
        for _ in range(slot_count - 1):
            unassigned = log_unassigned.detach().exp().view(batch_size, resolution, resolution)
            seed = (unassigned * apply_box_blur(unassigned, 2)).flatten(1).argmax(1, keepdim=True)
            distance = (embeddings - embeddings.take_along_dim(seed[:, None], 2)).square().sum(1)
            logits = 4 - distance * log_precision.gather(1, seed).exp()
            assignments.append(log_unassigned + functional.logsigmoid(logits))
            log_unassigned = assignments[-1] - logits  # log σ(−x) = log σ(x) − x
        background = torch.logaddexp(functional.logsigmoid(-foreground), log_unassigned)
        log_prior = torch.stack([background, *assignments], 1).clamp(min=-30)
        roles = torch.cat([self.roles[:1], self.roles[1:].expand(slot_count - 1, -1)])
        return self.projection(compute_weighted_mean(log_prior, inputs)) + roles, log_prior


class PatchCodebook(nn.Module):
    """A tokenizer of k-means codes for a 16 × 16 grid of patches, with a deblocking network."""

    patches: Tensor  # (V, 3 · patch_size²)

    def __init__(self, image_size: int, vocabulary_size: int, *, with_sketch: bool) -> None:
        super().__init__()
        self.patch_size = max(2, image_size // 16)
        self.resolution = image_size // self.patch_size
        value_count = 3 * self.patch_size**2
        self.register_buffer("patches", torch.zeros(vocabulary_size, value_count))
        last = nn.Conv2d(96, value_count, 1, bias=False)
        nn.init.zeros_(last.weight)
        first = nn.Conv2d(2 * value_count if with_sketch else value_count, 96, 3, padding=1)
        self.refiner = nn.Sequential(first, nn.SiLU(), nn.Conv2d(96, 96, 1), nn.SiLU(), last)

    def fit_codes(self, batches: Iterable[Tensor], rng: torch.Generator) -> None:
        """Run k-means on a sample of the patches of the image `batches`."""
        patches = torch.cat([extract_patches(images, self.patch_size) for images in batches])
        patches, vocabulary_size = patches.flatten(0, 1), len(self.patches)
        # Uniform patches are frequent and need few codes, so sampling favors edges.
        weights = patches.view(len(patches), 3, -1).std(2).mean(1).cpu() + 0.02
        sample_count = min(len(patches), 40 * vocabulary_size)
        indices = torch.multinomial(weights, sample_count, True, generator=rng)
        self.patches.copy_(k_means(patches[indices], vocabulary_size, rng, rounds=8))

    def encode_images(self, images: Tensor) -> Tensor:
        patches = extract_patches(images, self.patch_size).flatten(0, 1)
        return find_nearest(patches, self.patches).view(images.shape[0], -1)

    def decode_tokens(self, tokens: Tensor, sketch_patches: Tensor | None = None) -> Tensor:
        """Return images for `tokens` (B, T). `sketch_patches` reduce the quantization error."""
        patches = inputs = functional.embedding(tokens, self.patches)
        if sketch_patches is not None:
            inputs = torch.cat([patches, 4 * (sketch_patches - patches)], 2)
        residual = self.refiner(to_feature_map(4 * inputs, self.resolution)) / 8
        refined = to_feature_map(patches, self.resolution) + residual
        return functional.pixel_shuffle(refined, self.patch_size) + 0.5


def _build_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    convolution = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=1)
    nn.init.kaiming_normal_(convolution.weight)
    convolution.bias = nn.Parameter(torch.zeros(out_channels))
    return nn.Sequential(convolution, nn.SiLU())
