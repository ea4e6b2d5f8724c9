"""Opening a model file, which may be untrusted, or a pretrained model that has none."""

import dataclasses
import math
import os
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gentk.api.bases import build_network, list_weight_files, resolve_bases
from gentk.api.migration import migrate_model_weights
from gentk.api.model import Model
from gentk.api.model_files import (
    PRETRAINED_PREFIX,
    drop_remote_source,
    get_placeholder_run,
    locate_model,
)
from gentk.api.run_config import get_plugin_for_run
from gentk.data.reading import Reading
from gentk.errors import GentkError
from gentk.plugin.options import get_option_specs, resolve_options
from gentk.plugin.settings import BaseSettings, HardwareSettings
from gentk.plugin.spec import DataSummary
from gentk.registry.discovery import get_registry
from gentk.runs import serialization
from gentk.runs.metadata import RunMetadata, TrainingData, TrainingPosition, build_damage_error
from gentk.runtime.device import Runtime
from gentk.seeds import derive_seed

_ALLOCATORS = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn, torch.full)
_MAX_UNSTORED_VALUES = 2**26  # for tables that a network computes, and so does not store


def load(
    path: str | os.PathLike[str],
    *,
    device: str = "auto",
    precision: str = "auto",
    base: str | os.PathLike[str] | Sequence[str] = (),
) -> Model:
    """Open a run, an export, a model file, hub:OWNER/NAME[@REVISION] or pretrained:MODEL.

    `base` is the value of `--base`: a directory or repository in place of a pretrained base.
    """
    hardware = resolve_options(HardwareSettings, {"device": device, "precision": precision})
    runtime = Runtime.from_settings(hardware, training=False)
    base_flags = resolve_options(BaseSettings, {"base": base}).base
    if (reference := os.fspath(path)).startswith(PRETRAINED_PREFIX):
        return _load_pretrained(reference.removeprefix(PRETRAINED_PREFIX), base_flags, runtime)

    run, file = locate_model(path)
    tensors, metadata = serialization.load_file(file)
    drop_remote_source(metadata, run)
    plugin = get_plugin_for_run(metadata, file)
    tensors = migrate_model_weights(plugin, file, metadata, tensors)
    bases = resolve_bases(plugin.spec, base_flags, metadata, compute_digests=False)
    # A base has at most one value per byte.
    value_count = sum(tensor.numel() for tensor in tensors.values()) + sum(
        weights.stat().st_size for path in bases.values() for weights in list_weight_files(path)
    )
    try:
        options = resolve_options(plugin.spec.options, {}, metadata.options)
        allocation_limit = _AllocationLimit(4 * value_count + _MAX_UNSTORED_VALUES)
        with runtime.apply_settings(training=False), allocation_limit:
            network = build_network(plugin, options, metadata, bases)
        serialization.load_weights(network, tensors)
    except (GentkError, RuntimeError, LookupError, TypeError, ValueError) as error:
        detail = " ".join(str(error).split())[:200]
        raise build_damage_error(
            file, f"its header and weights do not fit {metadata.model}: {detail}"
        ) from error
    network = runtime.place_module(network).eval()
    return Model(network, options, metadata, run, file, plugin, runtime)


def _load_pretrained(name: str, base_flags: Sequence[str], runtime: Runtime) -> Model:
    """Build the model `name` without a run, with the options of the `fast` preset."""
    plugin = get_registry().get_model(name)
    spec = plugin.spec
    if not plugin.is_usable_untrained:
        raise GentkError(f"{name} has no pretrained weights. Train it: gentk train {name}")
    summary = DataSummary(rows=0, columns=spec.needs[0] if spec.needs else ())
    method = get_option_specs(spec.options)["method"].default
    options = resolve_options(spec.options, {}, spec.defaults("fast", method, summary))
    metadata = RunMetadata(
        model=name,
        package=plugin.package,
        plugin_format=spec.format_version,
        preset="fast",
        minutes=None,
        options=dataclasses.asdict(options),
        given={},
        init=None,
        assets={},
        data=TrainingData(
            source="",
            split=None,
            reading=dataclasses.asdict(Reading()),
            columns=list(summary.columns),
            rows=0,
            fingerprint="",
            held_out_split="",
            held_out_rows=0,
            held_out_fingerprint="",
        ),
        versions={},
        created=datetime.now(UTC).isoformat(),
        position=TrainingPosition(finished=True),
    )
    bases = resolve_bases(spec, base_flags, metadata, compute_digests=False)
    with runtime.apply_settings(training=False):
        runtime.set_seed(derive_seed(options.seed, "weights"))
        network = runtime.place_module(build_network(plugin, options, metadata, bases)).eval()
    return Model(
        network, options, metadata, get_placeholder_run("pretrained"), None, plugin, runtime
    )


class _AllocationLimit(TorchFunctionMode):
    """Raises when a header's options allocate far more values than the file stores."""

    def __init__(self, max_value_count: int) -> None:
        super().__init__()
        self._remaining_count = max_value_count

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _ALLOCATORS and str(kwargs.get("device")) != "meta":
            shape = args[0] if args else kwargs["size"]
            self._remaining_count -= math.prod(shape if isinstance(shape, Sequence) else args)
            if self._remaining_count < 0:
                raise GentkError("it asks for larger networks than it holds")
        return func(*args, **kwargs)
