"""Time, arithmetic and memory, on any device."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

import psutil
import torch
from torch.utils.flop_counter import FlopCounterMode

from gentk.runtime.device import Runtime

_POLLING_SECONDS = 0.02


def get_synchronized_time(device: torch.device) -> float:
    """Wait for the queued kernels of `device`, and return `perf_counter`."""
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter()


def measure_matmul_flops(runtime: Runtime) -> float:
    """FLOP/s of a large product at the runtime's precision: the best within a second."""
    size, device = 8192 if runtime.device.type == "cuda" else 2048, runtime.device
    dtype = torch.bfloat16 if runtime.bf16 else torch.float32
    with runtime.apply_settings(training=True):
        a, b, product = torch.randn(3, size, size, dtype=dtype, device=device)
        timestamps = [get_synchronized_time(device)]
        while len(timestamps) < 3 or timestamps[-1] - timestamps[0] < 1:
            torch.mm(a, b, out=product)
            timestamps.append(get_synchronized_time(device))
    return 2 * size**3 / float(torch.tensor(timestamps, dtype=torch.float64).diff().min())


def create_flop_counter() -> FlopCounterMode:
    """Return torch's counter of products and convolutions, extended to fused RNN kernels."""

    def count_lstm_flops(x: Sequence[int], *weights: Sequence[int], **_: Any) -> int:
        return 2 * math.prod(x[:-1]) * sum(map(math.prod, weights[:2]))

    def count_cudnn_rnn_flops(
        x: Sequence[int], weights: Sequence[Sequence[int]], *_: Any, **__: Any
    ) -> int:
        return 2 * math.prod(x[:-1]) * sum(math.prod(w) for w in weights if len(w) == 2)

    aten = torch.ops.aten
    fused = {
        aten.mkldnn_rnn_layer: count_lstm_flops,
        aten.mkldnn_rnn_layer_backward: lambda *shapes, **_: 2 * count_lstm_flops(*shapes),
        aten._cudnn_rnn: count_cudnn_rnn_flops,
        aten._cudnn_rnn_backward: lambda *shapes, **_: 2 * count_cudnn_rnn_flops(*shapes),
    }
    counter = FlopCounterMode(display=False, custom_mapping=fused)
    counter.mod_tracker = _NoModules()  # type: ignore[assignment]
    return counter


class _NoModules(contextlib.nullcontext[None]):
    """Counting by module hooks into the backward pass, which `torch.autograd.grad` rejects."""

    parents = frozenset({"Global"})


class PeakMemory:
    """The peak bytes since the last `pop_peak`: of tensors on CUDA, or else the process's RSS."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._process, self._peak_bytes = device, psutil.Process(), 0

    @contextlib.contextmanager
    def monitor_memory(self) -> Iterator[None]:
        def poll_memory() -> None:
            while not done.wait(_POLLING_SECONDS):
                self._sample_rss()

        done, thread = threading.Event(), threading.Thread(target=poll_memory)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def pop_peak(self) -> int:
        if self._device.type == "cuda":
            peak_bytes = torch.cuda.max_memory_allocated(self._device)
            torch.cuda.reset_peak_memory_stats(self._device)
            return peak_bytes
        self._sample_rss()
        peak_bytes, self._peak_bytes = self._peak_bytes, 0
        return peak_bytes

    def _sample_rss(self) -> None:
        self._peak_bytes = max(self._peak_bytes, self._process.memory_info().rss)
