"""Initializing a run from the weights of another model."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gentk.api.migration import migrate_model_weights, migrate_plugin_state
from gentk.api.model_files import drop_remote_source, locate_model
from gentk.errors import GentkError
from gentk.registry.discovery import ModelPlugin
from gentk.runs import serialization

_ABSENT_FROM_PARENT = "absent from the stored network"


class ParentModel:
    """The model that `--init` names.

    At a larger `size`, the model may gain layers, and a training-only network may change in any
    layer. Those keep their initial weights, and `notify` receives their names.
    """

    def __init__(
        self, plugin: ModelPlugin, path: Path, size: int, notify: Callable[[str], None]
    ) -> None:
        self._path, (self._run, self._file) = path, locate_model(path)
        weights, self.metadata = serialization.load_file(self._file)
        drop_remote_source(self.metadata, self._run)
        self._weights = migrate_model_weights(plugin, self._file, self.metadata, weights)
        self._plugin, self._notify = plugin, notify
        self._is_enlarged = size > self.metadata.options["size"]

    def merge_assets(self, assets: dict[str, Any]) -> dict[str, Any]:
        """Return `assets`, with every list of strings appended to the parent's, without repeats."""

        def merge_values(old: Any, new: Any) -> Any:
            if isinstance(old, dict) and isinstance(new, dict):
                return {key: merge_values(old.get(key), value) for key, value in new.items()}
            if isinstance(old, list) and all(isinstance(item, str) for item in (*old, *new)):
                return list(dict.fromkeys([*old, *new]))
            return new

        return dict(merge_values(self.metadata.assets, assets))

    def initialize_model(self, model: nn.Module, assets: Mapping[str, Any]) -> None:
        """Copy the parent's weights into `model`, and release them. Call this once."""
        may_grow = assets != self.metadata.assets
        mismatches = _copy_tensors(model, self._weights, may_grow=may_grow)
        self._check_mismatches(mismatches, set(mismatches.values()) == {_ABSENT_FROM_PARENT})
        self._weights.clear()

    def initialize_training_networks(self, networks: nn.Module) -> None:
        """Copy the weights of `Plan.networks`, which only a run's checkpoint has."""
        if self._file == self._run.model and self._run.checkpoint.exists():
            tensors, metadata = serialization.load_file(self._run.checkpoint)
            migrate_plugin_state(self._plugin, self._run.checkpoint, metadata, tensors)
            mismatches = _copy_tensors(
                networks, serialization.select_prefixed("others.", tensors), may_grow=True
            )
            # A training-only buffer may be sized by the data, and is then recomputed.
            for name, _ in networks.named_buffers():
                mismatches.pop(name, None)
            self._check_mismatches(mismatches, is_growth=True)

    def _check_mismatches(self, mismatches: Mapping[str, str], is_growth: bool) -> None:
        if mismatches and is_growth and self._is_enlarged:
            layers = dict.fromkeys(name.rpartition(".")[0] for name in mismatches)
            self._notify(f"New layers for the larger --size: {', '.join(layers)}")
            return
        for name, difference in mismatches.items():
            raise GentkError(
                f"--init {self._path} has other networks: {name} differs in size ({difference})."
                " Leave out the flags that change their sizes."
            )


@torch.no_grad()
def _copy_tensors(
    network: nn.Module, stored: Mapping[str, Tensor], *, may_grow: bool
) -> dict[str, str]:
    """Copy the tensors that fit, and return the mismatch of every other one by name.

    With `may_grow`, a table that has gained rows gets its first rows.
    """
    state = network.state_dict()
    mismatches = {name: "absent from the new network" for name in stored if name not in state}
    for name, new in state.items():
        if not new.numel():  # an empty buffer is filled from the new data
            continue
        if (old := stored.get(name)) is None:
            mismatches[name] = _ABSENT_FROM_PARENT
        elif old.shape == new.shape:
            new.copy_(old)
        elif may_grow and old.shape[1:] == new.shape[1:] and old.numel() < new.numel():
            new[: len(old)] = old
        else:
            mismatches[name] = f"{list(old.shape)} stored, {list(new.shape)} requested"
    return mismatches
