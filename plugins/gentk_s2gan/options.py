"""S²-GAN's options. The field defaults are those of `fast`."""

from dataclasses import dataclass
from typing import Any, Literal

from gentk.plugin import DataSummary, GentkError, Preset, TrainOptions, option

_S2GAN = {"method": "s2gan"}
_GEOMETRY = {"method": ("s2gan", "rgbn")}


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["s2gan", "dcgan", "rgbn"] = option(
        "s2gan", "Structure then style; one GAN for RGB; or one for RGB and normals."
    )
    fov: float = option(
        45.0,
        "Field of view of depth maps, in degrees across the shorter dimension.",
        above=0,
        at_most=170,
        only_with=_GEOMETRY,
        group="Depth",
    )
    smoothing: float = option(
        1.3,
        "Standard deviation, in pixels, of the window for fitting normals to depth.",
        at_least=0.5,
        at_most=4,
        only_with=_GEOMETRY,
        group="Depth",
    )

    architecture: Literal["light", "paper"] = option(
        "light", "Small networks, or the paper's.", group="Networks"
    )
    structure_generator: Literal["primitives", "decoder"] = option(
        "primitives",
        "Render normals from straight-edged primitives, or decode them by convolutions.",
        only_with=_S2GAN | {"architecture": "light"},
        group="Networks",
    )
    width: int = option(
        32, "Base channel count of the networks.", at_least=4, at_most=256, group="Networks"
    )
    noise_size: int = option(
        24, "Length of the structure and style latents.", at_least=1, at_most=1024, group="Networks"
    )
    backbone: Literal["resnet18", "none"] = option(
        "resnet18",
        "Frozen feature extractor for extra discriminator heads. none needs no download.",
        group="Networks",
    )
    pairing: float = option(
        2.0,
        "Weight of the loss between an output and the real row that its latent encodes.",
        at_least=0,
        group="Extensions",
    )
    sketch_share: float = option(
        1.0,
        "With --pairing: regression steps before GAN training, as a fraction of --steps.",
        at_least=0,
        group="Extensions",
    )
    fcn_weight: float = option(
        1.0, "w: weight of the per-pixel normal loss.", at_least=0, only_with=_S2GAN, group="Losses"
    )
    mode_seeking: float = option(
        0.0,
        "Weight of the loss that separates two styles of one normal map.",
        at_least=0,
        only_with=_S2GAN,
        group="Extensions",
    )
    structure_weight: float = option(
        0.1,
        "λ: weight of the style loss for the structure generator in joint training.",
        at_least=0,
        only_with=_S2GAN,
        group="Losses",
    )
    joint_share: float = option(
        0.6,
        "Joint training steps, as a fraction of --steps.",
        above=0,
        only_with=_S2GAN,
        group="Optimization",
    )
    joint_real: float = option(
        0.5,
        "Fraction of a joint training batch that uses real normals.",
        at_least=0,
        at_most=0.9,
        only_with=_S2GAN,
        group="Extensions",
    )
    joint_rate: float = option(
        0.7,
        "Learning rate factor for style in joint training. Structure uses a tenth of it.",
        above=0,
        only_with=_S2GAN,
        group="Optimization",
    )
    sit_out: bool = option(
        False,
        "Skip a discriminator's update if its loss is below 0.3, and a generator's if the"
        " discriminator's loss is above 0.7.",
        group="Optimization",
    )
    joint_sit_out: bool = option(
        True, "Whether sit_out applies to the generators in joint training.", hidden=True
    )
    flip: bool = option(
        True, "Flip each training row horizontally with probability 0.5.", group="Augmentation"
    )
    average: bool = option(
        True,
        "Sample from an exponential moving average of the generators' weights.",
        group="Optimization",
    )
    learning_rate: float = option(
        2e-3,
        "Adam's learning rate for the generators and discriminators.",
        above=0,
        group="Optimization",
    )
    beta2: float = option(
        0.99,
        "Adam's β₂ for the GANs. Default: 0.999 with --architecture paper, else 0.99.",
        at_least=0,
        at_most=0.9999,
        group="Optimization",
    )
    decay: float = option(
        0.5,
        "Final fraction of a network's last stage over which its learning rate falls.",
        at_least=0,
        at_most=1,
        group="Optimization",
    )

    def __post_init__(self) -> None:
        self.require_power_of_two_size("s2gan")

    @property
    def uses_primitives(self) -> bool:
        return self.architecture == "light" and self.structure_generator == "primitives"


