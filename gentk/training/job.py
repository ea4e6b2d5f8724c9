"""The argument of `gentk_train`."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from gentk.data import Rows
from gentk.events import Listener, Notice
from gentk.nn.convolution import enable_winograd
from gentk.plugin.spec import TrainOptions
from gentk.progress import report_progress, track_progress
from gentk.runs.metadata import RunMetadata
from gentk.runtime.batches import Batch, read_batch, select_evenly_spaced_indices
from gentk.runtime.device import Runtime
from gentk.training.distributed import DistributedContext
from gentk.training.setup_budget import SetupBudget

_FEATURE_BATCH_SIZE = 64


@dataclass(frozen=True)
class TrainJob[M: nn.Module, OptionsT: TrainOptions]:
    model: M
    options: OptionsT
    assets: dict[str, Any]
    data: Rows
    held_out: Rows
    #: Whether the model comes from `--init`. Then keep what its weights rely on, like a codebook.
    fine_tuning: bool
    _runtime: Runtime
    _listener: Listener
    _budget: SetupBudget = field(default_factory=SetupBudget)
    _distributed: DistributedContext = field(default_factory=DistributedContext)
    _metadata: RunMetadata | None = None
    _is_dry_run: bool = False

    def notify(self, text: str) -> None:
        self._listener(Notice(text))

    def place[N: nn.Module](self, network: N) -> N:
        """Move `network` to the model's device. Call this before creating its optimizer."""
        return enable_winograd(self._runtime.place_module(network))

    def autocast(self) -> torch.autocast:
        """Return the autocast context of training steps, for precomputing features."""
        return self._runtime.autocast()

    def batches(self, size: int, *columns: str, max_count: int | None = None) -> Iterator[Batch]:
        """The training rows in order, or `max_count` of them, evenly spaced."""
        rows = select_evenly_spaced_indices(len(self.data), max_count or len(self.data))
        batches = (rows[start : start + size] for start in range(0, len(rows), size))
        for indices in track_progress("processing rows", batches, len(rows), len):
            yield read_batch(self.data, indices, self._runtime.device, columns)

    def extract_features(
        self, extract: Callable[[Iterable[Tensor], str], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return ascending row indices and their features, from `extract(images, cache_key)`.

        These are all rows, unless that takes over half of what remains of `--minutes`. Then they
        are an evenly spaced subset, and a resumed run gets the same one. Call it in `gentk_train`.
        """
        row_count, metadata = len(self.data), self._metadata
        stride = math.ceil(row_count / _FEATURE_BATCH_SIZE)
        stored_count = metadata.feature_batch_count if metadata else None
        # Bit-reversed offsets: every prefix of the batches is evenly spaced.
        offsets = sorted(range(stride), key=lambda offset: f"{offset:032b}"[::-1])[:stored_count]
        batches = [torch.arange(offset, row_count, stride) for offset in offsets]
        # A run that has begun keeps its rows, whatever time remains.
        has_begun = bool(stored_count or (metadata and metadata.position.seconds))
        reserved_seconds = self._budget.get_remaining_seconds() / 2
        features: list[Tensor] = []
        with report_progress(self._listener):  # without the estimate check, which would abort
            for rows in track_progress("extracting features", batches, sum(map(len, batches)), len):
                images = (self.read(indices, "image")["image"] for indices in [rows])  # lazily
                features.append(extract(images, f"{self.data.fingerprint} {rows[0]}::{stride}"))
                if not has_begun and self._budget.get_remaining_seconds() < reserved_seconds:
                    break
        batch_count = -int(self._distributed.reduce_max(-len(features))[0])
        if metadata:
            metadata.feature_batch_count = batch_count
        rows, order = torch.cat(batches[:batch_count]).sort()
        if len(rows) < row_count:
            self.notify(
                f"Training on {len(rows):,} of {row_count:,} rows: --minutes allows no more feature"
                " extraction. Features are cached, so the next run extracts further rows."
            )
        return rows, torch.cat(features[:batch_count])[order]

    def read(self, rows: Tensor, *columns: str) -> Batch:
        """Read `columns` (default: all) of the training rows at the CPU indices `rows`."""
        return read_batch(self.data, rows.numpy(), self._runtime.device, columns)

    def examples(self, count: int) -> Batch:
        """Return at most `count` held-out rows, the same on every call."""
        return read_batch(
            self.held_out,
            select_evenly_spaced_indices(len(self.held_out), count),
            self._runtime.device,
        )
