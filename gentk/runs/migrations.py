"""Migrations of the core's stored keys, from any released format to `FORMAT_VERSION`.

A plugin migrates its own options, assets and tensors: see `gentk.api.migration`.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Any

FORMAT_VERSION = 2
_POSITION_RENAMES = {
    "rows_drawn": "rows_read",
    "stage_began": "stage_start_seconds",
    "all_steps": "total_steps",
}
#: Format 1's names in the core's modules, which lie under any prefix in a plugin's networks. Each
#: entry has the name that identifies such a module, then the old and new name of one of its parts.
_MODULE_RENAMES = (
    ("from_known", "centre", "mean"),  # PrincipalNoise
    ("from_known", "from_known", "condition_weights"),
    ("mix.0.1.running_mean", "draw.", "output."),  # LightUNet
    ("mix.0.1.running_mean", "steer.", "modulation."),
)


def migrate_metadata(version: int, metadata: dict[str, Any]) -> None:
    """Update the JSON `metadata` of a file of format `version` in place."""
    if version < 2:
        metadata["plugin_format"] = 1
        metadata["data"]["reading"]["reader_version"] = 1
        position = metadata["position"]
        for old_name, new_name in _POSITION_RENAMES.items():
            position[new_name] = position.pop(old_name)
        created = datetime.fromisoformat(metadata["created"])
        metadata["data"]["reading"]["output_cutoff_time"] = created.timestamp()


def migrate_tensor_names(version: int, names: Collection[str]) -> dict[str, str]:
    """Return the current name of each of the tensor `names` in a file of format `version`."""
    current_names = {name: name for name in names}
    if version < 2:
        renames = {"optimiser/": "optimizer/"}
        for marker, old_part, new_part in _MODULE_RENAMES:
            for name in names:
                if f".{name}".endswith(f".{marker}"):
                    prefix = name.removesuffix(marker)
                    renames[prefix + old_part] = prefix + new_part
        for old_prefix, new_prefix in renames.items():
            for name in names:
                if name.startswith(old_prefix):
                    current_names[name] = new_prefix + name.removeprefix(old_prefix)
    return current_names
