"""What a run recorded on its way."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gentk.errors import GentkError
from gentk.runs.directory import RunDirectory


@dataclass(frozen=True)
class History:
    """Empty for a model file that stands alone."""

    _run: RunDirectory

    def read_log_lines(self, stage: str) -> list[dict[str, Any]]:
        """A stage's lines of `metrics.jsonl`."""
        return [line for line in self._run.read_log_lines() if line["stage"] == stage]

    def read_traces(self) -> Iterator[tuple[int, Tensor]]:
        """Each preview's step, and what `Plan.trace` gave then."""
        for path in sorted(self._run.previews.glob("[0-9]*.npy")):
            try:
                step, trace = int(path.stem), torch.from_numpy(np.load(path))
            except (ValueError, EOFError) as error:
                raise GentkError(f"{path} is not a valid preview trace. Remove it.") from error
            yield step, trace
