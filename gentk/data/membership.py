"""Recognizing a model's training rows by content, whatever their names, order and encoding.

Each training image has a 20-byte key: the digest of its decoded pixels, which identifies an exact
copy, and a signature that changes little when the image is re-encoded or resized.
"""

import hashlib
import re
from dataclasses import dataclass
from typing import Self, cast

import numpy as np
from numpy.typing import NDArray

from gentk.data.pixels import Array
from gentk.data.reading import Fit
from gentk.data.rows import Rows
from gentk.data.source import Source
from gentk.errors import GentkError

Mask = NDArray[np.bool_]

# Stored signatures depend on these four constants, so a change needs a new file format.
_GRID_SIZE, _PROJECTION_COUNT = 8, 9
_PROJECTION_SCALE, _CONTRAST_OFFSET = 40, 8

_DIGEST_BYTES, _SIGNATURE_BYTES = 8, _PROJECTION_COUNT + 3
_MAX_SIGNATURE_DISTANCE = 5
_CHUNK_PIXELS = 2**18
_HELD_OUT = "held_out"
_KEYS_NAME = re.compile(r"(run|init)/([1-9]\d{0,2}|10[01]\d|102[0-4])/(crop|pad|stretch)/\d")


@dataclass(frozen=True)
class RowIndex:
    """`arrays` maps `ORIGIN/SIZE/FIT/COLUMN_COUNT` to uint8 keys (N, 20), and `held_out` to the
    digests of the held-out rows. ORIGIN is `run`, or `init` for the models it was fine-tuned from.
    """

    arrays: dict[str, Array]

    def __post_init__(self) -> None:
        """Validate `arrays`, which may come from an untrusted file."""
        for name in {*self.arrays, _HELD_OUT}:
            array = self.arrays.get(name, np.empty(0))
            if name == _HELD_OUT:
                is_valid = array.dtype == np.int64 and array.ndim == 1
            else:
                has_keys = array.shape[1:] == (_DIGEST_BYTES + _SIGNATURE_BYTES,) and len(array) > 0
                is_valid = has_keys and array.dtype == np.uint8 and bool(_KEYS_NAME.fullmatch(name))
            if not is_valid:
                raise GentkError(f"The model's row index {name!r} is invalid. Restore the file.")

    @classmethod
    def from_rows(cls, training: Rows, held_out: Rows, size: int, fit: Fit) -> Self:
        columns = get_key_columns(training)
        keys = [_compute_keys(training, column) for column in columns if len(training)]
        name = f"run/{size}/{fit}/{len(columns)}"
        arrays = {name: _deduplicate_rows(np.concatenate(keys))} if keys else {}
        return cls(arrays | {_HELD_OUT: compute_row_digests(held_out).view(np.int64)})

    def inherit_rows(self, parent: "RowIndex") -> Self:
        """Return this index with the training rows of `parent` added."""
        arrays = dict(self.arrays)
        for name, keys in parent.arrays.items():
            if name != _HELD_OUT:
                decoding = name.partition("/")[2]
                keys = np.concatenate([keys, arrays.get(f"init/{decoding}", keys[:0])])
                run_digests = _get_digests(arrays.get(f"run/{decoding}", keys[:0]))
                keys = keys[~np.isin(_get_digests(keys), run_digests)]
                if len(keys):
                    arrays[f"init/{decoding}"] = _deduplicate_rows(keys)
        return type(self)(arrays)

    def match_held_out(self, rows: Rows) -> Mask:
        """Return which of `rows` are exact copies of a row that the run held out."""
        matches, held_out = np.zeros(len(rows), bool), self.arrays[_HELD_OUT].view(np.uint64)
        for column in get_key_columns(rows):
            matches |= np.isin(np.array(rows.get_digests(column), np.uint64), held_out)
        return matches

    def match_training(self, source: Source, rows: Rows, *, inherited: bool = True) -> Mask:
        """Return which of `rows`, loaded from `source`, are training rows.

        With `inherited`, the training rows of the `--init` models count too.
        """
        matches, is_held_out = np.zeros(len(rows), bool), self.match_held_out(rows)
        for name, keys in self.arrays.items():
            if name == _HELD_OUT or not (inherited or name.startswith("run/")):
                continue
            origin, size, fit, column_count = name.split("/")
            # Different pairs may share a target, so a pair is identified by its source.
            for column in get_key_columns(rows)[: None if column_count == "1" else 1]:
                decoded = source.reload_column(rows, column, int(size), cast(Fit, fit))
                matches |= np.isin(compute_row_digests(decoded), _get_digests(keys))
                # A held-out row that only resembles a training row, such as the next frame of a
                # video, is known to be a different row.
                indices = np.flatnonzero(~matches & ~(is_held_out & (origin == "run")))
                if len(indices) and column != "point":
                    signatures = compute_signatures(decoded.take(indices), column)
                    matches[indices] = _match_signatures(signatures, keys[:, _DIGEST_BYTES:])
        return matches


