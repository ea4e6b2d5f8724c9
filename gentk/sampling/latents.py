"""Reading the latents that an earlier `gentk sample` wrote."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gentk.errors import GentkError


def read_latents(path: Path, size: int) -> Tensor:
    """Return the float array (N, `size`) or (`size`,) in the .npy file `path`, as (N, `size`)."""
    try:
        array = np.atleast_2d(np.lib.format.open_memmap(path, "r"))
    except (OSError, ValueError) as error:
        raise GentkError(f"{path} is not a readable .npy file: {error}") from error
    if array.dtype.kind != "f" or array.shape[1:] != (size,) or not len(array):
        raise GentkError(
            f"{path} holds {array.dtype} values of shape {array.shape}, and this model's latents"
            f" are floats of shape (N, {size})."
        )
    latents = torch.from_numpy(np.array(array, np.float32))
    if not latents.isfinite().all():
        raise GentkError(f"{path} contains NaN or infinite values.")
    return latents
