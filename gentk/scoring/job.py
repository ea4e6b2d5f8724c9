"""The job that `gentk_eval` receives."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor, nn

from gentk.data import Rows, Source
from gentk.data.source import HOLD_OUT
from gentk.errors import DownloadError, GentkError
from gentk.metrics.extractor import Extractor
from gentk.plugin.settings import EvalSettings
from gentk.runtime.batches import Batch, read_batch, select_evenly_spaced_indices
from gentk.sampling.grayscale import average_channels
from gentk.sampling.job import InferenceJob
from gentk.scoring.clip import score_text_alignment
from gentk.scoring.images import (
    METRICS_BY_EXTRACTOR,
    Comparison,
    RealImages,
    compare_image_sets,
    load_extractor,
    save_batches,
)
from gentk.scoring.results import Measure


@dataclass(frozen=True)
class EvalJob[M: nn.Module, F](InferenceJob[M, F, EvalSettings]):
    """`settings.metric` holds the requested metrics. Other yielded metrics are dropped."""

    data: Rows
    _source: Source
    _load_training_rows: Callable[[], Rows]
    _extractors: dict[str, Extractor | DownloadError] = field(default_factory=dict)
    _grayscale: bool = field(default=False, kw_only=True)

    @property
    def source_name(self) -> str:
        return self._source.name

    def wants(self, *names: str) -> bool:
        """Return whether any metric in `names` was requested."""
        return any(name in self.settings.metric for name in names)

    def batches(self, *columns: str) -> Iterator[Batch]:
        """Yield `columns` of the scored rows in batches, on the model's device."""
        for rows in self.in_batches(len(self.data)):
            yield read_batch(self.data, rows, self.device, columns)

    def read_column(self, column: str, max_count: int) -> Tensor:
        """Return the array `column` of at most `max_count` evenly spaced rows."""
        values: Tensor = read_batch(
            self.data,
            select_evenly_spaced_indices(len(self.data), max_count),
            self.device,
            [column],
        )[column]
        return values

    def select_rows_with(self, column: str) -> Self | None:
        """Return this job restricted to the rows that have `column`, or None if no row has it."""
        rows, first_column = self.data, self.data.array_columns[0]
        try:
            extended_rows = self._source.load(
                "all" if rows.split == HOLD_OUT else rows.split,
                columns=[*rows.columns, column],
                size=self._options.size,
                fit=self._options.fit,
            )
        except GentkError:
            return None
        scored_digests = set(rows.get_digests(first_column))
        indices = [
            row
            for row, digest in enumerate(extended_rows.get_digests(first_column))
            if digest in scored_digests
        ]
        return replace(self, data=extended_rows.take(indices)) if indices else None

    def on_training_rows(self, most: int) -> Self:
        """Return this job on at most `most` training rows, for fitting a probe."""
        rows = self._load_training_rows()
        return replace(self, data=rows.take(select_evenly_spaced_indices(len(rows), most)))

    def match_color(self, images: Tensor) -> Tensor:
        """Return generated `images` as `gentk sample` would: grayscale if the training data was."""
        return average_channels(images) if self._grayscale else images

    def mean_image(self, column: str = "image") -> Tensor:
        """Return the mean (3, H, W) of `column` over the scored rows."""
        return self._get_real_images(column).compute_mean_image()

    def get_real_features(self, column: str = "image") -> Tensor | None:
        """Return the rows' cached DINOv2 features (N, 384), or None if DINOv2 is unavailable."""
        extractor = self.get_extractor("dino")
        if isinstance(extractor, DownloadError):
            return None
        return self._get_real_images(column).extract_features(extractor)

    def extract_features(self, images: Tensor) -> Tensor | None:
        """Return the DINOv2 features of `images` (N, 3, H, W) in [0, 1], or None as above."""
        extractor = self.get_extractor("dino")
        return (
            None if isinstance(extractor, DownloadError) else extractor.extract_features([images])
        )

    def compare_images(
        self,
        batches: Iterable[Tensor],
        column: str = "image",
        variant: str = "",
        *,
        return_features: bool = False,
    ) -> Comparison:
        """Compute `IMAGE_METRICS` for `batches` (B, 3, H, W) in [0, 1] against `column`.

        Pass a generator: it is consumed only if a metric, `--save-images` or `return_features`
        requires it. `variant` is appended to the metric names.
        """
        batches, real = map(self.match_color, batches), self._get_real_images(column)
        if directory := self.settings.save_images:
            name = "-".join(filter(None, ("generated", variant)))
            batches = save_batches(batches, directory / name)
            if not (directory / "real").exists():
                collections.deque(save_batches(real.read_batches(), directory / "real"), maxlen=0)
        names = self.settings.metric + METRICS_BY_EXTRACTOR["dino"] * return_features
        comparison = compare_image_sets(batches, real, names, self.get_extractor)
        if directory or return_features:  # without an extractor, nothing has consumed `batches`
            collections.deque(batches, maxlen=0)
        metrics = [replace(metric, variant=variant) for metric in comparison.measures]
        return replace(comparison, measures=metrics)

    def score_text_alignment(
        self, batches: Iterable[Tensor], captions: Sequence[str], variant: str = ""
    ) -> Measure:
        """Return `clip_score` for `batches` (B, 3, H, W) in [0, 1], with one caption per image."""
        metric = score_text_alignment(map(self.match_color, batches), captions, self.device)
        return replace(metric, variant=variant)

    def get_extractor(self, kind: str) -> Extractor | DownloadError:
        """Return the extractor `dino` or `inception`, or the error from downloading it."""
        if kind not in self._extractors:
            self._extractors[kind] = load_extractor(kind, self._options.size, self.device)
        return self._extractors[kind]

    def _get_real_images(self, column: str) -> RealImages:
        return RealImages(
            lambda: (batch[column] for batch in self.batches(column)),
            len(self.data),
            f"{self.data.fingerprint} {column}",
        )
