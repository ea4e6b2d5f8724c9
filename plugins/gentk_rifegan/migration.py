"""Updating stored options, assets and tensors to the current format."""

from typing import Any

from gentk.plugin import rename_tensors

_FORMAT_1_RENAMES = {
    r"^model\.text\.centre$": "model.text.mean",
    r"^model\.text\.spread$": "model.text.std",
    r"image_encoder\.regions\.": "image_encoder.region_projection.",
    r"image_encoder\.whole\.": "image_encoder.global_projection.",
    r"critic\.critic\.": "critic.network.",
    r"^(others\.|optimizer/)critic\b": r"\1discriminator",
    r"(scales\.\d)\.plain\.": r"\1.unconditional.",
    r"generator\.first\.": "generator.first_stage.",
    r"generator\.later\.": "generator.next_stages.",
    r"first_stage\.grow\.": "first_stage.up_blocks.",
    r"\.grow\.": ".up_block.",
    # Format 1 had an identity layer in each up block and each residual branch.
    r"(up_block|up_blocks\.\d)\.1\.(\w+)$": r"\1.0.\2",
    r"(up_block|up_blocks\.\d)\.2\.([a-z_]+)$": r"\1.1.\2",
    r"(residuals\.\d)\.3\.": r"\1.2.",
    r"(residuals\.\d)\.4\.": r"\1.3.",
    r"\.draw\.": ".to_rgb.",
    r"\.read\.": ".context_projection.",
    r"\.convolve\.": ".conv.",
    r"\.normalise\.": ".norm.",
    r"\.steer\.": ".modulation.",
}


def migrate_format_1(
    options: dict[str, Any], assets: dict[str, Any], tensors: dict[str, Any]
) -> None:
    options.update(beta2=0.999 if options["critic"] == "scales" else 0.99, always_calibrate=True)
    options.update(text_encoder="bilstm")
    assets.update(max_length=18, tokenizer_version=1)
    rename_tensors(tensors, _FORMAT_1_RENAMES)
