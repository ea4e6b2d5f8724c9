"""The built-in scenes as a source: `builtin:scenes,objects=7-8,rows=500,seed=1`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np

from gentk.data.arrays import ArrayColumn, open_column_writer
from gentk.data.cache import get_or_build_directory
from gentk.data.crop import Crop
from gentk.data.decoding import DecodedImage
from gentk.data.location import Location
from gentk.data.parallel import parallel_map
from gentk.data.reading import Fit, Reading
from gentk.data.rows import Rows
from gentk.data.source import Example, Source
from gentk.data.synthetic.annotations import annotate_scenes
from gentk.data.synthetic.arrangement import MAX_OBJECT_COUNT, Variant, sample_arrangement
from gentk.data.synthetic.ray_tracer import Rendering, render_scenes
from gentk.errors import GentkError
from gentk.progress import track_progress

MAX_ROW_COUNT = 1_000_000
_IMAGE_COLUMNS = ("image", "mask", "normals")
_VALUE_COLUMNS = ("captions", "label", "identity", "view", "light")
_DEFAULT_OBJECT_RANGES = {"mirror": "2-4", "towers": "2-4", "portraits": "1", "turntable": "2"}
_DEFAULT_SIZE = 128  # for `data convert` without --size
_BATCH_PIXEL_COUNT = 16 * 64 * 64


def read_scenes(location: Location, reading: Reading) -> Source | None:
    name, *settings = (part.strip() for part in location.spec.split(","))
    variant = name.removeprefix("builtin:")
    if variant == name or variant not in get_args(Variant):
        return None
    values = {"objects": _DEFAULT_OBJECT_RANGES.get(variant, "2-5"), "rows": "3000"}
    for setting in settings:
        if not re.fullmatch(r"(rows|seed|objects)=\d{1,18}|objects=\d{1,9}-\d{1,9}", setting):
            raise GentkError(
                f"{name} has no setting {setting!r}. Write them as in "
                f"{name},objects=2-5,rows=500,seed=1."
            )
        key, value = setting.split("=")
        values[key] = value
    counts, rows = [int(count) for count in values["objects"].split("-")], int(values["rows"])
    if variant == "turntable" and set(counts) != {2}:
        raise GentkError(f"{location.spec}: a turntable always has two objects.")
    max_count = 1 if variant == "portraits" else MAX_OBJECT_COUNT
    if not counts[0] <= counts[-1] <= max_count or not counts[-1]:
        raise GentkError(
            f"{location.spec}: objects must be an ascending range, from 1 to {max_count}."
        )
    if not 1 <= rows <= MAX_ROW_COUNT:
        raise GentkError(f"{location.spec}: rows must be between 1 and {MAX_ROW_COUNT:,}.")
    return SceneSource(
        name=location.spec,
        layout="built-in scenes",
        splits={"train": rows, "test": max(16, rows // 10)},
        has_splits=True,
        columns=(*_IMAGE_COLUMNS, *_VALUE_COLUMNS),
        variant=cast(Variant, variant),
        objects=(counts[0], counts[-1]),
        seed=int(values.get("seed", 0)),
    )


@dataclass(kw_only=True, eq=False)
class SceneSource(Source):
    """Scenes are rendered at the requested size, so `fit` has no effect."""

    variant: Variant
    objects: tuple[int, int]
    seed: int

    def stream_examples(self, split: str, size: int | None, fit: Fit) -> Iterator[Example]:
        rows = self._load_rows(split, self.columns, size or _DEFAULT_SIZE, fit)
        values = {column: rows.values(column) for column in _VALUE_COLUMNS}
        for row, name in enumerate(rows.names):
            images = {
                c: DecodedImage(rows.read(c, [row])[0], rows.get_crop(row)) for c in _IMAGE_COLUMNS
            }
            yield Example(name, images, {column: values[column][row] for column in _VALUE_COLUMNS})

    def _load_rows(self, split: str, columns: tuple[str, ...], size: int, fit: Fit) -> Rows:
        counts = {name: count for name, count in self.splits.items() if split in (name, "all")}
        names = [f"{name}-{row:05}" for name, count in counts.items() for row in range(count)]
        directory = get_or_build_directory(
            ("scenes", self.variant, self.objects, self.seed, counts, size),
            [file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))],
            lambda directory: self._write_cache(directory, counts, size),
        )
        arrays = {column: ArrayColumn.open(directory, column) for column in _IMAGE_COLUMNS}
        values = json.loads((directory / "values.json").read_bytes())
        return Rows(split, columns, (), names, arrays, values, np.arange(len(names)))

    def _write_cache(self, directory: Path, counts: dict[str, int], size: int) -> None:
        step = max(1, _BATCH_PIXEL_COUNT // size**2)
        batches = []
        for split, count in counts.items():
            scenes = sample_arrangement(
                self.variant, count, self.objects, 2 * self.seed + (split == "test")
            )
            batches += [scenes[start : start + step] for start in range(0, count, step)]
        renderings: Iterator[Rendering] = parallel_map(
            lambda batch: render_scenes(batch, size), batches
        )
        renderings = track_progress(
            "rendering scenes", renderings, sum(counts.values()), lambda _: step
        )
        full_crop = Crop((size, size), (0, 0, size, size))
        values: dict[str, list[Any]] = defaultdict(list)
        with ExitStack() as stack:
            appends = {
                column: stack.enter_context(
                    open_column_writer(directory, column, sum(counts.values()), size)
                )
                for column in _IMAGE_COLUMNS
            }
            for batch, rendering in zip(batches, renderings, strict=True):
                for column, append in appends.items():
                    for array in getattr(rendering, column):
                        append(DecodedImage(array, full_crop))
                for column, cells in annotate_scenes(batch, rendering.mask).items():
                    values[column] += cells
        (directory / "values.json").write_text(json.dumps(values), encoding="ascii")
