"""Scoring any images or captions against real ones, without a run."""

import functools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gentk.api.evaluation import Evaluation, select_metrics
from gentk.api.matching import match_names, read_caption_table
from gentk.api.run_config import convert_to_source
from gentk.data import Rows, Source, open_source
from gentk.data.cache import redirect_cache
from gentk.data.notices import emit_source_notices
from gentk.data.reading import Reading
from gentk.data.source import Example
from gentk.errors import DownloadError, GentkError
from gentk.events import Listener, ignore_event
from gentk.metrics import fidelity
from gentk.metrics.perceptual import LPIPS_PROTOCOL, MIN_LPIPS_SIZE, Lpips
from gentk.plugin.options import resolve_options, validate_options
from gentk.plugin.settings import SCORE_METRICS, HardwareSettings, ScoreSettings
from gentk.plugin.spec import STANDARD_IMAGE_METRICS
from gentk.progress import report_progress, track_progress
from gentk.runtime.batches import read_batch, select_evenly_spaced_indices
from gentk.runtime.device import Runtime, explain_out_of_memory
from gentk.sampling.job import select_split
from gentk.scoring import IMAGE_METRICS, Measure, Score, Unscored
from gentk.scoring.captions import CAPTION_METRICS, REQUESTED_CAPTION_METRICS, score_captions
from gentk.scoring.clip import score_text_alignment
from gentk.scoring.images import RealImages, compare_image_sets, load_extractor

_PAIRED_METRICS = ("psnr", "ssim", "uqi", "vif", "lpips")
_DEFAULT_IMAGE_METRICS = ("kid", "frechet", "precision", "recall")
_DEFAULT_CAPTION_METRICS = ("cider", "bleu4", "rouge_l")
#: The limits of the default size. The standard Inception must see images as they were generated.
_MAX_DEFAULT_SIZE, _MAX_STANDARD_SIZE = 256, 1024
_BATCH_SIZE = 32


def score(
    generated: Any, real: Any = None, *, listener: Listener = ignore_event, **settings: Any
) -> Evaluation:
    """Score `generated` against `real`, which are paths or `datasets` objects.

    The settings are the flags of `gentk score`. The reading options apply to `real`.
    """
    core, hardware, reading = validate_options(settings, ScoreSettings, HardwareSettings, Reading)
    runtime = Runtime.from_settings(HardwareSettings(**hardware), training=False)
    with (
        tempfile.TemporaryDirectory(prefix="gentk-", ignore_cleanup_errors=True) as temporary,
        report_progress(listener),
        explain_out_of_memory("--size or -n"),
    ):
        with redirect_cache(Path(temporary)):
            generated = convert_to_source(generated)

        def score_with_runtime(runtime: Runtime) -> Evaluation:
            scorer = _Scorer(
                generated,
                convert_to_source(real),
                ScoreSettings(**core),
                resolve_options(Reading, reading),
                runtime.device,
                Path(temporary),
                listener,
            )
            with runtime.apply_settings(training=False), torch.no_grad():
                return scorer.evaluate_sources()

        return runtime.run_with_cpu_fallback(score_with_runtime, listener)


