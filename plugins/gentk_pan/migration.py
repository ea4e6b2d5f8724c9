"""Migration of stored runs and models."""

from typing import Any

from gentk.plugin import rename_tensors
from gentk_pan.options import get_default_beta2


def migrate_format_1(options: dict[str, Any], tensors: dict[str, Any]) -> None:
    """Update `options` and `tensors` in place to format 2."""
    options["beta2"] = get_default_beta2(options["critic"])
    options |= {"texture_transfer": False, "default_temporal_weight": 0.0}
    rename_tensors(
        tensors,
        {
            r"^(model\.|others\.|optimizer/)transformer\b": r"\1generator",
            r"^others\.critic\.critic\.": "others.discriminator.network.",
            r"^(others\.|optimizer/)critic\b": r"\1discriminator",
            r"^others\.pairing\.": "others.style_encoder.",
        },
    )
