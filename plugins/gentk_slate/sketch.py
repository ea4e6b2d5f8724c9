"""The `--sketch` extension: the transformer corrects the sprites' composite image."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.nn import full_precision
from gentk_slate.cached_block import PositionIndex
from gentk_slate.geometry import to_sequence


@dataclass(frozen=True)
class Sketch:
    """The sprites' composite image, split into one patch per token."""

    embeddings: Tensor  # (B, T, width), added to the transformer's input
    patches: Tensor  # (B, T, P)
    codebook: Tensor  # (V, P)
    pixels: Tensor  # (B, T, 3 · patch_size²); equal to `patches` if tokens quantize pixels

    def select_position(self, index: PositionIndex) -> "Sketch":
        return Sketch(
            self.embeddings[:, index], self.patches[:, index], self.codebook, self.pixels[:, index]
        )


class SketchHead(nn.Module):
    """Predicts a patch correction and a precision λ. A token's logit is −λ‖code − patch‖²."""

    correction_scale, initial_precision = 0.05, 500.0

    def __init__(self, patch_size: int, width: int, code_size: int | None = None) -> None:
        super().__init__()
        self.patch_size, padding = patch_size, patch_size // 2
        self.embedding = nn.Conv2d(3, width, patch_size + 2 * padding, patch_size, padding)
        self.correction = nn.Linear(width, (code_size or 3 * patch_size**2) + 1)
        nn.init.zeros_(self.correction.weight)
        nn.init.zeros_(self.correction.bias)

    def forward(self, composite: Tensor, codebook: Tensor) -> Sketch:
        embeddings = to_sequence(self.embedding(composite * 8 - 4))
        pixels = extract_patches(composite, self.patch_size)
        return Sketch(embeddings, pixels, codebook, pixels)

    @full_precision
    def compute_logits(self, hidden: Tensor, sketch: Sketch) -> Tensor:
        correction = self.correction(hidden)
        patch = sketch.patches + self.correction_scale * correction[..., 1:]
        log_offset = math.log(self.initial_precision / patch.shape[2])
        precision = (correction[..., :1].clamp(-8, 8) + log_offset).exp()
        # −‖c − p‖² = 2p·c − ‖c‖² − ‖p‖², and the last term is the same for every code.
        codes = torch.cat([sketch.codebook, sketch.codebook.square().sum(1, keepdim=True)], 1)
        return torch.cat([2 * precision * patch, -precision], 2) @ codes.T


class FeatureSketchHead(SketchHead):
    """For tokens of backbone features: the patch to correct is a blend of slot features."""

    correction_scale, initial_precision = 1.0, 5.0

    def __init__(self, patch_size: int, width: int, code_size: int) -> None:
        super().__init__(patch_size, width, code_size)
        self.feature_embedding = nn.Linear(code_size, width)

    def add_features(self, sketch: Sketch, log_alpha: Tensor, vectors: Tensor) -> Sketch:
        """Blend the features at the start of slot `vectors` under `log_alpha` (B, K, S, S)."""
        alpha = to_sequence(functional.avg_pool2d(log_alpha.exp(), self.patch_size))
        features = (alpha @ vectors[..., : self.feature_embedding.in_features]).detach().float()
        embeddings = sketch.embeddings + self.feature_embedding(features)
        return Sketch(embeddings, features, sketch.codebook, sketch.pixels)


def extract_patches(images: Tensor, patch_size: int) -> Tensor:
    """Images (B, 3, S, S) in [0, 1] -> patches (B, T, 3 · patch_size²) in [-0.5, 0.5]."""
    return to_sequence(functional.pixel_unshuffle(images - 0.5, patch_size))
