"""A discriminator's real inputs: augmented images, and a frozen backbone's features of them."""

import itertools
from typing import Any

import torch
from torch import Tensor

from gentk import clock
from gentk.nn import FrozenFeatures, augment, suppress_flips
from gentk.progress import report_progress, track_progress
from gentk.runtime.batches import Batch, flip_horizontally, to_device
from gentk.training.job import TrainJob

_VIEW_COUNT = 4
_MAX_CACHE_BYTES = 2 * 2**30
_BATCH_SIZE = 32
_MAX_BUDGET_FRACTION = 1 / 3
_MIN_MEASURED_SECONDS = 2


class RealFeatures:
    """Where they fit in 2 GiB, a few views of each image are put through the backbone just once.

    That is skipped if it would take over a third of what remains of `--minutes`.
    Nothing here is saved: it is a fixed function of the data, made again on resuming.
    """

    def __init__(
        self, job: TrainJob[Any, Any], backbone: FrozenFeatures | None, *, flip: bool, jitter: bool
    ) -> None:
        self._backbone, self._flip, self._jitter = backbone, flip, jitter
        self._row_count, self._view_count = len(job.data), _VIEW_COUNT if jitter else 1 + flip
        self._data = job.data
        self._cached_views: list[Tensor] = []
        sample = next(job.batches(64, "image", max_count=64))["image"]
        if backbone:
            backbone.calibrate_statistics(sample)
        with torch.no_grad(), job.autocast():
            #: One image's feature maps, for their shapes.
            self.example = self.extract_features(sample[:1])
            size = sum(tensor.nbytes for tensor in (sample[:1], *self.example))
            fits = size * self._row_count * self._view_count <= _MAX_CACHE_BYTES
            if backbone and fits and not job._is_dry_run:
                with report_progress(job._listener):  # without the estimate check
                    self._cached_views = self._compute_all_views(job, [sample[:1], *self.example])

    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the discriminator inputs for already augmented `images` (B, 3, H, W) in [0, 1]."""
        return self._backbone(images) if self._backbone else [images]

    def sample_views(
        self, batch: Batch, *, with_features: bool = True, flipped: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return a random view (B, 3, H, W) of each of the batch's images, and its feature maps.

        `flipped` (B,), on the CPU, selects the rows to flip, where another column flips with them.
        """
        rows, device = batch["row"], batch["image"].device
        views = torch.randint(self._view_count, rows.shape)  # the odd ones are mirrored
        if flipped is not None and self._flip:
            views = views - views % 2 + flipped
        if self._cached_views:
            indices = to_device(views * self._row_count + rows, device)
            images, *cached = (
                tensor.index_select(0, indices).permute(0, 3, 1, 2) for tensor in self._cached_views
            )
            return images, cached
        images = self._augment_batch(batch, to_device(1 - views % 2, device), None)
        with torch.no_grad():
            return images, self.extract_features(images) if with_features else []

    def _augment_batch(
        self, batch: Batch, random_values: Tensor, rng: torch.Generator | None
    ) -> Tensor:
        random_values = suppress_flips(self._data, batch["row"], random_values)
        images: Tensor = (flip_horizontally(batch, random_values) if self._flip else batch)["image"]
        return augment(images, rng) if self._jitter else images

    def _compute_all_views(self, job: TrainJob[Any, Any], examples: list[Tensor]) -> list[Tensor]:
        """Channels-last storage, (views · rows, H, W, C), for the image and each map.

        Empty if the measured rate would exceed the time limit.
        """
        total, rng = (
            self._view_count * self._row_count,
            torch.Generator().manual_seed(job.options.seed),
        )
        cached = [
            tensor.new_empty(total, *tensor.permute(0, 2, 3, 1).shape[1:]) for tensor in examples
        ]
        max_seconds = job._budget.get_remaining_seconds() * _MAX_BUDGET_FRACTION
        batches = itertools.chain.from_iterable(
            zip(itertools.repeat(view), job.batches(_BATCH_SIZE, "image"))
            for view in range(self._view_count)
        )
        start_time = clock.get_time()
        for view, batch in track_progress(
            "extracting features", batches, total, lambda item: len(item[1]["row"])
        ):
            random_values = torch.full_like(batch["image"][:, 0, 0, 0], 1 - view % 2)
            images = self._augment_batch(batch, random_values, rng)
            start = view * self._row_count + int(batch["row"][0])
            for store, values in zip(cached, [images, *self.extract_features(images)], strict=True):
                store[start : start + len(images)] = values.permute(0, 2, 3, 1)
            seconds = clock.get_time() - start_time
            estimated_seconds = seconds * total / (start + len(images))
            if seconds >= _MIN_MEASURED_SECONDS and estimated_seconds > max_seconds:
                return []
        return cached
