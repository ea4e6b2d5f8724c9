"""AttnGAN's text and image encoders."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from gentk.nn import adaptive_pool, disable_cuda_autocast, dropout
from gentk.training import to_device
from gentk_rifegan.options import Options


@dataclass(frozen=True)
class TextFeatures:
    """N caption slots for each of B images. The mask of an empty slot is all False."""

    words: Tensor  # (B, N, T, D)
    sentences: Tensor  # (B, N, D)
    mask: Tensor  # (B, N, T)
    #: The standardized sentence vectors, which condition the generator and the discriminator.
    conditions: Tensor
    #: (B / 2,). If set, rows i and i + B / 2 are the endpoints of an interpolation.
    pair_weights: Tensor | None = None

    @property
    def caption_mask(self) -> Tensor:
        return self.mask[..., 0]

    def average_conditions(self) -> Tensor:
        """Return the mean (B, D) over each image's captions."""
        mask = self.caption_mask[..., None]
        return (self.conditions * mask).sum(1) / mask.sum(1)

    def interpolate_pairs(self, values: Tensor) -> Tensor:
        """Return `values` (B, ...) with both rows of each pair replaced by their interpolation."""
        if self.pair_weights is None:
            return values
        start, end = values.chunk(2)
        interpolated = start.lerp(end, self.pair_weights.view(-1, *[1] * (end.ndim - 1)).to(end))
        return torch.cat([interpolated, interpolated])


@dataclass(frozen=True)
class ImageFeatures:
    regions: Tensor  # (B, R, D)
    global_vectors: Tensor  # (B, D)


class TextEncoder(nn.Module):
    """A BiLSTM over learned word embeddings, plus a projection of pretrained ones, if any."""

    mean: Tensor
    std: Tensor

    def __init__(self, vocabulary_size: int, options: Options, pretrained_size: int) -> None:
        super().__init__()
        self.dropout_probability = options.text_dropout
        self.embedding = nn.Embedding(vocabulary_size, options.embedding_size)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.lstm = nn.LSTM(
            options.embedding_size, options.text_size // 2, batch_first=True, bidirectional=True
        )
        self.projection = None
        if pretrained_size:
            self.projection = nn.Linear(pretrained_size, options.embedding_size, bias=False)
            nn.init.normal_(self.projection.weight, std=0.1)
            nn.init.zeros_(self.embedding.weight)  # similar words start with similar embeddings
        self.register_buffer("mean", torch.zeros(options.text_size))
        self.register_buffer("std", torch.ones(()))

    def forward(self, tokens: Tensor, pretrained_vectors: Tensor | None) -> TextFeatures:
        """Encode CPU token IDs (B, N, T). Packing keeps the padding out of both directions."""
        lengths = (tokens > 0).sum(2).flatten().clamp(min=1)
        tokens = to_device(tokens[..., : int(lengths.max())], self.mean.device)
        embedded = self.embedding(tokens.flatten(0, 1))
        if self.projection and pretrained_vectors is not None:
            embedded = embedded + self.projection(pretrained_vectors[tokens.flatten(0, 1)].float())
        embedded = dropout(embedded, self.dropout_probability, self.training)
        packed = rnn.pack_padded_sequence(embedded.float(), lengths, True, False)
        with disable_cuda_autocast():
            packed, (states, _) = self.lstm(packed)
        words = rnn.pad_packed_sequence(packed, batch_first=True)[0].float()
        sentences = torch.cat([*states], 1).float().view(*tokens.shape[:2], -1)
        conditions = (sentences - self.mean) / self.std
        return TextFeatures(words.reshape(*tokens.shape, -1), sentences, tokens > 0, conditions)


class ImageEncoder(nn.Module):
    """Projects backbone feature maps, or its own without a backbone, into the text space."""

    def __init__(self, example_maps: Sequence[Tensor], options: Options) -> None:
        super().__init__()
        self.backbone = options.backbone
        self.body: nn.Module = nn.Dropout(0.2)
        if self.backbone == "inception":
            region_size, global_size = (feature_map.shape[1] for feature_map in example_maps)
        else:
            region_size = example_maps[-1].shape[1] + 12 if self.backbone == "resnet18" else 96
            global_size = 2 * region_size
        if self.backbone == "none":
            self.body = build_down_blocks(3, 24, 48, 64)
            self.body.extend([nn.Conv2d(64, 96, 3, padding=1), nn.ReLU()])
        self.region_projection = nn.Linear(region_size, options.text_size)
        self.global_projection = nn.Linear(global_size, options.text_size)

    def forward(self, images: Tensor, feature_maps: Sequence[Tensor]) -> ImageFeatures:
        if self.backbone == "inception":
            cells, pooled = feature_maps[0], feature_maps[1].mean((2, 3))
        else:
            if self.backbone == "none":
                cells = self.body(downsample_images(images, 32))
            else:  # classifier features encode little color, which captions often describe
                colors = 4 * functional.pixel_unshuffle(downsample_images(images, 8), 2)
                cells = adaptive_pool(feature_maps[-1], 4).float()
                cells = self.body(torch.cat([cells, colors], 1))
            pooled = torch.cat([cells.mean((2, 3)), cells[:, :, 1:3, 1:3].mean((2, 3))], 1)
        regions = self.region_projection(cells.flatten(2).mT)
        return ImageFeatures(regions, self.global_projection(pooled))


def downsample_images(images: Tensor, resolution: int) -> Tensor:
    """Average-pool `images` in [0, 1] to `resolution`, and scale them to [-1, 1]."""
    return functional.avg_pool2d(images, images.shape[-1] // resolution) * 2 - 1


def build_down_blocks(*channels: int) -> nn.Sequential:
    """Return 4 × 4 stride-2 convolutions, each with BatchNorm and leaky ReLU."""
    layers = nn.Sequential()
    for in_channels, out_channels in itertools.pairwise(channels):
        conv = nn.Conv2d(in_channels, out_channels, 4, 2, 1, bias=False)
        layers.extend([conv, nn.BatchNorm2d(out_channels), nn.LeakyReLU(0.2, inplace=True)])
    return layers
