"""Running a plugin's `gentk_migrate` hook on a stored file. Importing this needs no torch."""

from pathlib import Path
from typing import Any

from gentk.errors import GentkError
from gentk.registry.discovery import ModelPlugin
from gentk.runs.metadata import RunMetadata


def migrate_plugin_state(
    plugin: ModelPlugin, path: Path, record: RunMetadata, tensors: dict[str, Any] | None = None
) -> None:
    """Update `record` and `tensors`, read from `path`, to the plugin's format, in place.

    `tensors` has a checkpoint's names: a model file's need the prefix `model.`.
    """
    current_version = plugin.spec.format_version
    if record.plugin_format > current_version:
        raise GentkError(
            f"{path} has {record.model} format {record.plugin_format}, and the installed plugin"
            f" reads formats up to {current_version}. Upgrade {record.package}."
        )
    for version in range(record.plugin_format, current_version):
        plugin.hook.gentk_migrate(
            version=version,
            options=record.options,
            assets=record.assets,
            tensors={} if tensors is None else tensors,
        )
    record.plugin_format = current_version


def migrate_model_weights(
    plugin: ModelPlugin, path: Path, record: RunMetadata, weights: dict[str, Any]
) -> dict[str, Any]:
    """Update `record` in place, and return the migrated `weights` of a model file."""
    tensors = {f"model.{name}": tensor for name, tensor in weights.items()}
    migrate_plugin_state(plugin, path, record, tensors)
    return {
        name.removeprefix("model."): tensor
        for name, tensor in tensors.items()
        if name.startswith("model.")
    }
