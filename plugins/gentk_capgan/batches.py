"""The host's part of a step: sampling captions, padding them and moving them to the device."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gentk.nn import suggest_no_backbone
from gentk.training import Step, TrainJob, to_device
from gentk_capgan.model import CapGan
from gentk_capgan.networks import IGNORE_INDEX, TeacherBatch
from gentk_capgan.options import Options
from gentk_capgan.vocabulary import CaptionStore, count_tokens

_LENGTH_GROUP_COUNT = 3  # padding in groups of similar length halves the padding
_LENGTH_MULTIPLE, _TARGET_MULTIPLE = 16, 512  # the buckets of static shapes


@dataclass(frozen=True)
class SetBatch:
    """Images with their sets of human captions."""

    features: Tensor  # (B, feature_size), standardized
    tokens: Tensor  # (B, p, T)
    mask: Tensor  # (B, p): false where an image has fewer than p captions


def should_use_static_shapes(device: torch.device, options: Options) -> bool:
    """Return whether steps can be CUDA graphs. RMSprop has no fused kernel, and synchronizes."""
    return device.type == "cuda" and options.optimiser == "adam"


class BatchLoader:
    def __init__(self, job: TrainJob[CapGan, Options]) -> None:
        self._job, self._model = job, job.model
        self.captions = CaptionStore(job.data.values("captions"), job.model.vocabulary)
        self.device = job.model.branched.device
        self.has_static_shapes = should_use_static_shapes(self.device, job.options)
        #: The training rows that have features: all, unless --minutes limits their extraction.
        self.rows = torch.arange(len(job.data))
        if not job.model.features.encoder:
            job.notify(f"Extracting image features with {job.options.backbone}; they are cached.")
            with suggest_no_backbone(), torch.no_grad(), job.autocast():
                job.model.features.load_extractor()
                self.rows, self.raw_features = job.extract_features(job.model.features.extract_all)

    @functools.cached_property
    def raw_features(self) -> Tensor:
        """The features of `rows`. They are not stored, so a resumed run recomputes them."""
        images = (batch["image"] for batch in self._job.batches(64, "image"))
        with torch.no_grad(), self._job.autocast():
            return self._model.features.eval().extract_all(images, self._job.data.fingerprint)

    def run_update[T](self, step: Step, update: Callable[..., T], *arguments: Any) -> T:
        """Return `update(step, *arguments)`, as a CUDA graph if the shapes are static."""
        if self.has_static_shapes:
            return step.run_captured(update, *arguments)
        return update(step, *arguments)

    def load_captions(self, step: Step) -> list[TeacherBatch]:
        """Return one random caption per image of the step's batch, grouped by length."""
        rows, features = self._get_rows(step.batch("captions")["row"])
        tokens = self.captions.sample_sets(rows, 1)[0][:, 0]
        group_count = 1 if self.has_static_shapes else _LENGTH_GROUP_COUNT
        return [
            self.build_teacher_batch(features[to_device(group, self.device)], tokens[group])
            for group in count_tokens(tokens).argsort(stable=True).chunk(group_count)
        ]

    def load_sets(self, indices: Tensor) -> tuple[SetBatch, Tensor]:
        """Return human sets for the row `indices`, and their tokens (B, p, T) on the CPU."""
        rows, features = self._get_rows(indices)
        tokens, mask = self.captions.sample_sets(rows, self._job.options.set_size)
        trimmed = to_device(self._trim_padding(tokens), self.device)
        return SetBatch(features, trimmed, to_device(mask, self.device)), tokens

    def build_teacher_batch(self, features: Tensor, tokens: Tensor) -> TeacherBatch:
        """Pair `features` (B, feature_size) with the CPU `tokens` (B, T)."""
        tokens = self._trim_padding(tokens)
        is_target = torch.arange(tokens.shape[1]) < count_tokens(tokens)[:, None]
        positions = is_target.flatten().nonzero()[:, 0]
        padding = (0, -len(positions) % _TARGET_MULTIPLE if self.has_static_shapes else 0)
        targets = functional.pad(tokens.flatten()[positions], padding, value=IGNORE_INDEX)
        tensors = (tokens, functional.pad(positions, padding), targets)
        return TeacherBatch(features, *(to_device(tensor, self.device) for tensor in tensors))

    def _get_rows(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Map `indices` into `rows`, and return those rows and their standardized features."""
        indices = indices % len(self.rows)
        raw_features = self.raw_features[to_device(indices, self.device)]
        return self.rows[indices], self._model.features.standardize_features(raw_features)

    def _trim_padding(self, tokens: Tensor) -> Tensor:
        length = int(count_tokens(tokens).max())
        if self.has_static_shapes:
            length += -length % _LENGTH_MULTIPLE
        return tokens[..., :length]