@dataclass
class _Scorer:
    """Opens and decodes each source only when a metric requires it."""

    generated_path: str | Path
    real_path: str | Path | None
    settings: ScoreSettings
    reading: Reading
    device: torch.device
    #: The cache for the generated images, which are rarely scored twice.
    temporary_directory: Path
    listener: Listener

    def __post_init__(self) -> None:
        self._caption_table = read_caption_table(Path(self.generated_path))
        self._protocol: dict[str, Any] = {}
        names = tuple(name.lower().replace("-", "_") for name in self.settings.metric)
        for name in set(names).difference(SCORE_METRICS):
            choices = ", ".join(SCORE_METRICS)
            raise GentkError(f"There is no --metric {name}. Choose from: {choices}.")
        defaults = _DEFAULT_CAPTION_METRICS if self._caption_table else _DEFAULT_IMAGE_METRICS
        self._names = names or defaults

    def evaluate_sources(self) -> Evaluation:
        outputs: list[Measure] = []
        for names, compute_metrics in (
            (IMAGE_METRICS, self._score_distributions),
            (_PAIRED_METRICS, self._score_pairs),
            (CAPTION_METRICS + REQUESTED_CAPTION_METRICS, self._score_captions),
            (("clip_score",), self._score_alignment),
        ):
            if requested_names := [name for name in names if name in self._names]:
                outputs += compute_metrics(requested_names)
        metrics = select_metrics(outputs, self._names)
        scores = [metric for metric in metrics if isinstance(metric, Score)]
        protocol = self._protocol | {k: v for score in scores for k, v in score.protocol.items()}
        unscored = [metric for metric in metrics if isinstance(metric, Unscored)]
        return Evaluation(scores, unscored, protocol, tables=[], plots=[])

    def _score_distributions(self, names: Sequence[str]) -> Sequence[Measure]:
        rows = self._limit_rows(self._load_real_rows(_find_image_column(self._real_source)))
        self._protocol |= {"fingerprint": rows.fingerprint, "size": self._size}
        self._protocol["fit"] = self.settings.fit
        real = RealImages(
            functools.partial(self._read_images, rows),
            len(rows),
            f"{rows.fingerprint} {rows.columns[0]}",
        )
        return compare_image_sets(
            self._read_images(self._generated_rows),
            real,
            names,
            lambda kind: load_extractor(kind, self._size, self.device),
        ).measures

    def _score_pairs(self, names: Sequence[str]) -> Iterator[Measure]:
        """Each pair is scored at its own size, unless `--size` is set."""
        has_input = "source" in self._real_source.columns
        columns = (_find_image_column(self._real_source), *("source",) * has_input)
        rows = self._match_real_rows(self._generated_rows.names, *columns)
        functions = {name: getattr(fidelity, name) for name in names if name != "lpips"}
        if "lpips" in names:
            try:
                functions["lpips"] = Lpips(self.device)
            except DownloadError as error:
                yield Unscored("lpips", str(error))
        min_sizes = fidelity.MIN_IMAGE_SIZES | {"lpips": MIN_LPIPS_SIZE}
        values: dict[str, list[Tensor]] = {name: [] for name in functions}
        streams = [self._read_single_images(self._generated_rows, self._generated_rows.columns[0])]
        streams += [self._read_single_images(rows, column) for column in columns]
        pairs = zip(self._generated_rows.names, zip(*streams, strict=True), strict=True)
        for file_name, (output, target, *source) in track_progress("scoring", pairs, len(rows)):
            if any(image.shape != target.shape for image in (output, *source)):
                sizes = (f"{x.shape[3]} × {x.shape[2]}" for x in (output, target, *source))
                raise GentkError(
                    f"{file_name} and its real images differ in size ({', '.join(sizes)}). Give"
                    " --size N to resize them all."
                )
            baseline = source[0] if source else target.mean((2, 3), True).expand_as(target)
            for name in list(values):
                if min(target.shape[2:]) < min_sizes[name]:
                    del values[name]
                    yield Unscored(name, f"it needs images of {min_sizes[name]} px or more")
                else:
                    outputs = torch.cat([output, baseline])
                    values[name].append(functions[name](outputs, target.expand_as(outputs)))
        baseline_is = "the input" if has_input else "the real image's mean color"
        protocol = {"pairs": len(rows), "pair_size": self.settings.size or "original"}
        for name, tensors in values.items():
            value, baseline_value = torch.stack(tensors).nanmean(0).tolist()
            if name == "lpips":
                fields = protocol | LPIPS_PROTOCOL
                yield Score(name, value, "lower", baseline_value, baseline_is, fields)
            else:
                yield Score(name, value, "higher", baseline_value, baseline_is, protocol)

    def _score_captions(self, names: Sequence[str]) -> Iterator[Measure]:
        table = self._caption_table or read_caption_table(
            Path(self.generated_path, "metadata.jsonl")
        )
        if table is None:
            rows = self._load_generated_rows("captions")
            table = dict(zip(rows.names, rows.values("captions"), strict=True))
        indices = select_evenly_spaced_indices(len(table), self.settings.n)
        entries = list(table.items())
        image_names, captions = zip(*(entries[index] for index in indices), strict=True)
        references = self._match_real_rows(image_names, "captions").values("captions")
        self._protocol["captions"] = len(captions)
        return score_captions(captions, references, names)

    def _score_alignment(self, _names: Sequence[str]) -> list[Measure]:
        """Pair generated captions with real images, or generated images with their captions."""
        if table := self._caption_table:
            rows = self._match_real_rows(list(table), _find_image_column(self._real_source))
            captions = [row[0] for row in table.values()]
        elif "captions" in self._generated_source.columns:
            rows = self._load_generated_rows("captions")
            captions = _list_first_captions(rows)
        else:
            rows = self._generated_rows
            captions = _list_first_captions(self._match_real_rows(rows.names, "captions"))
        return [score_text_alignment(self._read_images(rows), captions, self.device)]

    @cached_property
    def _generated_source(self) -> Source:
        with redirect_cache(self.temporary_directory):
            return open_source(self.generated_path)

    @cached_property
    def _generated_rows(self) -> Rows:
        return self._load_generated_rows()

    @cached_property
    def _real_source(self) -> Source:
        if self.real_path is None:
            raise GentkError("Give the real images or captions with --real.")
        return open_source(self.real_path, self.reading, required_split=self.settings.split)

    @cached_property
    def _size(self) -> int:
        """`--size`, or else the shorter dimension of the first generated image."""
        if self.settings.size or self._caption_table:
            return self.settings.size or 224  # CLIP's input size
        source, size = self._generated_source, _MAX_DEFAULT_SIZE
        column = _find_image_column(source)
        with redirect_cache(self.temporary_directory):
            for example in source.stream_examples(next(iter(source.splits)), None, "crop"):
                if isinstance(example, Example) and column in example.images:
                    size = min(example.images[column].array.shape[:2])
                    break
        is_standard = not set(self._names).isdisjoint(STANDARD_IMAGE_METRICS)
        return min(size, _MAX_STANDARD_SIZE if is_standard else _MAX_DEFAULT_SIZE)

    def _load_generated_rows(self, *other_columns: str) -> Rows:
        source = self._generated_source
        columns = (_find_image_column(source), *other_columns)
        with redirect_cache(self.temporary_directory):
            rows = source.load("all", columns=columns, size=self._size, fit=self.settings.fit)
        emit_source_notices(source, [rows], self.listener)
        return self._limit_rows(rows)

    def _load_real_rows(self, *columns: str) -> Rows:
        source = self._real_source
        split = select_split(source, self.settings.split)
        rows = source.load(split, columns=columns, size=self._size, fit=self.settings.fit)
        emit_source_notices(source, [rows], self.listener)
        self._protocol |= {"data": source.name, "split": rows.split}
        return rows

    def _match_real_rows(self, names: Sequence[str], *columns: str) -> Rows:
        rows = self._load_real_rows(*columns)
        return rows.take(match_names(names, rows.names, f"{self._real_source.name} ({rows.split})"))

    def _limit_rows(self, rows: Rows) -> Rows:
        return rows.take(select_evenly_spaced_indices(len(rows), self.settings.n))

    def _read_images(self, rows: Rows) -> Iterator[Tensor]:
        """Yield the first column of `rows` in batches, on the device."""
        column = rows.columns[0]
        chunks = torch.arange(len(rows)).split(_BATCH_SIZE)
        for indices in track_progress("processing rows", chunks, len(rows), len):
            yield read_batch(rows, indices.tolist(), self.device, [column])[column]

    def _read_single_images(self, rows: Rows, column: str) -> Iterator[Tensor]:
        """Yield batches of size 1 on the CPU, at their original size unless `--size` is set."""
        indices = range(len(rows))
        squares = (rows.read(column, [index])[0] for index in indices)
        for pixels in squares if self.settings.size else rows.originals(column, indices):
            yield torch.tensor(pixels).permute(2, 0, 1)[None] / 255


def _find_image_column(source: Source) -> str:
    return "target" if "target" in source.columns and "image" not in source.columns else "image"


def _list_first_captions(rows: Rows) -> list[str]:
    return [captions[0] for captions in rows.values("captions")]
