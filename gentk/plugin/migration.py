"""Utilities for `gentk_migrate` hooks."""

import re
from collections.abc import Mapping
from typing import Any


def rename_tensors(tensors: dict[str, Any], renames: Mapping[str, str]) -> None:
    """Apply each regular expression -> replacement of `renames`, in order, to the tensor names."""
    for pattern, replacement in renames.items():
        renamed = {re.sub(pattern, replacement, name): tensor for name, tensor in tensors.items()}
        if len(renamed) < len(tensors):
            raise ValueError(f"Replacing {pattern!r} by {replacement!r} merges two tensor names.")
        tensors.clear()
        tensors.update(renamed)
