"""The training data and step of `--encoder backbone`."""

import dataclasses
import functools
import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from gentk.nn import suppress_flips
from gentk.training import Step, TrainJob, to_device
from gentk_slate.backbone import FEATURE_SIZE, Backbone, BackboneInputs
from gentk_slate.feature_networks import FeatureCodebook
from gentk_slate.geometry import to_feature_map, to_sequence
from gentk_slate.model import Slate
from gentk_slate.options import Options
from gentk_slate.slate import Logs, SlateTrainer, compute_squared_error, compute_token_loss
from gentk_slate.sprites import compute_regression_loss

_MAX_TRAINING_SIZE = 224  # the backbone's resolution in training; inference uses `--size`
_PRIOR_WEIGHT = 20 * 256


class FeatureBatch(NamedTuple):
    images: Tensor  # at the decoder's resolution
    inputs: BackboneInputs


class FeatureDataset:
    """The backbone inputs and downsampled images of up to `--max-images` training rows."""

    def __init__(self, job: TrainJob[Slate, Options], backbone: Backbone) -> None:
        self._backbone, self._options = backbone, job.options
        self._image_size = min(job.options.size, _MAX_TRAINING_SIZE)
        count = min(len(job.data), job.options.max_images)
        self._job = dataclasses.replace(
            job, data=job.data.take([index * len(job.data) // count for index in range(count)])
        )
        self._extract_rows()

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def features(self) -> Tensor:
        return self._packed[..., :FEATURE_SIZE]

    @functools.cached_property
    def _packed(self) -> Tensor:
        """A checkpoint is loaded after `__init__`, and its statistics may differ from the fit."""
        if self._compute_digest() != self._digest:
            self._extract_rows()
        return self._extracted

    def sample_batch(self, step: Step) -> FeatureBatch:
        indices = step.batch("image")["row"] % len(self._packed)
        batch = self._unpack_batch(self._packed[to_device(indices, self._packed.device)])
        if not self._options.flip:
            return batch
        random_values = torch.rand(len(indices), device=self._packed.device)
        is_flipped = suppress_flips(self._job.data, self._rows[indices], random_values) < 0.5

        def flip_maps(maps: Tensor) -> Tensor:
            return torch.where(is_flipped[:, None, None, None], maps.flip(3), maps)

        resolution = math.isqrt(self._packed.shape[1])
        features, log_prior = (
            to_sequence(flip_maps(to_feature_map(sequence, resolution)))
            for sequence in (batch.inputs.features, batch.inputs.log_prior.mT)
        )
        return FeatureBatch(flip_maps(batch.images), BackboneInputs(features, log_prior.mT))

    def iterate_batches(self, max_count: int) -> Iterator[FeatureBatch]:
        """Yield at most `max_count` evenly spaced rows."""
        stride = math.ceil(len(self._packed) / max_count)
        yield from map(self._unpack_batch, self._packed[::stride].split(64))

    def extract_inputs(self, images: Tensor) -> BackboneInputs:
        """Return the inputs of other `images`, at the training resolution."""
        patches = self._backbone.extract_patches(images, self._image_size)
        return self._backbone.compute_inputs(patches)

    def _extract_rows(self) -> None:
        self._rows, packed = self._job.extract_features(self._extract_cached)
        self._extracted = packed.to(self._backbone.probe.device)
        self._digest, self._slot_count = self._compute_digest(), self._backbone.slot_count

    def _compute_digest(self) -> str:
        """Identify all that the extracted inputs depend on, except the images and the backbone."""
        backbone = self._backbone
        statistics = torch.cat([buffer.flatten().float() for buffer in backbone.buffers()])
        digest = hashlib.sha256(statistics.cpu().numpy().tobytes()).hexdigest()
        return f"{digest} {backbone.is_single_subject} {backbone.slot_count}"

    def _extract_cached(self, batches: Iterable[Tensor], cache_key: str) -> Tensor:
        """The first call fits the backbone's statistics, unless `--init` has supplied them."""
        backbone = self._backbone
        if not backbone.is_calibrated:
            images = torch.cat(list(batches))
            patches = backbone.extract_patches(images, self._image_size)
            backbone.fit_statistics(patches)
            return self._pack_batch(images, backbone.compute_inputs(patches))
        return backbone.load_extractor(self._image_size).get_cached_tensor(
            f"slate {cache_key} {self._compute_digest()}",
            lambda: torch.cat([self._pack_batch(x, self.extract_inputs(x)) for x in batches]),
        )

    def _pack_batch(self, images: Tensor, inputs: BackboneInputs) -> Tensor:
        """Return float16 (B, N, FEATURE_SIZE + K + pixel values) on the CPU."""
        resolution = math.isqrt(inputs.features.shape[1])
        patch_size = math.ceil(self._options.decoder_size / resolution)
        images = functional.adaptive_avg_pool2d(images, resolution * patch_size)
        pixels = to_sequence(functional.pixel_unshuffle(images, patch_size))
        return torch.cat([inputs.features, inputs.log_prior.mT, pixels], 2).half().cpu()

    def _unpack_batch(self, packed: Tensor) -> FeatureBatch:
        packed, resolution = packed.float(), math.isqrt(packed.shape[1])
        boundaries = [FEATURE_SIZE, FEATURE_SIZE + self._slot_count]
        features, log_prior, pixels = packed.tensor_split(boundaries, 2)
        patch_size = math.isqrt(pixels.shape[2] // 3)
        images = functional.pixel_shuffle(to_feature_map(pixels, resolution), patch_size)
        images = functional.adaptive_avg_pool2d(images, self._options.decoder_size)
        return FeatureBatch(images, BackboneInputs(features, log_prior.mT))


def update_on_features(trainer: SlateTrainer, step: Step, batch: FeatureBatch) -> Logs:
    """Train the transformer to predict tokens of backbone features, as DINOSAUR and SPOT do."""
    (images, inputs), decoder = batch, trainer.get_token_decoder()
    assert isinstance(decoder.tokenizer, FeatureCodebook)
    tokens = decoder.tokenizer.encode_features(inputs)
    slots, log_attention = trainer.model.attend_to_features(images, inputs)
    layers = trainer.model.render_sprites(slots)
    assert layers
    sketch = decoder.build_sketch(slots, layers)
    embedded = decoder.transformer.embed_tokens(tokens[:, :-1])
    log_prior = inputs.log_prior.log_softmax(1)
    # Without this term, short runs degrade the masks of the prior.
    divergence = (log_prior.exp() * (log_prior - log_attention)).sum(1).mean()
    losses = {
        "cross_entropy": compute_token_loss(decoder.transformer(embedded, slots, sketch), tokens),
        "sprites": compute_regression_loss(images, slots, layers),
        "prior": _PRIOR_WEIGHT * divergence,
    }
    pixel_loss = compute_squared_error(decoder.decode_tokens(tokens, sketch), images)
    trainer.minimize_loss(step, "tokenizer", pixel_loss)
    trainer.minimize_loss(step, "slots", *losses.values())
    return losses | {"tokeniser": pixel_loss}
