"""The job that `gentk_sample` receives."""

import contextlib
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import torch
from PIL import Image
from torch import nn

from gentk.data import Crop, Rows, Source, open_source
from gentk.data.cache import redirect_cache
from gentk.data.location import IMAGE_SUFFIXES
from gentk.data.names import get_suffix
from gentk.data.notices import emit_source_notices
from gentk.data.reading import Reading
from gentk.errors import GentkError
from gentk.events import Listener, Notice
from gentk.plugin.settings import InferenceSettings, SampleSettings
from gentk.plugin.spec import TrainOptions
from gentk.progress import track_progress
from gentk.runs.history import History
from gentk.runs.redaction import get_base_name, is_absolute_path
from gentk.runtime.batches import Batch, read_batch, select_evenly_spaced_indices
from gentk.sampling.outputs import Input
from gentk.seeds import derive_seed

#: A column name, or alternatives, of which the first that the source has is read.
Column = str | tuple[str, ...]
_DEFAULT_COUNT = 16
_allowed_sources: ContextVar[frozenset[Path] | None] = ContextVar("allowed_sources", default=None)


@contextlib.contextmanager
def restrict_sources(files: Iterable[Path]) -> Iterator[None]:
    """Let sampling open no source but the images among `files`, and the run's examples."""
    images = frozenset(file for file in files if get_suffix(file.name) in IMAGE_SUFFIXES)
    token = _allowed_sources.set(images)
    try:
        yield
    finally:
        _allowed_sources.reset(token)


@dataclass(frozen=True)
class InferenceJob[M: nn.Module, F, S: InferenceSettings]:
    """The state that sampling and scoring share. `model` is in eval mode, without gradients."""

    model: M
    #: The model's own flags for this command.
    flags: F
    settings: S
    history: History
    _listener: Listener
    _options: TrainOptions

    def rng(self, *key: object) -> torch.Generator:
        """Return a CPU generator seeded by `--seed` and `key`. Key it by result, not by batch."""
        return torch.Generator().manual_seed(derive_seed(self.settings.seed, *key))

    def notify(self, text: str) -> None:
        """Emit `text` as a notice, which the command prints."""
        self._listener(Notice(text))

    def in_batches(self, count: int) -> Iterator[range]:
        """Split `range(count)` into ranges of `--batch-size`, and report progress."""
        size = self.settings.batch_size
        batches = (range(start, min(start + size, count)) for start in range(0, count, size))
        return track_progress("processing rows", batches, count, len)

    @property
    def device(self) -> torch.device:
        tensors = itertools.chain(self.model.parameters(), self.model.buffers())
        return next((tensor.device for tensor in tensors), torch.device("cpu"))


