"""The input images of `gentk sample`, with their slots and masks."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gentk.plugin import GentkError
from gentk.sampling import Input, SampleJob
from gentk_slate.masks import UNLABELED, compute_label_map
from gentk_slate.model import Slate
from gentk_slate.options import SampleOptions
from gentk_slate.slots import ExtractedSlots, Slots

type Job = SampleJob[Slate, SampleOptions]


@dataclass(frozen=True)
class InputBatch:
    inputs: list[Input]
    images: Tensor
    slots: ExtractedSlots
    masks: Tensor  # (B, K, n, n)


@dataclass(frozen=True)
class SegmentedImage:
    """One input at its own size."""

    source: Input
    original: Image.Image
    labels: Tensor  # (H, W)

    def find_slot(self, x: int, y: int, flag: str = "--at") -> int:
        """Return the slot index at pixel (`x`, `y`)."""
        (width, height), prefix = self.original.size, f"{flag} {x},{y} is outside"
        if x >= width or y >= height:
            raise GentkError(f"{prefix} {self.source.name}, which is {width} × {height} pixels.")
        if (index := int(self.labels[y, x])) == UNLABELED:
            raise GentkError(f"{prefix} the model's crop of {self.source.name}.")
        return index


def read_batches(job: Job, max_count: int | None = None) -> Iterator[InputBatch]:
    """Yield the inputs, or at most `max_count` evenly spaced ones."""
    for inputs, batch in job.inputs("image", max_count=max_count):
        noise = torch.cat([sample_noise(job, source.sample_index) for source in inputs])
        slots = job.model.extract_slots(batch["image"], noise)
        yield InputBatch(
            inputs, batch["image"], slots, job.model.compute_masks(batch["image"], slots)
        )


def read_segmented_batches(job: Job) -> Iterator[tuple[InputBatch, Iterator[SegmentedImage]]]:
    """Yield each batch with its full-size images, which are decoded one at a time."""
    originals = job.originals("image")

    def segment_originals(batch: InputBatch) -> Iterator[SegmentedImage]:
        for row, (source, columns) in enumerate(itertools.islice(originals, len(batch.inputs))):
            yield segment_image(job, source, columns["image"], batch.images[row], batch.masks[row])

    for batch in read_batches(job):
        yield batch, segment_originals(batch)


def segment_image(
    job: Job, source: Input, original: Image.Image, image: Tensor, masks: Tensor
) -> SegmentedImage:
    """Label the pixels of `original` by the `masks` of `image`, which is its crop."""
    original = original.convert("RGB")
    labels = compute_label_map(
        masks, image, np.asarray(original), source.crop, is_guided=job.model.options.refine_masks
    )
    return SegmentedImage(source, original, labels)


def sample_noise(job: Job, sample_index: int = 0) -> Tensor:
    return job.model.sample_slot_noise(job.rng("start", sample_index))


def decode_slots(job: Job, slots: Slots, inputs: Sequence[Input]) -> Tensor:
    rngs = [job.rng("tokens", source.sample_index) for source in inputs]
    return job.model.decode_slots(slots, job.flags.temperature, rngs)
