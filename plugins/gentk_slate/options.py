"""SLATE's options. The dataclass holds the `fast` values, and other presets override them."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from gentk.plugin import DataSummary, GentkError, Preset, TrainOptions, option
from gentk_slate.recipes import ImageStatistics

Clustering = Literal["slot", "attention"]
_SLATE = {"method": "slate"}
_BACKBONE = {"encoder": "backbone"}
_PIXEL_TOKENS: dict[str, Any] = _SLATE | {"encoder": ("cnn", "tokens")}
_CODEBOOK = _SLATE | {"tokeniser": "kmeans"}
_DVAE = _PIXEL_TOKENS | {"tokeniser": "dvae"}
_SEEDED = {"encoder": "cnn", "seeding": True}
_SPRITES = _SEEDED | {"sprites": True}

_network_option = functools.partial(option, group="Networks")
_extension_option = functools.partial(option, group="Extensions")
_optimization_option = functools.partial(option, group="Optimization")
_concept_option = functools.partial(option, group="Concepts")
_composition_option = functools.partial(option, group="Compose")
_replacement_option = functools.partial(option, group="Replace")


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["slate", "mixture"] = option("slate", "Transformer or pixel-mixture decoder.")

    num_slots: int = _network_option(
        7, "Slots per image, background included.", at_least=2, at_most=64
    )
    slot_size: int = _network_option(64, "Width of a slot.", at_least=4, at_most=2048)
    slot_heads: int = _network_option(1, "Heads of slot attention.", at_least=1)
    rounds: int = _network_option(2, "Iterations of slot attention.", at_least=1, at_most=32)
    encoder: Literal["cnn", "tokens", "backbone"] = _network_option(
        "cnn", "The input of slot attention. fast selects backbone (DINOv2) for photographs."
    )
    tokeniser: Literal["kmeans", "dvae"] = _network_option(
        "kmeans", "The tokenizer of image patches.", only_with=_PIXEL_TOKENS
    )
    vocabulary: int = _network_option(
        512, "Vocabulary size of the tokenizer.", at_least=2, at_most=16384, only_with=_SLATE
    )
    width: int = _network_option(96, "Width of the decoder.", at_least=4, at_most=2048)
    blocks: int = _network_option(
        2, "Transformer blocks.", at_least=1, at_most=64, only_with=_SLATE
    )
    heads: int = _network_option(2, "Transformer heads.", at_least=1, only_with=_SLATE)
    dropout: float = _network_option(
        0.0, "Dropout probability in the transformer.", at_least=0, at_most=0.9, only_with=_SLATE
    )

    input_norm: bool = _network_option(
        False, "Normalize the first block's residual stream, as the paper does.", only_with=_SLATE
    )

    seeding: bool = _extension_option(
        True, "Initialize slots from the image, not from noise.", only_with={"encoder": "cnn"}
    )
    seed_radius: float = _extension_option(
        0.2,
        "Initial radius of a slot, as a fraction of the image. fast selects it from the data.",
        above=0,
        at_most=1,
        only_with=_SEEDED,
    )
    sprites: bool = _extension_option(
        True, "Train a small sprite decoder beside the main decoder.", only_with=_SEEDED
    )
    contact: float = _extension_option(
        16.0,
        "Penalty on adjacent objects; higher merges parts. fast selects it from the data.",
        at_least=0,
        only_with=_SPRITES,
    )
    sketch: bool = _extension_option(
        True, "Condition the transformer on the sprites' image.", only_with=_CODEBOOK | _SPRITES
    )
    grouping: Literal["auto", "subject", "clusters"] = _extension_option(
        "auto", "Segment one subject per image, or --num-slots clusters.", only_with=_BACKBONE
    )
    max_images: int = _extension_option(
        1024, "Training images to extract backbone features from.", at_least=1, only_with=_BACKBONE
    )
    refine_masks: bool = _extension_option(True, "Align the output masks to the image's edges.")
    token_dropout: float = _extension_option(
        0.5, "Fraction of input tokens masked in training.", at_least=0, at_most=1, only_with=_SLATE
    )

    flip: bool = option(True, "Flip training images horizontally at random.", group="Augmentation")

    learning_rate: float = _optimization_option(2e-3, "Adam's learning rate.", above=0)
    dvae_learning_rate: float = _optimization_option(
        3e-4, "Adam's learning rate for the dVAE.", above=0, only_with=_DVAE
    )
    beta2: float = _optimization_option(
        0.98, "Adam's β₂, except for the tokenizer.", at_least=0, at_most=0.9999
    )
    lr_schedule: Literal["linear", "plateau"] = _optimization_option(
        "linear", "Decay the learning rate linearly, or halve it on a held-out loss plateau."
    )
    warm_up: float = _optimization_option(
        0.02, "Fraction of a stage with a rising learning rate.", at_least=0, at_most=1
    )

    num_concepts: int = _concept_option(48, "Concepts in the library.", at_least=1, at_most=256)
    cluster_by: Clustering = _concept_option("slot", "Cluster by slot vector or by attention map.")

    def __post_init__(self) -> None:
        if self.size % 16:
            raise GentkError(f"--size must be a multiple of 16 for slate, not {self.size}.")
        if self.slot_size % self.slot_heads:
            raise GentkError(
                f"--slot-heads {self.slot_heads} must divide --slot-size {self.slot_size}."
            )
        if self.method == "slate" and self.width % self.heads:
            raise GentkError(f"--heads {self.heads} must divide --width {self.width}.")
        if self.method == "mixture" and self.encoder != "cnn":
            raise GentkError(f"--method mixture requires --encoder cnn, not {self.encoder}.")
        if self.uses_backbone and self.lr_schedule == "plateau":
            raise GentkError("--encoder backbone requires --lr-schedule linear, not plateau.")
        if self.grouping == "subject" and self.num_slots != 2:
            raise GentkError(f"--grouping subject has 2 slots, not --num-slots {self.num_slots}.")

    @property
    def uses_backbone(self) -> bool:
        return self.encoder == "backbone"

    @property
    def decoder_size(self) -> int:
        """The resolution at which the decoder generates pixels."""
        return 64 if self.uses_backbone else self.size

    # An extension is active only if those that it depends on are. The backbone implies all.
    @property
    def uses_seeding(self) -> bool:
        return self.uses_backbone or (self.seeding and self.encoder == "cnn")

    @property
    def uses_sprites(self) -> bool:
        return self.uses_backbone or (self.sprites and self.uses_seeding)

    @property
    def uses_sketch(self) -> bool:
        is_possible = self.uses_sprites and self.tokeniser == "kmeans"
        return self.uses_backbone or (self.sketch and is_possible)


_PAPER = {
    "steps": 200_000,
    "batch_size": 50,
    "num_slots": 3,
    "slot_size": 192,
    "rounds": 3,
    "encoder": "tokens",
    "seeding": False,
    "sprites": False,
    "tokeniser": "dvae",
    "vocabulary": 1024,
    "width": 192,
    "blocks": 4,
    "heads": 4,
    "dropout": 0.1,
    "token_dropout": 0.0,
    "sketch": False,
    "refine_masks": False,
    "flip": False,
    "learning_rate": 1e-4,
    "input_norm": True,
    "lr_schedule": "plateau",
    "warm_up": 0.15,  # 30,000 steps
}
_PAPER_MIXTURE = {"encoder": "cnn", "slot_size": 64, "width": 64, "learning_rate": 4e-4}
_BACKBONE_RECIPE = _BACKBONE | {
    "steps": 1500,
    "size": 336,
    "num_slots": 8,
    "slot_size": 128,
    "num_concepts": 18,
}
#: Setting any of these options selects the CNN encoder, for which alone they have an effect.
_CNN_OPTIONS = {
    "seeding",
    "seed_radius",
    "sprites",
    "contact",
    "sketch",
    "tokeniser",
    "dvae_learning_rate",
}


def get_defaults(preset: Preset, method: str, data: DataSummary) -> dict[str, Any]:
    """Return the values of `preset` that differ from the defaults of `Options`."""
    values: dict[str, Any]
    if preset == "paper":
        values = _PAPER | (_PAPER_MIXTURE if method == "mixture" else {})
    else:
        values = {"steps": 800 if preset == "demo" else 3000, "batch_size": 16, "fit": "stretch"}
        values |= {"width": 32} if method == "mixture" else {}
    get_statistics = functools.cache(lambda: ImageStatistics(data))
    if _selects_backbone(preset, method, data, get_statistics):
        values |= {"lr_schedule": "linear"} | (_BACKBONE if preset == "paper" else _BACKBONE_RECIPE)
        if data.chosen.get("grouping") == "subject":
            values["num_slots"] = 2
        elif "num_slots" in data.chosen:
            values["grouping"] = "clusters"
    selected = _SPRITES | values | dict(data.chosen)
    uses_sprites = selected["sprites"] and selected["seeding"] and selected["encoder"] != "tokens"
    if preset == "fast" and uses_sprites and selected["encoder"] == "cnn":
        if get_statistics().has_adjacent_objects:
            values["contact"] = 1.0
        elif get_statistics().has_central_subject:
            values["seed_radius"] = 0.5
    return values | {"beta2": 0.98 if uses_sprites else 0.999}


def _selects_backbone(
    preset: Preset, method: str, data: DataSummary, get_statistics: Callable[[], ImageStatistics]
) -> bool:
    if "encoder" in data.chosen:
        return bool(data.chosen["encoder"] == "backbone")
    if preset != "fast" or method != "slate" or data.chosen.keys() & _CNN_OPTIONS:
        return False
    if data.chosen.get("lr_schedule") == "plateau":
        return False
    has_backbone_option = bool(data.chosen.keys() & {"grouping", "max_images"})
    return has_backbone_option or not get_statistics().has_plain_background


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    slots: bool = option(False, "Show each input's slots and its reconstruction.")
    cutouts: bool = option(False, "Write each object as an RGBA PNG.")
    arrays: bool = option(False, "Write slots.npy and masks.npy, without decoding.", group="Slots")

    remove: tuple[int, ...] = option((), "Remove this slot of each input. Repeatable.", at_least=0)
    replace: int | None = option(None, "Replace this slot of each input.", at_least=0)
    at: tuple[str, ...] = option(
        (),
        "Select the slot at pixel X,Y of each input. It is removed, or replaced with --with-image"
        " or --with-concept, or cut out with --cutouts. Repeatable.",
    )
    with_image: str | None = option(None, "Take the replacement from this image.")
    with_slot: int | None = _replacement_option(
        None, "The slot of --with-image to take. Default: the replaced index.", at_least=0
    )
    with_at: str | None = option(None, "Take the slot at pixel X,Y of --with-image.")
    with_concept: int | None = _replacement_option(
        None, "Take the replacement from this concept.", at_least=0
    )

    compose: str | None = option(None, "Generate scenes of these concept IDs, such as 3,7,7.")
    objects: int | None = _composition_option(
        None, "Objects per new scene. Default: as in training.", at_least=0, at_most=64
    )
    scenes: int | None = _composition_option(
        None, "Combine the objects of this many scenes: 2 gives two towers.", at_least=1, at_most=16
    )
    one_by_one: bool = option(False, "Write a result after each object is added.")

    concepts: bool = _concept_option(
        False, "Show the concept library; with --input, rebuild it from those images."
    )
    num_concepts: int | None = _concept_option(
        None, "Recluster the library into this many concepts.", at_least=1, at_most=256
    )
    cluster_by: Clustering | None = _concept_option(
        None, "Recluster the library by slot vector or attention map."
    )

    temperature: float = option(0.0, "Token sampling temperature; 0 is greedy.", at_least=0)

    def __post_init__(self) -> None:
        point_count = len(self.points)
        editing_flag = "--remove" if self.remove else "--at" if self.at else "--replace"
        task_flags = {
            "--slots": self.slots and not self.is_editing and not self.cutouts,
            "--cutouts": self.cutouts,
            "--concepts": self.concepts,
            "--compose": self.compose is not None,
            "--objects": self.objects is not None,
            "--scenes": self.scenes is not None,
            editing_flag: self.is_editing,
            "--arrays": self.arrays,
        }
        tasks = [flag for flag, is_set in task_flags.items() if is_set]
        if len(tasks) > 1:
            raise GentkError(f"{' and '.join(tasks)} are different tasks. Pass one of them.")
        source_count = (self.with_image is not None) + (self.with_concept is not None)
        target_count = (self.replace is not None) + (0 if self.cutouts else point_count)
        if (source_count or self.replace is not None) and (source_count, target_count) != (1, 1):
            raise GentkError(
                "A replacement takes one --replace or --at, and one of --with-image and"
                " --with-concept."
            )
        if self.with_slot is not None and self.with_image is None:
            raise GentkError("--with-slot requires --with-image.")
        if self.with_point and (self.with_image is None or self.with_slot is not None):
            raise GentkError("--with-at requires --with-image, and excludes --with-slot.")
        if self.one_by_one and (self.reads_images or self.concepts):
            raise GentkError(f"--one-by-one has no effect with {tasks[0]}. Omit it.")
        if self.is_reclustering and self.reads_images and self.with_concept is None:
            raise GentkError(f"--num-concepts and --cluster-by have no effect with {tasks[0]}.")
        if self.compose is not None and not 0 < (count := len(self.concept_ids)) <= 64:
            raise GentkError(f"--compose takes 1 to 64 concept IDs, such as 3,7,7, not {count}.")

    @property
    def is_editing(self) -> bool:
        return bool(self.remove or (self.at and not self.cutouts)) or self.replace is not None

    @property
    def reads_images(self) -> bool:
        return self.slots or self.arrays or self.cutouts or self.is_editing

    @property
    def is_reclustering(self) -> bool:
        return self.num_concepts is not None or self.cluster_by is not None

    @property
    def points(self) -> list[tuple[int, int]]:
        """The pixels (x, y) of `--at`."""
        return [_parse_point(text, "--at") for text in self.at]

    @property
    def with_point(self) -> tuple[int, int] | None:
        return None if self.with_at is None else _parse_point(self.with_at, "--with-at")

    @property
    def concept_ids(self) -> list[int]:
        words = (self.compose or "").replace(",", " ").split()
        if not all(word.isdecimal() and len(word) < 9 for word in words):
            raise GentkError(f"--compose takes concept IDs, such as 3,7,7, not {self.compose}.")
        return [int(word) for word in words]


def _parse_point(text: str, flag: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*,\s*(\d{1,9})\s*", text)):
        raise GentkError(f"{flag} takes pixel coordinates X,Y, such as 120,80, not {text}.")
    return int(match[1]), int(match[2])
