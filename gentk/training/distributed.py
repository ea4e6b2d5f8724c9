"""The processes of one run, as `torchrun` starts them. With one process, each method is a no-op."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta

import safetensors.torch
import torch
from torch import Tensor, distributed
from torch.distributed import FileStore  # type: ignore[attr-defined]

from gentk.errors import GentkError
from gentk.plugin.settings import STORE_PATH_VARIABLE
from gentk.runs.serialization import Tensors, copy_to_cpu

#: The other ranks wait in a collective while rank 0 runs a Task, which can take hours. A process
#: that dies closes its sockets, which ends the wait at once.
COLLECTIVE_TIMEOUT = timedelta(days=7)


@dataclass(frozen=True)
class DistributedContext:
    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this is rank 0, which alone writes files and emits events."""
        return self.rank == 0

    def get_local_slice(self, count: int) -> slice:
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def reduce_weighted_sum(self, tensors: Sequence[Tensor], weight: float) -> None:
        """Replace each tensor by its sum over processes, weighted by each one's `weight`."""
        if self.size == 1 or not tensors:
            return
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors]).mul_(weight)
        distributed.all_reduce(flat)
        for tensor, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(part.view(tensor.shape))

    def reduce_max(self, *values: float) -> list[float]:
        """Return each value's maximum over processes. Gloo reduces it, so no GPU synchronizes."""
        if self.size == 1:
            return list(values)
        packed = torch.tensor(values, dtype=torch.float64)
        distributed.all_reduce(packed, distributed.ReduceOp.MAX)
        return packed.tolist()

    @contextlib.contextmanager
    def broadcast_errors(self) -> Iterator[None]:
        """Raise a `GentkError` from rank 0 in every process."""
        message = ""
        try:
            yield
        except GentkError as error:
            message = str(error)
        if message := self.broadcast_text(message):
            raise GentkError(message)

    def broadcast_text(self, text: str) -> str:
        return self._broadcast_bytes(text.encode(errors="surrogatepass")).decode(
            errors="surrogatepass"
        )

    def broadcast_tensors(self, tensors: Tensors) -> Tensors:
        if self.size == 1:
            return tensors
        serialized = safetensors.torch.save(copy_to_cpu(tensors) if self.is_main_process else {})
        return safetensors.torch.load(self._broadcast_bytes(serialized))

    def _broadcast_bytes(self, content: bytes) -> bytes:
        (length,) = self.reduce_max(len(content) if self.is_main_process else 0)
        if self.size == 1 or not length:
            return content
        buffer = bytearray(content if self.is_main_process else int(length))
        distributed.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), src=0)
        return bytes(buffer)


@contextlib.contextmanager
def join_process_group(device: torch.device) -> Iterator[DistributedContext]:
    if os.environ.get("WORLD_SIZE", "1") == "1":
        yield DistributedContext()
        return
    context = DistributedContext(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]))
    store_path = os.environ.get(STORE_PATH_VARIABLE)  # a path: torch does not unquote a file:// URL
    distributed.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
        store=FileStore(store_path, context.size) if store_path else None,
        timeout=COLLECTIVE_TIMEOUT,
        world_size=context.size,
        rank=context.rank,
    )
    try:
        yield context
    except RuntimeError as error:
        if isinstance(error, distributed.DistError) or "gloo" in str(error):
            raise GentkError("Another process of this run has stopped.") from error
        raise
    finally:
        distributed.destroy_process_group()
