"""A decoded column in the cache: its pixels and per-row metadata."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gentk.data.crop import Crop
from gentk.data.decoding import DecodedImage
from gentk.data.pixels import Array, create_blank_array
from gentk.data.records import Skipped
from gentk.errors import GentkError

_METADATA_DTYPE = np.dtype([("digest", "<u8"), ("size", "<i4", 2), ("box", "<f8", 4)])


def compute_array_digest(array: Array) -> int:
    """Return the first 64 bits of the SHA-256 of `array`'s bytes."""
    return int.from_bytes(hashlib.sha256(array.tobytes()).digest()[:8], "little")


@dataclass(frozen=True)
class ArrayColumn:
    """Per-row arrays and `_METADATA_DTYPE` records, and the rows that failed to decode."""

    arrays: Array
    metadata: Array
    failures: dict[int, Skipped]
    #: Decodes rows at full size. None if only the resized arrays exist.
    decode_originals: Callable[[Sequence[int]], Iterator[Array]] | None = None

    @classmethod
    def open(cls, directory: Path, column: str) -> Self:
        try:
            failures = json.loads((directory / f"{column}.json").read_bytes())
            return cls(
                np.asarray(np.load(directory / f"{column}.npy", mmap_mode="r")),
                np.asarray(np.load(directory / f"{column}.metadata.npy", mmap_mode="r")),
                {int(row): Skipped(*failure) for row, failure in failures.items()},
            )
        except (OSError, ValueError, EOFError) as error:
            raise GentkError(
                f"The cache in {directory} is corrupt. Delete that directory."
            ) from error

    @classmethod
    def from_points(cls, points: Array) -> Self:
        metadata = np.zeros(len(points), _METADATA_DTYPE)
        metadata["digest"] = [compute_array_digest(point) for point in points]
        return cls(points, metadata, {})

    def get_crop(self, row: int) -> Crop:
        metadata = self.metadata[row]
        return Crop(tuple(metadata["size"].tolist()), tuple(metadata["box"].tolist()))


@contextmanager
def open_column_writer(
    directory: Path, column: str, rows: int, size: int
) -> Iterator[Callable[[DecodedImage | Skipped], None]]:
    """Yield a function that appends one row to `column` in `directory`.

    It writes plain files: with a memory map, a full disk would raise SIGBUS instead of OSError.
    """
    blank_array, metadata = create_blank_array(column, size), np.zeros(rows, _METADATA_DTYPE)
    failures: dict[int, Skipped] = {}
    row_indices = iter(range(rows))

    def append_row(result: DecodedImage | Skipped) -> None:
        row = next(row_indices)
        if isinstance(result, Skipped):
            failures[row] = result
            file.write(blank_array.tobytes())
        else:
            array = result.array.astype(blank_array.dtype, copy=False)
            metadata[row] = compute_array_digest(array), result.crop.size, result.crop.box
            file.write(array.tobytes())

    with (directory / f"{column}.npy").open("wb") as file:
        header = {
            "descr": blank_array.dtype.str,
            "fortran_order": False,
            "shape": (rows, *blank_array.shape),
        }
        np.lib.format.write_array_header_1_0(file, header)
        yield append_row
    np.save(directory / f"{column}.metadata.npy", metadata)
    (directory / f"{column}.json").write_text(json.dumps(failures), encoding="ascii")
