"""Loaded rows, as training, sampling and scoring read them."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gentk.data.arrays import ArrayColumn
from gentk.data.cache import compute_digest
from gentk.data.crop import Crop
from gentk.data.names import get_stem
from gentk.data.pixels import Array, encode_png
from gentk.data.records import Skipped


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """A selection of a split's rows. Pixels stay on disk until they are read."""

    split: str
    columns: tuple[str, ...]
    skipped: tuple[Skipped, ...]
    _names: Sequence[str]
    _arrays: Mapping[str, ArrayColumn]
    _values: Mapping[str, Sequence[Any]]
    _indices: NDArray[np.intp]
    #: Indexed like `_names`. None if every row may be flipped.
    _no_flip: NDArray[np.bool_] | None = None

    def __len__(self) -> int:
        return len(self._indices)

    @cached_property
    def names(self) -> Sequence[str]:
        """Each row's file name, relative to the source."""
        return [self._names[row] for row in self._indices]

    @property
    def array_columns(self) -> tuple[str, ...]:
        """The columns that `read` accepts. `values` accepts the others."""
        return tuple(column for column in self.columns if column in self._arrays)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the loaded content, independent of file names, paths and timestamps."""
        contents = (
            chain(
                [column],
                self.get_digests(column) if column in self._arrays else self.values(column),
            )
            for column in sorted(self.columns)
        )
        return compute_digest(chain.from_iterable(contents))

    def read(self, column: str, indices: ArrayLike) -> Array:
        """Return a new array of the rows `indices` of `column`.

        Images are uint8 (B, S, S, 3), `mask` is int32 and `depth` uint16 (B, S, S), and `point` is
        float32 (B, 2).
        """
        return self._arrays[column].arrays.take(self._resolve_indices(indices), axis=0)

    def originals(self, column: str, indices: ArrayLike) -> Iterator[Array]:
        """Yield the rows `indices` of `column` at full size. Ascending indices are fastest."""
        stored, rows = self._arrays[column], self._resolve_indices(indices).tolist()
        return (
            stored.decode_originals(rows)
            if stored.decode_originals
            else (stored.arrays[r].copy() for r in rows)
        )

    def values(self, column: str) -> list[Any]:
        """Return the caption list or the tag (None if unknown) of every row."""
        all_values = self._values[column]
        return [all_values[row] for row in self._indices]

    def get_digests(self, column: str) -> list[int]:
        """Return a 64-bit content digest for every row of the array column `column`."""
        return list(self._arrays[column].metadata["digest"][self._indices].tolist())

    def take(self, indices: ArrayLike) -> Self:
        """Return the rows `indices`, in that order."""
        return replace(self, _indices=self._resolve_indices(indices))

    def with_no_flip_mask(self, mask: NDArray[np.bool_]) -> Self:
        """Return these rows, with those where `mask` is True excluded from flip augmentation."""
        full_mask = np.zeros(len(self._names), bool)
        full_mask[self._indices] = mask
        return replace(self, _no_flip=full_mask if mask.any() else None)

    def get_no_flip_mask(self, indices: ArrayLike) -> NDArray[np.bool_] | None:
        """Return True for each row that must not be flipped, or None if the data has none."""
        return None if self._no_flip is None else self._no_flip[self._resolve_indices(indices)]

    def get_crop(self, index: int) -> Crop:
        """Return the crop of the first image of the row `index`."""
        return self._arrays[self.array_columns[0]].get_crop(self._indices[index])

    def compute_cropped_fractions(self) -> tuple[NDArray[np.float64], bool]:
        """Return the fraction of each row's first image that its square omits, and whether any
        square is a crop around a bounding box."""
        metadata = self._arrays[self.array_columns[0]].metadata[self._indices]
        sizes, extents = metadata["size"].clip(1), metadata["box"][:, 2:] - metadata["box"][:, :2]
        uses_boxes = bool((extents.max(1) < sizes.min(1) - 1).any())
        return 1 - (extents / sizes).prod(1), uses_boxes

    def select_like(self, other: "Rows") -> Self:
        """Return the rows that `other`, another decoding of the same split, has selected."""
        return replace(self, _indices=other._indices)

    def save(self, directory: str | Path, *, full_size: bool = False) -> None:
        """Write PNGs and a `metadata.jsonl`, which `open_source` reads back."""
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        values = {name: self.values(name) for name in self.columns if name not in self._arrays}
        arrays = {name: self._iterate_arrays(name, full_size) for name in self.array_columns}
        used_names: set[str] = set()
        with (directory / "metadata.jsonl").open("w", encoding="ascii") as metadata:
            for index, original in enumerate(self.names):
                name = re.sub(r"[^\w-]", "_", get_stem(original))[:60]
                while name.casefold() in used_names:
                    name += f"-{index}"
                used_names.add(name.casefold())
                row = {column: cells[index] for column, cells in values.items()}
                for column in self.array_columns:
                    row[_get_metadata_key(column)] = self._save_array(
                        directory, column, name, next(arrays[column])
                    )
                metadata.write(json.dumps(row) + "\n")

    def _iterate_arrays(self, column: str, full_size: bool) -> Iterator[Array]:
        if full_size:
            return self.originals(column, range(len(self)))
        return (self.read(column, [index])[0] for index in range(len(self)))

    def _save_array(self, directory: Path, column: str, name: str, array: Array) -> object:
        if column == "point":
            return array.tolist()
        file = f"{name}.png" if column == self.array_columns[0] else f"{column}/{name}.png"
        (directory / file).parent.mkdir(exist_ok=True)
        (directory / file).write_bytes(encode_png(array))
        return file

    def _resolve_indices(self, indices: ArrayLike) -> NDArray[np.intp]:
        return self._indices[np.asarray(indices, np.intp)]


def _get_metadata_key(column: str) -> str:
    """Return the key for `column` that Hugging Face's `imagefolder` also reads."""
    return {"image": "file_name", "point": "point"}.get(column, f"{column}_file_name")
