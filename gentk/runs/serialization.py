"""Safetensors files that stand alone, carry a checksum and are replaced atomically."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from gentk.errors import GentkError
from gentk.runs.directory import write_atomically
from gentk.runs.metadata import RunMetadata, build_damage_error, read_header, read_metadata
from gentk.runs.migrations import FORMAT_VERSION, migrate_tensor_names

Tensors = dict[str, Tensor]
_ROW_INDEX_PREFIX = "gentk_rows/"


def save_file(path: Path, tensors: Mapping[str, Tensor], metadata: RunMetadata) -> None:
    save_cpu_tensors(path, copy_to_cpu(tensors), metadata)


def save_cpu_tensors(path: Path, cpu_tensors: Tensors, metadata: RunMetadata) -> None:
    """Save the result of `copy_to_cpu` without copying it again."""
    metadata_json = metadata.to_json()
    cpu_tensors = cpu_tensors | {
        _ROW_INDEX_PREFIX + name: torch.from_numpy(array)
        for name, array in metadata.row_index.items()
    }
    header = {
        "gentk_format": str(FORMAT_VERSION),
        "gentk_record": metadata_json,
        "gentk_sha256": _compute_checksum(cpu_tensors, metadata_json),
    }
    write_atomically(path, safetensors.torch.save(cpu_tensors, header))


def load_file(path: Path) -> tuple[Tensors, RunMetadata]:
    metadata, header = read_metadata(path), read_header(path)
    # Read, not mapped: a trainer may replace the file while these tensors are in use.
    tensors = safetensors.torch.load_file(path, backend="pread")
    if _compute_checksum(tensors, header["gentk_record"]) != header["gentk_sha256"]:
        raise build_damage_error(path, "its checksum does not match")
    for name in select_prefixed(_ROW_INDEX_PREFIX, tensors):
        metadata.row_index[name] = tensors.pop(_ROW_INDEX_PREFIX + name).numpy()
    current_names = migrate_tensor_names(int(header["gentk_format"]), tensors)
    return {current_names[name]: tensor for name, tensor in tensors.items()}, metadata


def copy_to_cpu(tensors: Mapping[str, Tensor]) -> Tensors:
    """Safetensors takes neither channels-last nor tied tensors."""
    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def load_weights(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load a state dict. Buffers take the stored shape, since some are sized late."""
    for name, buffer in module.named_buffers():
        if name in tensors and tensors[name].shape != buffer.shape:
            set_buffer(module, name, buffer.new_empty(tensors[name].shape))
    module.load_state_dict(tensors)


def exclude_frozen_parameters(module: nn.Module) -> None:
    """Omit the parameters that are now frozen from `module`'s state dict, and never load them."""
    parameters = module.named_parameters(remove_duplicate=False)
    frozen_names = [name for name, parameter in parameters if not parameter.requires_grad]

    def remove_frozen(module: nn.Module, state: Tensors, prefix: str, _metadata: object) -> None:
        for name in frozen_names:
            if module.get_parameter(name).requires_grad:
                raise GentkError(
                    f"{prefix}{name} was frozen by gentk_build, so it is not stored, but it now"
                    " requires a gradient. Unfreeze it in gentk_build."
                )
            del state[prefix + name]

    def restore_frozen(module: nn.Module, state: Tensors, prefix: str, *_: object) -> None:
        state.update({prefix + name: module.get_parameter(name) for name in frozen_names})

    module.register_state_dict_post_hook(remove_frozen)
    module.register_load_state_dict_pre_hook(restore_frozen)


def set_buffer(module: nn.Module, name: str, value: Tensor) -> None:
    owner, _, leaf = name.rpartition(".")
    setattr(module.get_submodule(owner), leaf, value)


def select_prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }


def _compute_checksum(tensors: Tensors, metadata_json: str) -> str:
    digest = hashlib.sha256(metadata_json.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
