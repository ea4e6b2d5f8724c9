"""Writing checkpoints and snapshots of states that are known to be finite."""

import dataclasses

from gentk.errors import GentkError
from gentk.runs import serialization
from gentk.runs.directory import RunDirectory, retry_while_file_is_open
from gentk.runs.metadata import RunMetadata
from gentk.training.metrics_logger import MetricsLogger
from gentk.training.state import TrainingState


class CheckpointWriter:
    """Copies a state, and writes it only after the next step from it had finite gradients.

    The update that makes a model diverge is usually finite itself; the following one is not.
    """

    def __init__(
        self,
        run: RunDirectory | None,
        state: TrainingState,
        metadata: RunMetadata,
        logger: MetricsLogger,
    ) -> None:
        self._run, self._state, self._metadata, self._logger = run, state, metadata, logger
        self.pending: tuple[serialization.Tensors, RunMetadata] | None = None

    def capture_state(self) -> None:
        position, log = dataclasses.replace(self._metadata.position), self._logger.get_state()
        if self._run:
            metadata = dataclasses.replace(self._metadata, position=position, log=log)
            self.pending = serialization.copy_to_cpu(self._state.get_tensors()), metadata

    def write_pending(self) -> None:
        if not (self._run and self.pending):
            return
        (tensors, metadata), self.pending = self.pending, None
        position = metadata.position
        for name, tensor in tensors.items():
            if tensor.sum().isnan():
                symptom = f"tensor {name} contains NaN at step {position.total_steps}"
                raise build_divergence_error(symptom)
        # The model goes first, so that a finished checkpoint never stands beside an older model.
        if position.main_steps:
            weights = serialization.select_prefixed("model.", tensors)
            model_metadata = dataclasses.replace(metadata, log={})
            serialization.save_cpu_tensors(self._run.model, weights, model_metadata)
            if metadata.keep and not position.finished:
                self._run.snapshots.mkdir(exist_ok=True)
                path = self._run.get_snapshot_path(position.total_steps)
                serialization.save_cpu_tensors(path, weights, model_metadata)
                self._prune_snapshots(self._run, metadata.keep)
        serialization.save_cpu_tensors(self._run.checkpoint, tensors, metadata)

    def _prune_snapshots(self, run: RunDirectory, max_count: int) -> None:
        """Delete the snapshots that leave the smallest gaps, so that the rest span the run."""
        extension_steps = {budget["total_steps"] for budget in self._metadata.earlier_budgets}
        steps = [step for step in run.list_snapshot_steps() if step not in extension_steps]
        while len(steps) > max_count:
            bounds = [0, *steps, 2 * self._metadata.position.total_steps - steps[-2]]
            gaps = [after - before for before, after in zip(bounds, bounds[2:], strict=False)]
            retry_while_file_is_open(run.get_snapshot_path(steps.pop(gaps.index(min(gaps)))).unlink)


def build_divergence_error(symptom: str) -> GentkError:
    return GentkError(
        f"Training diverged: {symptom}. The run keeps its last finite checkpoint. Train again"
        " with a lower --learning-rate or with --precision fp32."
    )
