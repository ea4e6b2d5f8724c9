"""Updating stored runs and models from format 1 to format 2."""

from typing import Any

from gentk.plugin import rename_tensors

_ASSET_RENAMES = {"centre": "point_mean", "scale": "point_std"}
_TENSOR_RENAMES = {
    r"^others\.critic\.waves$": "others.discriminator.frequencies",
    r"^others\.critic\.": "others.discriminator.",
    r"^optimizer/critic/": "optimizer/discriminator/",
    r"^others\.pairing\.": "others.latent_encoder.",
    r"^others\.population\.origins$": "others.population.last_mutations",
    r"^model\.target$": "model.reference_points",
}


def migrate_format_1(
    options: dict[str, Any], assets: dict[str, Any], tensors: dict[str, Any]
) -> None:
    if options["architecture"] == "perceptron":
        options["discriminator_beta1"] = 0.0
        tensors.pop("others.critic.waves", None)  # it has no elements
    for old_name, new_name in _ASSET_RENAMES.items():
        if old_name in assets:
            assets[new_name] = assets.pop(old_name)
    rename_tensors(tensors, _TENSOR_RENAMES)
