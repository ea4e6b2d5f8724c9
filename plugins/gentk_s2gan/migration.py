"""Migration of stored runs and models."""

from typing import Any

from gentk.plugin import rename_tensors
from gentk_s2gan.options import get_default_beta2


def migrate_format_1(options: dict[str, Any], tensors: dict[str, Any]) -> None:
    """Update `options` and `tensors` in place to format 2."""
    options["beta2"] = get_default_beta2(options["architecture"])
    options["joint_sit_out"] = False
    options["structure_generator"] = "decoder"
    rename_tensors(
        tensors,
        {
            r"^others\.live\.": "others.generators.",
            r"(\.generators\.|^optimizer/)whole\b": r"\1baseline",
            r"\.structure\.maps\.": ".structure.decoder.",
            r"discriminator\.light\.": "discriminator.network.",
            r"^others\.map_fcn\.read\.": "others.feature_fcn.projections.",
            r"^others\.map_fcn\.": "others.feature_fcn.",
            r"^optimizer/(image|structure)_critic/": r"optimizer/\1_discriminator/",
        },
    )
