"""The interface between the core and one training step of a plugin."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gentk.data import Rows
from gentk.nn.cuda_graphs import GraphCache
from gentk.runs.metadata import TrainingPosition
from gentk.runtime.batches import Batch, get_shuffled_indices, read_batch
from gentk.runtime.device import Runtime
from gentk.seeds import derive_seed
from gentk.training.distributed import DistributedContext


@dataclass
class Step:
    """One step of a `Stage`. torch's global generator is reseeded for each step and process."""

    _data: Rows
    _batch_size: int
    _seed: int
    _position: TrainingPosition | None
    _runtime: Runtime
    _distributed: DistributedContext
    #: The count of this step's updates that were skipped for a non-finite gradient.
    skipped: Tensor
    _micro_batch_index: int = 0
    _micro_batch_count: int = 1
    _resident_columns: Mapping[str, Tensor] | None = None
    _graphs: GraphCache | None = None
    #: The stage's schedules, evaluated for this step.
    lr_scales: Mapping[Optimizer, float | Tensor] = field(default_factory=dict)

    @property
    def index(self) -> int:
        """The step's index in its stage, from 0."""
        return self._get_position().step

    @property
    def progress(self) -> float:
        """The completed fraction of the stage, in [0, 1)."""
        return self._get_position().progress

    @functools.cached_property
    def rng(self) -> torch.Generator:
        """A CPU generator that is identical in every process."""
        seed = derive_seed(self._seed, "shared", self._get_position().stage, self.index)
        return torch.Generator().manual_seed(seed)

    @property
    def fraction(self) -> float:
        """The fraction of this process's rows that is in this micro-batch."""
        local_rows = range(self._batch_size)[self._distributed.get_local_slice(self._batch_size)]
        return len(local_rows[self._micro_batch_slice]) / len(local_rows)

    def batch(self, *columns: str, size: int | None = None) -> Batch:
        """Read this process's part of the next `size` rows (default: the stage's batch size).

        Each call advances through the shuffled data. No `columns` means all of them.
        """
        position = self._get_position()
        start, size = position.rows_read, max(size or self._batch_size, self._distributed.size)
        position.rows_read += size
        indices = get_shuffled_indices(len(self._data), self._seed, start, size)
        indices = indices[self._distributed.get_local_slice(size)][self._micro_batch_slice]
        return read_batch(
            self._data, indices, self._runtime.device, columns, self._resident_columns
        )

    def mean(self, value: Tensor) -> Tensor:
        """Reduce a mean over this process's rows to the mean over all. Branch only on these."""
        reduced = value.detach().float().clone()
        self._distributed.reduce_weighted_sum([reduced], self._rank_weight)
        return reduced

    def run_captured[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Return `function(step, *arguments)`, replayed as a CUDA graph where possible.

        `function` must be the same method or function on every step, and may call `update` and
        `mean`. Pass it all that varies: see `GraphCache`. No gradient crosses the call.
        """
        if self._graphs is None:
            return function(self, *arguments)

        def call_function(lr_scales: dict[Optimizer, Tensor], *arguments: Any) -> tuple[T, Tensor]:
            step = copy.copy(self)
            step._position = step._graphs = None
            step.lr_scales, step.skipped = lr_scales, torch.zeros_like(self.skipped)
            return function(step, *arguments), step.skipped

        result, skipped = self._graphs.run_captured(
            call_function, dict(self.lr_scales), *arguments, key=function
        )
        self.skipped += skipped
        return result

    def update(
        self,
        optimisers: Optimizer | Sequence[Optimizer],
        loss: Tensor | Iterable[Tensor],
        *,
        rate: float | Tensor = 1.0,
        clip: float | None = None,
        clip_norm: float = 2.0,
        keep_graph: bool = False,
    ) -> Tensor:
        """Backpropagate `loss`, average over processes, and step unless the gradient is non-finite.

        Args:
            optimisers: Only their parameters receive gradients.
            loss: A scalar, or scalars that share no graph, each freed before the next is made.
            rate: Multiplies the learning rates for this update, on top of `Stage.schedule`.
            clip: The maximum `clip_norm`-norm of the gradient.
            keep_graph: Keep the autograd graph for another backward pass.

        Returns:
            The detached sum of the loss terms.
        """
        terms, parameters = [], _list_parameters(optimisers)
        for term in [loss] if isinstance(loss, Tensor) else loss:
            terms.append(term.detach())
            with torch.autocast(self._runtime.device.type, enabled=False):
                weighted = term if self._micro_batch_count == 1 else term * self.fraction
                weighted.backward(inputs=parameters, retain_graph=keep_graph)
        if self._micro_batch_index == self._micro_batch_count - 1:
            self.apply_gradients(optimisers, rate=rate, clip=clip, clip_norm=clip_norm)
        return functools.reduce(torch.add, terms)

    def apply_gradients(
        self,
        optimizers: Optimizer | Sequence[Optimizer],
        *,
        rate: float | Tensor = 1.0,
        clip: float | None = None,
        clip_norm: float = 2.0,
    ) -> None:
        """Run `update` without its backward pass, on gradients that are already in `grad`."""
        parameters, foreach = _list_parameters(optimizers), self._runtime.device.type != "mps"
        with torch.autocast(self._runtime.device.type, enabled=False):
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            self._distributed.reduce_weighted_sum(gradients, self._rank_weight)
            norm = torch.nn.utils.get_total_norm(gradients, clip_norm, foreach=foreach)
            if clip:
                torch.nn.utils.clip_grads_with_norm_(parameters, clip, norm, foreach=foreach)
            is_nonfinite = norm.isfinite().logical_not().float()
            self.skipped += is_nonfinite
            for optimizer in _list_optimizers(optimizers):
                _step_optimizer(optimizer, rate * self.lr_scales.get(optimizer, 1.0), is_nonfinite)
                optimizer.zero_grad()

    @property
    def _micro_batch_slice(self) -> slice:
        return slice(self._micro_batch_index, None, self._micro_batch_count)

    @property
    def _rank_weight(self) -> float:
        local_rows = self._distributed.get_local_slice(self._batch_size)
        return float((local_rows.stop - local_rows.start) / self._batch_size)

    def _get_position(self) -> TrainingPosition:
        if self._position is None:
            raise TypeError(
                "A captured function cannot use step.batch, index, progress or rng: a replay would"
                " repeat their values. Pass the values to run_captured as arguments."
            )
        return self._position


def _list_optimizers(optimizers: Optimizer | Sequence[Optimizer]) -> Sequence[Optimizer]:
    return [optimizers] if isinstance(optimizers, Optimizer) else optimizers


def _list_parameters(optimizers: Optimizer | Sequence[Optimizer]) -> list[Tensor]:
    return [
        parameter
        for optimizer in _list_optimizers(optimizers)
        for group in optimizer.param_groups
        for parameter in group["params"]
    ]


def _step_optimizer(optimizer: Optimizer, lr_scale: float | Tensor, is_nonfinite: Tensor) -> None:
    skips_on_device = is_nonfinite.is_cuda and optimizer.defaults.get("fused")
    if skips_on_device:  # GradScaler's protocol: the kernel skips, and the host does not wait
        optimizer.found_inf = is_nonfinite  # type: ignore[attr-defined]
    elif is_nonfinite:
        return
    for group in optimizer.param_groups:
        learning_rate = lr_scale * group.setdefault("initial_lr", group["lr"])
        group["lr"] = learning_rate if skips_on_device else float(learning_rate)
        if skips_on_device:
            group["capturable"] = torch.cuda.is_current_stream_capturing()
    optimizer.step()
