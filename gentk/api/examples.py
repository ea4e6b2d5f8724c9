"""The held-out rows that a run stores, as the default inputs of `gentk sample`."""

import math
from pathlib import Path

from gentk.data import Rows
from gentk.runtime.batches import select_evenly_spaced_indices

_MAX_ROWS = 64
_MAX_FULL_SIZE_PIXELS = 2**24  # per column; bounds the encoding time and the disk space


def save_examples(held_out: Rows, directory: Path, *, full_size: bool) -> None:
    """Write evenly spaced rows of `held_out`, at the model's size unless `full_size` is set."""
    rows = held_out.take(select_evenly_spaced_indices(len(held_out), _MAX_ROWS))
    if full_size:
        pixel_count = sum(math.prod(rows.get_crop(index).size) for index in range(len(rows)))
        rows = rows.take(
            select_evenly_spaced_indices(
                len(rows), max(1, len(rows) * _MAX_FULL_SIZE_PIXELS // pixel_count)
            )
        )
    rows.save(directory, full_size=full_size)
