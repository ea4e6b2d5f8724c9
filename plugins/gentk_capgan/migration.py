"""Updates stored runs and models to the current format."""

from typing import Any

from gentk.plugin import rename_tensors

_GENERATOR = r"^(model\.(?:likelihood|adversarial))"
_FORMAT_1_RENAMES = {
    r"^model\.features\.centre$": "model.features.mean",
    r"^model\.features\.spread$": "model.features.std",
    _GENERATOR + r"\.opening\.": r"\1.initial_projection.",
    _GENERATOR + r"\.view\.": r"\1.image_projection.",
    _GENERATOR + r"\.out\.": r"\1.output.",
    _GENERATOR + r"\.lift$": r"\1.rarity_weight",
    r"^model\.discriminator\.reader\.": "model.discriminator.lstm.",
    r"^model\.discriminator\.sentence\.": "model.discriminator.caption_projection.",
    r"^model\.discriminator\.image\.": "model.discriminator.image_projection.",
    r"^others\.referee\.form$": "others.gate.statistics",
    r"^optimizer/critic/": "optimizer/discriminator/",
    r"^optimizer/lift/": "optimizer/rarity/",
}


def migrate_format_1(
    options: dict[str, Any], assets: dict[str, Any], tensors: dict[str, Any]
) -> None:
    options.update(
        decay_epochs=0,
        l2_weight=0.0,
        matching_boost=True,
        matched_probability=None,
        gate="running",
        repetition_penalty=0.0,
        word_components=0,
    )
    assets.update(max_length=options["length"], tokenizer_version=1)
    rename_tensors(tensors, _FORMAT_1_RENAMES)
    if (mean := tensors.get("model.features.mean")) is not None:  # an unfitted novelty detector
        tensors.update({f"model.novelty.{key}": mean.new_empty(0) for key in ("mean", "precision")})
