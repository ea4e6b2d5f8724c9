"""Exclusion of rows from flip augmentation."""

import torch
from torch import Tensor

from gentk.data import Rows
from gentk.runtime.batches import to_device


def suppress_flips(rows: Rows, row_indices: Tensor, random_values: Tensor) -> Tensor:
    """Return `random_values` (B,) for `flip_horizontally`, with 1 for rows that must not flip.

    `rows` is `TrainJob.data`, and `row_indices` (B,) is a batch's "row" entry.
    """
    if (mask := rows.get_no_flip_mask(row_indices)) is None:
        return random_values
    return random_values.masked_fill(to_device(torch.from_numpy(mask), random_values.device), 1)
