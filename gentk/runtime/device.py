"""The device and precision, and the settings under which they run fastest."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import nn

from gentk.errors import GentkError
from gentk.events import Listener, Notice
from gentk.plugin.settings import HardwareSettings


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    bf16: bool
    #: Whether `--device auto` selected MPS, so that an unsupported operation falls back to the CPU.
    may_fall_back: bool = False
    #: Why `--device auto` skipped a GPU, if it did.
    fallback_notice: str = ""

    @classmethod
    def from_settings(cls, hardware: HardwareSettings, *, training: bool) -> Self:
        """`auto` keeps sampling in fp32: bf16 rounds differently in batches of other sizes."""
        device, notice = _resolve_device(hardware.device), ""
        if device.type == "cuda" and (reason := _probe_cuda(device)):
            if hardware.device != "auto" or os.environ.get("WORLD_SIZE", "1") != "1":
                raise GentkError(f"torch cannot use {device}: {reason}. Give --device cpu.")
            notice = f"Using the CPU, since torch cannot use {device}: {reason}."
            device = torch.device("cpu")
        auto_bf16 = hardware.precision == "auto" and training and has_native_bf16(device)
        may_fall_back = device.type == "mps" and hardware.device == "auto"
        return cls(device, auto_bf16 or hardware.precision == "bf16", may_fall_back, notice)

    def should_fall_back(self, error: Exception) -> bool:
        """MPS lacks some operations and types, and torch's error then names MPS."""
        return self.may_fall_back and "MPS" in str(error)

    def run_with_cpu_fallback[T](self, function: Callable[["Runtime"], T], listener: Listener) -> T:
        if self.fallback_notice:
            listener(Notice(self.fallback_notice))
        try:
            return function(self)
        except (RuntimeError, TypeError) as error:
            if not self.should_fall_back(error):
                raise
            listener(Notice(f"Using the CPU, since MPS failed: {str(error).split('. ')[0]}"))
        return function(Runtime(torch.device("cpu"), bf16=False))

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def precision(self) -> str:
        return "bf16" if self.bf16 else "fp32"

    def __str__(self) -> str:
        threads = f", {torch.get_num_threads()} threads" if self.device.type == "cpu" else ""
        return f"{self.device}{threads}, {self.precision}"

    def place_module[M: nn.Module](self, module: M) -> M:
        for layer in module.to(self.device).modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
        return module

    def get_data_memory_budget(self) -> int:
        """Return the bytes of GPU memory for resident data. The networks' peak is still unknown."""
        return torch.cuda.mem_get_info(self.device)[0] // 10 if self.is_cuda else 0

    def autocast(self) -> torch.autocast:
        # While training, the cache would serve a weight's old value after an optimizer step.
        cache_enabled = not torch.is_grad_enabled()
        return torch.autocast(
            self.device.type, torch.bfloat16, self.bf16, cache_enabled=cache_enabled
        )

    def set_seed(self, seed: int) -> None:
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(seed)  # a hundredth of torch.manual_seed's time
        else:
            torch.manual_seed(seed)

    @contextlib.contextmanager
    def apply_settings(self, *, training: bool) -> Iterator[None]:
        """Apply the fast settings, then restore the caller's settings and random state."""
        with contextlib.ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            torch.set_default_dtype(torch.float32)
            stack.enter_context(torch.inference_mode(False))  # which also turns gradients on
            devices = [] if self.device.type == "cpu" else [self.device.index or 0]
            device_type = self.device.type if devices else "cuda"
            stack.enter_context(torch.random.fork_rng(devices, device_type=device_type))
            if self.is_cuda:
                stack.enter_context(torch.cuda.device(self.device))
                stack.enter_context(configure_cuda_backends(training=training, bf16=self.bf16))
            elif self.device.type == "cpu":
                stack.enter_context(_retain_freed_memory())
                if training:
                    stack.enter_context(_use_deterministic_algorithms())
            yield


@contextlib.contextmanager
def configure_cuda_backends(*, training: bool, bf16: bool) -> Iterator[None]:
    """Use TF32 in training only, and restore the caller's settings.

    cuDNN's autotuner stays off: it takes seconds in each stage, and `egan` gains nothing from it.
    Only `fp32_precision` is touched: torch raises an error if it is mixed with `allow_tf32`.
    """
    cudnn: Any = torch.backends.cudnn
    precision = "tf32" if training else "ieee"
    settings = [
        (cudnn.conv, "fp32_precision", precision),
        (cudnn.rnn, "fp32_precision", precision),
        # Under bf16, the products that remain in fp32 are those that need all its digits.
        (torch.backends.cuda.matmul, "fp32_precision", "ieee" if bf16 else precision),
    ]
    with contextlib.ExitStack() as stack:
        for backend, name, value in settings:
            stack.callback(setattr, backend, name, getattr(backend, name))
            setattr(backend, name, value)
        yield


@contextlib.contextmanager
def explain_out_of_memory(flags: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA's allocator has an error class of its own.
        is_allocation_failure = any(
            pattern in str(error) for pattern in ("CPUAllocator", "out of memory")
        )
        if is_allocation_failure or isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise GentkError(f"Out of memory. Lower {flags}.") from error
        raise


def has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    if device.type != "cpu":
        return False
    # oneDNN can be limited to an older instruction set, and then emulates bf16 slowly.
    allowed = os.environ.get("ONEDNN_MAX_CPU_ISA", "DEFAULT").upper()
    if not any(word in allowed for word in ("DEFAULT", "ALL", "BF16", "FP16", "AMX", "AVX10")):
        return False
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def _resolve_device(name: str) -> torch.device:
    available = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    local_gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    has_mps = torch.backends.mps.is_available()
    if name == "auto":
        is_single_process = os.environ.get("WORLD_SIZE", "1") == "1"
        name = "cuda" if available else "mps" if has_mps and is_single_process else "cpu"
    available += ["cpu", "mps"] if has_mps else ["cpu"]
    if (local_gpu if name == "cuda" else name) not in available:
        raise GentkError(f"--device {name} is not available. Choose from: {', '.join(available)}.")
    return torch.device(local_gpu if name == "cuda" else name)


def _probe_cuda(device: torch.device) -> str:
    """Return why a kernel cannot run on `device`, or "" if one can.

    NVML also lists a GPU whose driver is too old, or for which this build has no kernels.
    """
    try:
        torch.ones((), device=device).item()
    except (RuntimeError, AssertionError) as error:  # a CPU-only build raises AssertionError
        return str(error).strip().split("\n")[0].removesuffix(".")
    return ""


@contextlib.contextmanager
def _use_deterministic_algorithms() -> Iterator[None]:
    """Indexing's gradient is otherwise summed in whatever order the threads finish."""
    from torch.utils import deterministic

    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    fills_memory = deterministic.fill_uninitialized_memory  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True)
    deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
        deterministic.fill_uninitialized_memory = fills_memory  # type: ignore[attr-defined]


@contextlib.contextmanager
def _retain_freed_memory() -> Iterator[None]:
    """glibc returns large blocks to the kernel, so each step would page-fault them in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    trim_threshold, mmap_threshold, mmap_max = -1, -3, -4  # from malloc.h
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(mmap_max, 0)
    mallopt(trim_threshold, 2**31 - 1)
    try:
        yield
    finally:  # the values at which glibc's own adjustment settles
        mallopt(mmap_max, 65536)
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 64 << 20)
