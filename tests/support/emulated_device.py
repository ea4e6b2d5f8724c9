"""An emulated accelerator: CPU tensors that report another device, and obey its rules.

Fake and meta tensors have no values, so no training loop or metric can run on them. Here a flag on
a tensor's storage marks it as being on `DEVICE`, and mixing it with a CPU tensor raises an error.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from gentk.runtime import device as runtime

DEVICE = torch.device("mps")  # unlike CUDA, it needs no streams or pinned memory
#: These accept CPU tensors beside a first argument on the device.
_INDEXING = {"__getitem__", "__setitem__", "_pack_padded_sequence", "_pad_packed_sequence"}
_CROSS_DEVICE = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}


def is_on_device(value):
    has_storage = isinstance(value, Tensor) and not value.is_sparse  # sparse ones stay on the CPU
    return has_storage and hasattr(value.untyped_storage(), "is_on_device")


def mark_on_device(outputs):
    for output in pytree.tree_leaves(outputs):
        if isinstance(output, Tensor):
            output.untyped_storage().is_on_device = True
    return outputs


def get_device_type(value):
    if isinstance(value, Tensor):
        return DEVICE.type if is_on_device(value) else "cpu"
    if isinstance(value, str | torch.device) and str(value).startswith((DEVICE.type, "cpu")):
        return torch.device(value).type
    return None


def transfer_tensor(tensor, *args, **kwargs):
    arguments = [*args, *kwargs.values()]
    target = next(filter(None, map(get_device_type, arguments)), get_device_type(tensor))
    dtypes = [getattr(x, "dtype", x) for x in arguments if isinstance(x, Tensor | torch.dtype)]
    result = tensor.to(
        dtype=next(iter(dtypes), tensor.dtype),
        copy=kwargs.get("copy", False) or target != get_device_type(tensor),
        memory_format=kwargs.get("memory_format", torch.preserve_format),
    )
    return result if target == "cpu" else mark_on_device(result)


class EmulatedDevice(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__":
            name = function.__self__.__name__
            if name in ("device", "is_cpu") and is_on_device(args[0]):
                return DEVICE if name == "device" else False
        if name in ("to", "type_as", "cpu"):
            return transfer_tensor(*args, *(["cpu"] if name == "cpu" else []), **kwargs)
        if name in _CROSS_DEVICE:
            return function(*args, **kwargs)

        leaves = pytree.tree_leaves((args, kwargs))
        has_device_input = any(map(is_on_device, leaves))
        if target := get_device_type(kwargs.get("device")):
            kwargs["device"] = "cpu"
            outputs = function(*args, **kwargs)
            if name == "as_tensor":
                return transfer_tensor(outputs, target)
        else:
            target = DEVICE.type if has_device_input else "cpu"
            if has_device_input and not kwargs.get("force"):  # `numpy(force=True)` copies
                self._check_inputs(name, args, leaves)
            outputs = function(*args, **kwargs)
        if target == "cpu":
            return outputs
        if any(isinstance(leaf, torch.Generator) for leaf in leaves):
            raise RuntimeError(f"{name} received a CPU generator for a tensor on the device")
        if name in ("_pack_padded_sequence", "_pad_packed_sequence"):  # lengths stay on the CPU
            return mark_on_device(outputs[0]), outputs[1]
        return mark_on_device(outputs)

    def _check_inputs(self, name, args, leaves):
        if name in ("numpy", "__array__"):
            raise TypeError("numpy received a tensor on the device")
        if name in _INDEXING and is_on_device(args[0]):
            # Assignment to a slice copies across devices, and to tensor indices it does not.
            has_tensor_index = any(isinstance(x, Tensor) for x in pytree.tree_leaves(args[1]))
            leaves = args[2:] if has_tensor_index else []
        elif name in ("lstm", "gru") and isinstance(args[1], Tensor):  # a packed sequence
            leaves = [leaf for leaf in leaves if leaf is not args[1]]
        if any(isinstance(x, Tensor) and x.ndim and not is_on_device(x) for x in leaves):
            raise RuntimeError(f"{name} received tensors on both the CPU and the device")


def install_device(set_attribute):
    """Make `--device mps` available. Commands must then run under `EmulatedDevice`."""
    set_attribute(runtime, "_resolve_device", torch.device)
    set_attribute(torch.mps, "get_rng_state", lambda device: torch.get_rng_state())
    set_attribute(torch.mps, "set_rng_state", lambda state, device: torch.set_rng_state(state))
    set_attribute(runtime.Runtime, "get_data_memory_budget", lambda _: 2**30)
