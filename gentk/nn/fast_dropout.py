"""Dropout with a faster random mask on the CPU."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_LEVEL_COUNT = 2**16


def dropout(values: Tensor, chance: float, training: bool) -> Tensor:
    """Apply torch's dropout, with the probability `chance` rounded to a multiple of 2⁻¹⁶.

    On the CPU, torch samples a double per element on one thread. Here four elements share each
    word of a faster generator, which is seeded from torch's.
    """
    if not training or not chance:
        return values
    if not values.is_cpu or torch.compiler.is_compiling():
        return functional.dropout(values, chance)
    threshold = min(round(chance * _LEVEL_COUNT), _LEVEL_COUNT - 1)
    seed = torch.randint(2**62, (), device="cpu")
    words = np.random.SFC64(int(seed.numpy())).random_raw(values.numel() // 4 + 1)
    is_retained = words.view(np.uint16)[: values.numel()] >= threshold
    mask = torch.from_numpy(is_retained.view(np.uint8)).view(values.shape).to(values.dtype)
    return values * mask.mul_(_LEVEL_COUNT / (_LEVEL_COUNT - threshold))