def get_key_columns(rows: Rows) -> list[str]:
    """Return the columns that identify a row. Masks and depth maps often repeat."""
    columns = rows.array_columns
    return [c for c in columns if c in ("image", "source", "target", "point")] or list(columns[:1])


def compute_row_digests(rows: Rows) -> NDArray[np.uint64]:
    """Return the digest of the first key column of each row."""
    columns = get_key_columns(rows)
    return np.array(rows.get_digests(columns[0]) if columns else [0] * len(rows), np.uint64)


def compute_signatures(rows: Rows, column: str) -> NDArray[np.uint8]:
    """Return (N, 12): the mean RGB, and 9 projections of the normalized 8 × 8 luminance grid."""
    signatures = np.zeros((len(rows), _SIGNATURE_BYTES), np.uint8)
    shape = rows.read(column, [0]).shape
    if len(shape) != 4:  # not RGB, so only digests apply
        return signatures
    size, cell_count = shape[1], _GRID_SIZE**2
    # Area averaging, which is exact when `size` is no multiple of the grid size too.
    pooling = np.eye(size, dtype=np.float32).repeat(_GRID_SIZE, 0)
    pooling = pooling.reshape(_GRID_SIZE, size, size).mean(1)
    row_pooling = np.kron(pooling.T, np.eye(3, dtype=np.float32))
    # A hash, because NumPy does not promise a stable random stream.
    random_bytes = hashlib.shake_128(b"gentk signature").digest(cell_count * _PROJECTION_COUNT)
    signs = np.where(np.frombuffer(random_bytes, np.uint8) & 1, 1, -1).reshape(cell_count, -1)
    chunk_size = max(1, _CHUNK_PIXELS // size**2)
    for start in range(0, len(rows), chunk_size):
        indices = np.arange(start, min(start + chunk_size, len(rows)))
        pixels = rows.read(column, indices).reshape(-1, size, size * 3).astype(np.float32)
        cells = (pooling @ pixels @ row_pooling).reshape(-1, cell_count, 3)
        luminance = cells @ np.array([0.299, 0.587, 0.114])
        luminance -= luminance.mean(1, keepdims=True)
        luminance /= luminance.std(1, keepdims=True) + _CONTRAST_OFFSET
        projections = 128 + luminance @ signs * (_PROJECTION_SCALE / _GRID_SIZE)
        signatures[indices] = np.hstack([cells.mean(1), projections]).round().clip(0, 255)
    return signatures


def _match_signatures(queries: Array, stored: Array) -> Mask:
    from scipy.spatial import KDTree

    # Equal signatures cannot be split, and would make one leaf that every query scans.
    unique = np.unique(np.ascontiguousarray(stored).view(f"V{_SIGNATURE_BYTES}"))
    tree = KDTree(unique.view(np.uint8).reshape(-1, _SIGNATURE_BYTES), balanced_tree=False)
    distances = tree.query(queries, distance_upper_bound=_MAX_SIGNATURE_DISTANCE + 0.01)[0]
    return np.asarray(np.isfinite(distances) & queries.any(1))


def _compute_keys(rows: Rows, column: str) -> Array:
    digests = np.array(rows.get_digests(column), "<u8").view(np.uint8).reshape(-1, _DIGEST_BYTES)
    return np.hstack([digests, compute_signatures(rows, column)])


def _get_digests(keys: Array) -> Array:
    return np.ascontiguousarray(keys[:, :_DIGEST_BYTES]).view("<u8")[:, 0]


def _deduplicate_rows(keys: Array) -> Array:
    return keys[np.unique(_get_digests(keys), return_index=True)[1]]
