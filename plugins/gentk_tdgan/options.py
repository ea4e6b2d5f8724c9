"""TD-GAN's options. The dataclass holds the `fast` values; the other presets are differences."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from gentk.plugin import DataSummary, GentkError, Preset, TrainOptions, option

_DEFAULT_TAGS = ("identity", "view", "light")
_NOT_TAGS = ("image", "source", "target", "mask", "depth", "normals", "captions", "point")


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["tdgan"] = option("tdgan", "The training method.")
    tags: str = option("", "The factors' columns, as in identity,view. The first names the object.")
    tagged_share: float = option(
        1.0, "Use the tags of only this fraction of the objects.", above=0, at_most=1
    )
    untagged: bool = option(True, "Train on rows that lack tags too.")

    architecture: Literal["light", "paper"] = option(
        "light", "Layers of R, G and D.", group="Networks"
    )
    width: int = option(
        16,
        "Channels of the highest-resolution feature maps.",
        at_least=4,
        at_most=256,
        group="Networks",
    )
    identity_size: int = option(
        128, "Size of the identity code.", at_least=1, at_most=4096, group="Networks"
    )
    sketch: int = option(
        4,
        "Channels of a feature map appended to the identity code.",
        at_least=0,
        at_most=64,
        group="Extensions",
    )
    code_size: int = option(
        32, "Size of the code of every other factor.", at_least=1, at_most=4096, group="Networks"
    )

    agreement: float = option(
        0.05, "λ₁: weight of the distance between image and tag codes.", at_least=0, group="Losses"
    )
    drawing: float = option(
        0.2, "λ₂: weight of reconstructing an image from its tags.", at_least=0, group="Losses"
    )
    adversarial: float = option(
        0.0002, "λ₃: weight of the adversarial loss.", at_least=0, group="Losses"
    )
    reconstruction: float = option(
        0.5,
        "Weight of reconstructing an untagged image from its codes.",
        at_least=0,
        group="Losses",
    )
    untagged_trains_g: bool = option(
        True, "Train the generator on the untagged reconstruction loss too.", group="Extensions"
    )
    cross: float = option(
        1.0,
        "Weight of translating between two images of one object.",
        at_least=0,
        group="Extensions",
    )
    transfer: bool = option(
        True,
        "Carry the input's appearance into the output by attention, a flow and a ratio image.",
        group="Extensions",
    )
    augment: bool = option(
        True,
        "Recolor and rescale both images of a training pair identically.",
        group="Augmentation",
    )
    fixed_color: Literal["dominant", "gray"] = option(
        "dominant",
        "The hue that --augment preserves: that of a batch's most frequent color, or gray.",
        group="Augmentation",
    )
    rescale_probability: float = option(
        0.4,
        "Probability that --augment also rescales a pair.",
        at_least=0,
        at_most=1,
        group="Augmentation",
    )
    joint_decoding: bool = option(
        True,
        "Pass image codes and tag codes through the generator as one batch.",
        group="Extensions",
    )
    average: bool = option(
        True, "Sample from an exponential moving average of the weights.", group="Extensions"
    )
    learning_rate: float = option(2e-3, "Adam's peak learning rate.", above=0, group="Optimization")
    muon: bool = option(
        True, "Train small weight matrices with Muon instead of Adam.", group="Optimization"
    )
    weight_decay: float = option(
        0.1, "Decoupled weight decay of R, g and G.", at_least=0, at_most=10, group="Optimization"
    )
    beta1: float = option(
        0.9,
        "Adam's β₁ for R, g and G. 0.5 with --architecture paper.",
        at_least=0,
        at_most=0.999,
        group="Optimization",
    )
    beta2: float = option(
        0.99,
        "Adam's β₂ for all networks. 0.999 with --architecture paper.",
        at_least=0,
        at_most=0.99999,
        group="Optimization",
    )
    discriminator_fraction: float = option(
        0.25,
        "Fraction of a batch passed to the discriminator. 1 with --architecture paper.",
        above=0,
        at_most=1,
        group="Optimization",
    )
    decay: float = option(
        0.6,
        "Final fraction of the run over which the learning rate falls linearly.",
        at_least=0,
        at_most=1,
        group="Optimization",
    )

    def __post_init__(self) -> None:
        self.require_power_of_two_size("tdgan")
        if len(set(self.tag_columns)) < len(self.tag_columns):
            raise GentkError(f"--tags {self.tags} names a column twice.")
        if not (self.drawing or self.cross):
            raise GentkError(
                "With --drawing 0 and --cross 0, no loss trains G on tags. Increase one."
            )
        if self.transfer and not (self.cross and len(self.tag_columns) != 1):
            raise GentkError(
                "--transfer trains on two images of one object, so it needs --cross above 0 and"
                " at least two --tags. Pass --no-transfer."
            )

    @property
    def tag_columns(self) -> list[str]:
        return _split_tags(self.tags)

    @property
    def factors(self) -> list[str]:
        """The identity factor, then the rest. With one other tag, the identity has no column."""
        tags = self.tag_columns
        identity_factor = tags[0] if len(tags) > 1 and "identity" not in tags else "identity"
        return [identity_factor, *(column for column in tags if column != identity_factor)]


def normalize_column_name(text: str) -> str:
    return re.sub(r"[\s-]+", "_", text.strip().casefold())


def _split_tags(text: str) -> list[str]:
    return [normalize_column_name(column) for column in text.split(",") if column.strip()]


def select_columns(options: Options, offered: tuple[str, ...]) -> tuple[str, ...]:
    tags = [column for column in offered if column not in _NOT_TAGS]
    missing = [column for column in options.tag_columns if column not in tags]
    if missing or not options.tag_columns:
        problem = f"The data has no tag {missing[0]}" if missing else "No tags are named"
        remedy = f"Give --tags from its columns: {', '.join(tags)}."
        if not tags:
            remedy = (
                "Add columns in a metadata.csv, or take them from file names with --name-pattern."
            )
        raise GentkError(f"{problem}. {remedy}")
    return ("image", *options.tag_columns)


_PAPER_ARCHITECTURE = {"beta1": 0.5, "beta2": 0.999, "discriminator_fraction": 1.0}
#: The defaults where G decodes from the codes alone.
_WITHOUT_TRANSFER = {
    "transfer": False,
    "steps": 5000,
    "batch_size": 32,
    "agreement": 0.004,
    "fixed_color": "gray",
    "rescale_probability": 1.0,
    "muon": False,
    "weight_decay": 0.0,
}
_CUDA_VALUES = {"batch_size": 64, "width": 32}
_PAPER = {
    "steps": 100_000,
    "size": 128,
    "batch_size": 50,
    "architecture": "paper",
    "width": 64,
    "identity_size": 1024,
    "sketch": 0,
    "code_size": 512,
    "agreement": 1.0,
    "drawing": 1.0,
    "adversarial": 0.01,
    "reconstruction": 1.0,
    "untagged_trains_g": False,
    "cross": 0.0,
    "augment": False,
    "joint_decoding": False,
    "average": False,
    "learning_rate": 2e-4,
    "decay": 0.0,
}


def get_defaults(preset: Preset, method: str, data: DataSummary) -> dict[str, Any]:
    offered_tags = [column for column in data.offered if column not in _NOT_TAGS]
    tags = [column for column in _DEFAULT_TAGS if column in offered_tags]
    values: dict[str, Any] = {"tags": ",".join(offered_tags if len(offered_tags) == 1 else tags)}
    if data.chosen.get("architecture", "paper" if preset == "paper" else "light") == "paper":
        values |= _PAPER_ARCHITECTURE
    tag_count = len(_split_tags(data.chosen.get("tags", values["tags"])))
    has_pairs = tag_count != 1 and data.chosen.get("cross") != 0
    uses_transfer = data.chosen.get("transfer", preset == "fast" and has_pairs)
    values |= {"steps": 4500, "batch_size": 16} if uses_transfer else _WITHOUT_TRANSFER
    if preset == "paper":
        return values | _PAPER
    if preset == "fast" and uses_transfer and data.uses_cuda:
        return values | _CUDA_VALUES
    return values | ({"steps": 1500, "augment": False} if preset == "demo" else {})


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    set: tuple[str, ...] = option((), "Set a factor to a value, as in view=90. Repeatable.")
    sweep: tuple[str, ...] = option((), "Generate every value of a factor. Two sweeps make a grid.")
    copy: tuple[str, ...] = option((), "Take a factor from an image, as in view=b.png. Repeatable.")
    towards: str | None = option(
        None,
        "Interpolate a factor to this value, from its --set value or the input's.",
        group="Sweep",
    )
    frames: int | None = option(
        None, "Frame count of --towards. Default: 8.", at_least=2, at_most=1024, group="Sweep"
    )
    from_tags: bool = option(
        False, "Generate without an input image. Unspecified factors are random."
    )
    predict: bool = option(False, "Predict the tags of each input image.")

    def __post_init__(self) -> None:
        if len(self.sweep) + bool(self.towards) > 2:
            raise GentkError("Give at most two of --sweep and --towards: they make a grid.")
        if self.frames and not self.towards:
            raise GentkError("--frames has no effect without --towards. Leave it out.")
        if self.predict and (self.edits or self.from_tags):
            raise GentkError("--predict cannot be combined with an edit or --from-tags.")

    @property
    def edits(self) -> bool:
        return bool(self.set or self.sweep or self.copy or self.towards)
