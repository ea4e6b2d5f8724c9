"""`metrics.jsonl`: one line of means for every few steps."""

import json
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gentk.events import Listener, Logged
from gentk.runs.metadata import TrainingPosition
from gentk.training.distributed import DistributedContext

STEPS_PER_LINE = 20


@dataclass(frozen=True)
class _PendingLine:
    stage: str
    step: int
    seconds: float
    step_count: int
    names: list[str]
    means: Tensor
    #: On a GPU, marks when `means` has reached the host.
    copy_event: torch.cuda.Event | None


class MetricsLogger:
    """Sums stay on the device, and a line is read only once its copy has arrived."""

    def __init__(
        self,
        path: Path | None,
        saved_state: Mapping[str, Any],
        distributed: DistributedContext,
        listener: Listener,
    ) -> None:
        self._path, self._distributed, self._listener = path, distributed, listener
        self._pending_lines: deque[_PendingLine] = deque()
        self._names: list[str] = saved_state.get("names", [])
        self._step_count: int = saved_state.get("steps", 0)
        self._sums = torch.tensor(saved_state["sums"]) if self._step_count else torch.zeros(())
        if path:  # lines written after the checkpoint are about to be written again
            with path.open("ab") as file:
                file.truncate(min(saved_state.get("bytes", 0), file.tell()))

    def add_step(
        self, stage: str, position: TrainingPosition, values: Mapping[str, Tensor]
    ) -> None:
        row = torch.stack([value.detach().float() for value in values.values()])
        self._distributed.reduce_weighted_sum([row], 1 / self._distributed.size)
        self._names = list(values)
        self._sums = row + self._sums.to(row.device) if self._step_count else row
        self._step_count += 1
        if position.step % STEPS_PER_LINE == 0 or position.progress == 1:
            means = (self._sums / self._step_count).to("cpu", non_blocking=row.is_cuda)
            copy_event = torch.cuda.current_stream().record_event() if row.is_cuda else None
            self._pending_lines.append(
                _PendingLine(
                    stage,
                    position.step,
                    position.seconds,
                    self._step_count,
                    self._names,
                    means,
                    copy_event,
                )
            )
            self._step_count = 0
        self.write_lines(wait=position.progress == 1)

    def write_lines(self, *, wait: bool) -> None:
        while self._pending_lines:
            line = self._pending_lines[0]
            if line.copy_event and not wait and not line.copy_event.query():
                return
            if line.copy_event:
                line.copy_event.synchronize()
            self._pending_lines.popleft()
            values = {
                name: float(f"{mean:.6g}") if math.isfinite(mean) else None
                for name, mean in zip(line.names, line.means.tolist(), strict=True)
            }
            values["skipped"] = round((values["skipped"] or 0) * line.step_count)  # a count
            seconds = round(line.seconds, 2)
            if self._path:
                location = {"stage": line.stage, "step": line.step, "seconds": seconds}
                with self._path.open("a", encoding="utf-8", newline="\n") as file:
                    file.write(json.dumps(location | values) + "\n")
            self._listener(Logged(line.stage, line.step, seconds, values))

    def get_state(self) -> dict[str, Any]:
        """Return what a resumed run needs in order to write the same lines."""
        self.write_lines(wait=True)
        return {
            "bytes": self._path.stat().st_size if self._path else 0,
            "names": self._names,
            "steps": self._step_count,
            "sums": self._sums.tolist(),
        }
