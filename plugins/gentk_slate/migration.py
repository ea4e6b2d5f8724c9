"""Migration of format-1 files."""

from typing import Any

from gentk.plugin import rename_tensors

_RENAMES = {
    r"(?<=[./])tokeniser(?=[./])": "tokenizer",
    r"\.tokenizer\.mend\.": ".tokenizer.refiner.",
    r"\.read_slots\.": ".slot_projection.",
    r"\.head\.read\.": ".head.embedding.",
    r"\.head\.correct\.": ".head.correction.",
    r"\.decoder\.paint\.": ".decoder.cnn.",
    r"\.encoder\.prepare\.": ".encoder.input_mlp.",
    r"^model\.start\.": "model.initializer.",
    r"\.log_deviation$": ".log_std",
    r"\.first_slot\.": ".projection.",
    r"\.glimpse\.read\.": ".glimpse.projection.",
    r"\.sprites\.wash\.": ".sprites.background.",
    r"\.library\.maps$": ".library.attention_maps",
    r"\.library\.concept$": ".library.concept_ids",
    r"\.library\.fit$": ".library.similarities",
}


def migrate_format_1(options: dict[str, Any], tensors: dict[str, Any]) -> None:
    """Rename `tensors`, and add the `options` that select format 1's behavior, in place."""
    rename_tensors(tensors, _RENAMES)
    uses_sprites = options["sprites"] and options["seeding"] and options["encoder"] == "cnn"
    options["beta2"] = 0.98 if uses_sprites else 0.999
    options |= {"input_norm": False, "lr_schedule": "linear", "refine_masks": False}