def select_columns(options: Options, available: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `available` columns to train on. Normals take precedence over depth."""
    geometry = [name for name in ("normals", "depth") if name in available][:1]
    if "image" not in available or not (geometry or options.method == "dcgan"):
        raise GentkError(
            f"s2gan needs the columns image and normals, or image and depth; the data has"
            f" {', '.join(available)}. Name a column with --column NAME=YOURS."
        )
    return ("image", *geometry, *(name for name in ("label",) if name in available))


_PAPER: dict[str, Any] = {
    "size": 128,
    "batch_size": 32,  # real rows; D also receives as many generated ones
    "architecture": "paper",
    "width": 64,
    "noise_size": 100,
    "backbone": "none",
    "pairing": 0.0,
    "joint_share": 0.2,
    "joint_real": 0.0,
    "joint_rate": 0.005,
    "sit_out": True,
    "average": False,
    "learning_rate": 2e-4,
    "decay": 0.0,
}
_PAPER_EPOCHS = 25
_CUDA_VALUES = {"batch_size": 32, "width": 64}
_DEMO: dict[str, Any] = {
    "structure_generator": "decoder",
    "backbone": "none",
    "width": 24,
    "noise_size": 10,
    "pairing": 3.0,
    "sketch_share": 2.0,
    "fcn_weight": 0.05,  # on smooth renders, a larger weight causes stripe artifacts
}


def select_defaults(preset: Preset, method: str, data: DataSummary) -> dict[str, Any]:
    """Return the option values that differ from the field defaults."""
    if preset == "paper":
        values: dict[str, Any] = _PAPER | {"steps": max(1, _PAPER_EPOCHS * data.rows // 32)}
    else:
        steps = (1 if method == "s2gan" else 2) * (600 if preset == "demo" else 1500)
        values = {"steps": steps, "batch_size": 8} | (_DEMO if preset == "demo" else {})
        values |= _CUDA_VALUES if preset == "fast" and data.uses_cuda else {}
    architecture = data.chosen.get("architecture") or values.get("architecture", "light")
    return values | {"beta2": get_default_beta2(architecture)}


def get_default_beta2(architecture: str) -> float:
    return 0.999 if architecture == "paper" else 0.99


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    structure: int | None = option(
        None, "Give every result the structure of the result with this index.", at_least=0
    )
    style: int | None = option(
        None, "Give every result the style of the result with this index.", at_least=0
    )
    walk: Literal["structure", "style"] | None = option(
        None, "Interpolate this latent in -n steps, with the other fixed."
    )
    styles: int | None = option(
        None,
        "Generate each of -n structures in this many shared styles.",
        at_least=1,
        at_most=32,
        group="Generate",
    )
    truncation: float = option(
        1.0, "Scale of both latents. Lower is less diverse.", at_least=0, at_most=1
    )
    fov: float | None = option(
        None,
        "Field of view of --input depth maps, in degrees across the shorter dimension. Default:"
        " as in training.",
        above=0,
        at_most=170,
        group="Rendering",
    )

    def __post_init__(self) -> None:
        if self.walk and self.styles:
            raise GentkError("Give --walk or --styles, not both.")
        if self.has_fixed_latent and (self.walk or self.styles):
            raise GentkError("--structure and --style cannot be combined with --walk or --styles.")

    @property
    def has_fixed_latent(self) -> bool:
        return self.structure is not None or self.style is not None
