"""The host's part of a step: sampling rows and their targets, and moving them to the device."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gentk.errors import GentkError
from gentk.training import TrainJob, to_device
from gentk_tdgan.model import TdGan
from gentk_tdgan.options import Options
from gentk_tdgan.tags import UNKNOWN, group_rows, select_training_tags

#: With the cross loss, which also trains G, f₂ is computed on this fraction of a batch.
_TAG_DECODING_FRACTION = 0.25


@dataclass(frozen=True)
class PairBatch:
    """Input images and their targets. Without the cross loss, a row is its own target."""

    images: Tensor  # (B, 3, H, W) in [0, 1]
    tags: Tensor  # (B, factors): value indices, or UNKNOWN
    target_images: Tensor
    target_tags: Tensor
    is_target_tagged: Tensor  # (B,): whether the target has all the tags of --tags
    is_paired: Tensor  # (B,): whether the object has a fully tagged image besides this one
    tag_decoding_indices: Tensor  # the batch indices for f₂, whose every factor is known


class PairSampler:
    """Samples training rows, and for every row a fully tagged image of the same object."""

    def __init__(self, job: TrainJob[TdGan, Options]) -> None:
        self._job, options = job, job.options
        self.tags = job.model.tags.encode_cells(select_training_tags(options, job.data))
        has_column = torch.tensor([factor in options.tag_columns for factor in options.factors])
        self.is_tagged = (self.tags != UNKNOWN)[:, has_column].all(1)
        self._tagged_rows = self.is_tagged.nonzero()[:, 0]
        self._untagged_rows = (~self.is_tagged).nonzero()[:, 0]
        if not options.untagged:
            self._untagged_rows = self._untagged_rows[:0]
        if not len(self._tagged_rows) + len(self._untagged_rows):
            raise GentkError(f"No row has all of --tags {options.tags}. Omit --no-untagged.")

        object_ids = [None if index == UNKNOWN else index for index in self.tags[:, 0].tolist()]
        is_tagged = self.is_tagged.tolist()
        candidates: list[int] = []
        spans = [(0, 0)] * len(object_ids)  # per row: a start and a count in `candidates`
        for group in group_rows(object_ids):
            tagged_rows = [row for row in group if is_tagged[row]]
            for row in group:
                spans[row] = (len(candidates), len(tagged_rows))
            candidates += tagged_rows
        self._spans, self._candidates = torch.tensor(spans), torch.tensor([*candidates, 0])
        self.is_paired = self._spans[:, 1] > self.is_tagged.long()

    def sample_rows(self, count: int) -> Tensor:
        """Return `count` rows. Fully tagged ones, if any, come first and fill at least half."""
        fraction = len(self._tagged_rows) / (len(self._tagged_rows) + len(self._untagged_rows))
        tagged_count = int(count * max(fraction, 0.5) + torch.rand(())) if fraction else 0
        parts = ((self._tagged_rows, tagged_count), (self._untagged_rows, count - tagged_count))
        return torch.cat([rows[torch.randint(len(rows), (n,))] for rows, n in parts if n])

    def sample_targets(self, rows: Tensor) -> Tensor:
        """Return a fully tagged row of the same object for each of `rows`, or else the row."""
        start, count = self._spans[rows].T
        targets = self._candidates[start + (torch.rand(len(rows)) * count).long()]
        return torch.where(count > 0, targets, rows)

    def sample_batch(self, count: int) -> PairBatch:
        targets = rows = self.sample_rows(count)
        tag_decoding_indices = (self.tags[rows] != UNKNOWN).all(1).nonzero()[:, 0]
        if self._job.options.cross:
            targets = self.sample_targets(rows)
            tag_decoding_indices = tag_decoding_indices[
                : max(1, int(count * _TAG_DECODING_FRACTION))
            ]
        both_images = self._job.read(torch.cat([rows, targets]), "image")["image"]
        (images, target_images), device = both_images.chunk(2), both_images.device
        return PairBatch(
            images=images,
            tags=to_device(self.tags[rows], device),
            target_images=target_images,
            target_tags=to_device(self.tags[targets], device),
            is_target_tagged=to_device(self.is_tagged[targets], device),
            is_paired=to_device(self.is_paired[rows], device),
            tag_decoding_indices=to_device(tag_decoding_indices, device),
        )
