"""One feature vector per image, from a frozen backbone or from a small trained encoder."""

import itertools
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.metrics.extractor import CLIP, DINO, Extractor
from gentk_capgan.options import Options
from gentk_capgan.word_projection import fit_word_projection

#: The timm model name and the feature size.
_BACKBONES = {
    "clip": (CLIP, 768),
    "dinov2": (DINO, 384),
    "resnet50": ("resnet50.a1_in1k", 2048),
    "resnet18": ("resnet18.tv_in1k", 512),
}
_ENCODER_FEATURE_SIZE, _ENCODER_RESOLUTION = 128, 64
_BACKBONE_BATCH_SIZE = 16


class Features(nn.Module):
    mean: Tensor
    std: Tensor
    #: (size, output_size), with `--word-components`.
    projection: Tensor | None

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._name, self.size = _BACKBONES.get(options.backbone, ("", _ENCODER_FEATURE_SIZE))
        self._resolution = options.size
        self._extractor: Extractor | None = None
        self.encoder = None if self._name else _build_encoder()
        self.register_buffer("mean", torch.zeros(self.size))
        self.register_buffer("std", torch.ones(self.size))
        self.output_size = options.word_components or self.size
        projection = torch.eye(self.size, self.output_size) if options.word_components else None
        self.register_buffer("projection", projection)

    def load_extractor(self) -> Extractor:
        """Download the backbone on first use; it is not stored with the model."""
        if self._extractor is None:
            self._extractor = Extractor.load_backbone(
                self._name, self._resolution, self.mean.device
            )
        return self._extractor

    def extract_batch(self, images: Tensor) -> Tensor:
        """Return unstandardized features (B, size) for `images` in [0, 1]."""
        if self.encoder:
            resized = functional.interpolate(
                images, _ENCODER_RESOLUTION, mode="bilinear", antialias=True
            )
            vectors: Tensor = self.encoder(resized * 2 - 1).float()
            return vectors
        # bf16 rounding depends on the batch size, so pad to full batches.
        padded = functional.pad(images, (0, 0, 0, 0, 0, 0, 0, -len(images) % _BACKBONE_BATCH_SIZE))
        return (
            self.load_extractor()
            .extract_features(padded.split(_BACKBONE_BATCH_SIZE))[: len(images)]
            .to(images.device)
        )

    def extract_all(self, batches: Iterable[Tensor], fingerprint: str) -> Tensor:
        """Return unstandardized features. A backbone's are cached under `fingerprint`."""
        if self.encoder:
            return torch.cat([self.extract_batch(images) for images in batches])
        return self.load_extractor().get_cached_features(batches, fingerprint).to(self.mean.device)

    def fit_statistics(self, raw_features: Tensor) -> None:
        deviation = raw_features.std(0)
        self.mean.copy_(raw_features.mean(0))
        self.std.copy_(deviation + 0.1 * deviation.mean() + 1e-6)

    def fit_projection(self, raw_features: Tensor, word_counts: Tensor) -> None:
        """Fit to `raw_features` (N, size) and the sparse CPU `word_counts` (N, V) of their rows."""
        assert self.projection is not None
        standardized = ((raw_features - self.mean) / self.std).cpu()
        self.projection.copy_(fit_word_projection(standardized, word_counts, self.output_size))

    def standardize_features(self, raw_features: Tensor) -> Tensor:
        """Return the networks' input (B, output_size)."""
        standardized = (raw_features - self.mean) / self.std
        return standardized if self.projection is None else standardized @ self.projection

    def forward(self, images: Tensor) -> Tensor:
        return self.standardize_features(self.extract_batch(images))


def _build_encoder() -> nn.Sequential:
    encoder = nn.Sequential()
    for inputs, outputs in itertools.pairwise((3, 16, 32, 64, 64)):
        convolution = nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False)
        encoder.extend([convolution, nn.BatchNorm2d(outputs), nn.ReLU(True)])
    return encoder.extend([nn.Flatten(), nn.Linear(64 * 16, _ENCODER_FEATURE_SIZE), nn.SiLU()])
