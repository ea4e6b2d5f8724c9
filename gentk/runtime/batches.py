"""From cached rows to tensors on the device."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gentk.data import Rows
from gentk.seeds import derive_seed

#: Column -> values. Images are (B, 3, S, S) in [0, 1], normals (B, 3, S, S) in [-1, 1], depth
#: (B, S, S) in [0, 1], masks (B, S, S) integers, captions and tags lists; "row" holds the indices,
#: on the CPU.
Batch = dict[str, Any]
_SPATIAL_COLUMNS = ("image", "source", "target", "normals", "depth", "mask")
_CHUNK_BYTES = 2**27


def read_batch(
    rows: Rows,
    indices: Sequence[int] | NDArray[np.intp],
    device: torch.device,
    columns: Sequence[str] = (),
    resident: Mapping[str, Tensor] | None = None,
) -> Batch:
    """Read `columns` (default: all) of `rows` at `indices`. `resident` is already on `device`."""
    row_indices = np.asarray(indices, np.intp)
    batch: Batch = {"row": torch.from_numpy(row_indices)}
    for column in columns or rows.columns:
        if column not in rows.array_columns:
            batch[column] = rows.take(row_indices).values(column)
            continue
        if resident and column in resident:
            stored = resident[column].index_select(0, to_device(batch["row"], device))
        else:
            stored = to_device(torch.from_numpy(rows.read(column, row_indices)), device)
        if column == "mask":
            batch[column] = stored.long()
        elif column == "depth":
            batch[column] = stored.float() / 65535
        elif stored.dtype == torch.uint8:
            image = stored.permute(0, 3, 1, 2) / 255  # channels-last, as it is stored
            batch[column] = image * 2 - 1 if column == "normals" else image
        else:
            batch[column] = stored
    return batch


def load_resident_columns(rows: Rows, device: torch.device, max_bytes: int) -> dict[str, Tensor]:
    """Copy the uint8 columns to `device`, or none of them unless all fit in `max_bytes`."""
    first_rows = {column: rows.read(column, [0])[0] for column in rows.array_columns}
    image_columns = {
        column: first_row for column, first_row in first_rows.items() if first_row.dtype == np.uint8
    }
    if len(rows) * sum(first_row.nbytes for first_row in image_columns.values()) > max_bytes:
        return {}
    resident = {}
    for column, first_row in image_columns.items():
        resident[column] = torch.empty(
            len(rows), *first_row.shape, dtype=torch.uint8, device=device
        )
        for chunk in torch.arange(len(rows)).split(max(1, _CHUNK_BYTES // first_row.nbytes)):
            resident[column][chunk] = torch.from_numpy(rows.read(column, chunk.numpy())).to(device)
    return resident


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy `tensor` to `device`. On CUDA it is pinned first, so that the host does not wait."""
    if device.type == "cuda" and tensor.is_cpu:
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError("it copies a CPU tensor, whose value a replay would not update")
        return tensor.contiguous().pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def flip_horizontally(batch: Batch, random_values: Tensor) -> Batch:
    """Flip every spatial column of the rows whose `random_values` (B,) are below 0.5."""
    flipped = dict(batch)
    for column in filter(batch.__contains__, _SPATIAL_COLUMNS):
        mirrored = batch[column].flip(-1)
        if column == "normals":
            mirrored[:, 0].neg_()
        is_flipped = (random_values < 0.5).view(-1, *[1] * (mirrored.ndim - 1))
        flipped[column] = torch.where(is_flipped, mirrored, batch[column], out=mirrored)
    return flipped


def get_shuffled_indices(rows: int, seed: int, start: int, count: int) -> NDArray[np.intp]:
    """Return `count` indices from position `start` of an endless series of shuffled epochs."""
    epochs = range(start // rows, (start + count - 1) // rows + 1)
    return np.concatenate(
        [
            _get_epoch_permutation(rows, seed, epoch)[
                max(start - epoch * rows, 0) : start + count - epoch * rows
            ]
            for epoch in epochs
        ]
    )


@functools.lru_cache(maxsize=2)
def _get_epoch_permutation(rows: int, seed: int, epoch: int) -> NDArray[np.intp]:
    return np.random.default_rng(derive_seed(seed, "epoch", epoch)).permutation(rows)


def select_evenly_spaced_indices(row_count: int, max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` ascending indices. Not the first ones: sources are sorted."""
    count = min(row_count, max_count)
    return np.arange(count) * row_count // count