@dataclass(frozen=True)
class SampleJob[M: nn.Module, F](InferenceJob[M, F, SampleSettings]):
    _reading: Reading
    _examples: Path | None
    #: Deleted when sampling ends.
    _temporary_directory: Path

    @property
    def has_inputs(self) -> bool:
        return bool(self.settings.input)

    @property
    def has_examples(self) -> bool:
        """Whether held-out rows can replace `--input`. An exported model has none."""
        return bool(self._examples and self._examples.is_dir())

    @property
    def count(self) -> int:
        """The number of results to generate without inputs."""
        return self.settings.n or _DEFAULT_COUNT

    def inputs(
        self, *columns: Column, max_count: int | None = None, optional_columns: Sequence[str] = ()
    ) -> Iterator[tuple[list[Input], Batch]]:
        """Yield batches with every `--input` row `-n` times, or else `-n` held-out examples.

        With `max_count`, at most that many evenly spaced rows are read, without repeats.
        `optional_columns` are added if the source has them for all rows.
        """
        for rows, indices, inputs in self._select_inputs(columns, optional_columns, max_count):
            yield inputs, read_batch(rows, indices, self.device)

    def read_inputs_once(self, *columns: str) -> Iterator[tuple[list[Input], Batch]]:
        """Yield every `--input` row once, or else examples, for a model that redefines `-n`."""
        return self.inputs(*columns, max_count=sys.maxsize if self.has_inputs else _DEFAULT_COUNT)

    def originals(
        self, *columns: Column, optional_columns: Sequence[str] = ()
    ) -> Iterator[tuple[Input, dict[str, Image.Image]]]:
        """Yield the rows of `inputs` one at a time, uncropped and at their original size."""
        for rows, indices, inputs in self._select_inputs(columns, optional_columns, None):
            streams = [map(Image.fromarray, rows.originals(c, indices)) for c in rows.array_columns]
            for source, *images in zip(inputs, *streams, strict=True):
                yield source, dict(zip(rows.array_columns, images, strict=True))

    def read_first_row(self, source: str, *columns: str) -> Batch:
        """Return the first row of `source`, such as a second image, as a batch of size 1."""
        return read_batch(self._load_rows(source, columns), [0], self.device)

    def read_original(self, source: str) -> Image.Image:
        """Return the first image of `source`, uncropped and at its original size."""
        return Image.fromarray(next(self._load_rows(source, ["image"]).originals("image", [0])))

    def read_crop(self, source: str) -> Crop:
        """Return the region of the first image of `source` that `read_first_row` returns."""
        return self._load_rows(source, ["image"]).get_crop(0)

    def format_path(self, path: str) -> str:
        """Return `path` for display: only its base name if it is outside the working directory."""
        is_outside = is_absolute_path(path) or ".." in PureWindowsPath(path).parts
        return get_base_name(path) if is_outside else path

    def _select_inputs(
        self, columns: Sequence[Column], optional_columns: Sequence[str], max_count: int | None
    ) -> Iterator[tuple[Rows, list[int], list[Input]]]:
        if not self.has_inputs and not self.has_examples:
            raise GentkError("This model has no stored examples. Pass --input.")
        names = self.settings.input or (str(self._examples),)
        # All sources are loaded first, so that an invalid one raises before any result is written.
        sources = [self._load_rows(name, columns, optional_columns) for name in names]
        total_count = sum(map(len, sources))
        for name, rows in zip(names, sources, strict=True):
            order: Iterator[tuple[int, int]]  # row index and sample index
            if max_count is not None:
                order = (
                    (row, 0)
                    for row in select_evenly_spaced_indices(
                        len(rows), max(1, max_count * len(rows) // total_count)
                    )
                )
            elif self.has_inputs:
                order = (
                    divmod(n, self.settings.n or 1)
                    for n in range(len(rows) * (self.settings.n or 1))
                )
            else:
                count = self.settings.n or min(_DEFAULT_COUNT, len(rows))
                order = ((n % len(rows), n // len(rows)) for n in range(count))
            is_single_image = len(rows) == 1 and Path(name).name == rows.names[0]
            while indices := list(itertools.islice(order, self.settings.batch_size)):
                inputs = [
                    Input(
                        self.format_path(name if is_single_image else rows.names[row]),
                        rows.get_crop(row),
                        sample_index,
                    )
                    for row, sample_index in indices
                ]
                yield rows, [row for row, _ in indices], inputs

    def _load_rows(
        self, name: str, columns: Sequence[Column], optional_columns: Sequence[str] = ()
    ) -> Rows:
        """Single images, in-memory inputs and the run's examples leave nothing in the cache."""
        path, allowed = Path(name), _allowed_sources.get()
        if allowed is not None and path not in allowed and path != self._examples:
            raise GentkError(f"{name!r} is not an image file that this server may read.")
        is_temporary = (
            get_suffix(name) in IMAGE_SUFFIXES
            or path == self._examples
            or path.is_relative_to(self._temporary_directory)
        )
        with redirect_cache(self._temporary_directory if is_temporary else None):
            return self._read_rows(name, columns, optional_columns)

    def _read_rows(
        self, name: str, columns: Sequence[Column], optional_columns: Sequence[str]
    ) -> Rows:
        is_input = name in self.settings.input  # the reading flags apply only to --input
        split = self.settings.split if is_input else None
        default_reading = Reading(stored_value_range=self._reading.stored_value_range)
        source = open_source(
            name, self._reading if is_input else default_reading, required_split=split
        )
        split = select_split(source, split)
        required_columns = [
            column
            if isinstance(column, str)
            else next((c for c in column if c in source.columns), column[0])
            for column in columns
        ]

        def load_columns(columns: Sequence[str]) -> Rows:
            return source.load(
                split, columns=columns, size=self._options.size, fit=self._options.fit
            )

        rows = load_columns(required_columns)
        if optional := [column for column in optional_columns if column in source.columns]:
            with contextlib.suppress(GentkError):  # a missing optional value drops no row
                if len(extended_rows := load_columns([*required_columns, *optional])) == len(rows):
                    rows = extended_rows
        emit_source_notices(source, [rows], self._listener)
        return rows


def select_split(source: Source, requested_split: str | None) -> str:
    """Return `requested_split`, or else the first of test, validation and all in `source`."""
    return requested_split or next((s for s in ("test", "validation") if s in source.splits), "all")
