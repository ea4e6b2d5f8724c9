"""Updates stored runs and models to the current format."""

from typing import Any

from gentk.plugin import rename_tensors

#: Format 1 derived these options from `architecture`.
_FORMAT_1_OPTIONS = {
    "light": {"beta1": 0.9, "beta2": 0.99, "discriminator_fraction": 0.25},
    "paper": {"beta1": 0.5, "beta2": 0.999, "discriminator_fraction": 1.0},
}
_FORMAT_1_RENAMES = {
    r"^others\.live\.": "others.online.",
    r"^others\.critic\.": "others.discriminator.",
    r"^optimizer/critic/": "optimizer/discriminator/",
    r"\.mapper\.nets\.": ".mapper.mlps.",
    r"\.generator\.tint\.": ".generator.modulation.",
}


def migrate_format_1(options: dict[str, Any], tensors: dict[str, Any]) -> None:
    options.update(_FORMAT_1_OPTIONS[options["architecture"]], joint_decoding=True)
    options.update(
        transfer=False, muon=False, weight_decay=0.0, rescale_probability=1.0, fixed_color="gray"
    )
    rename_tensors(tensors, _FORMAT_1_RENAMES)
