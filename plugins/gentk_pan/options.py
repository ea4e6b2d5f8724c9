"""PAN's options. The field defaults are those of `fast` for paired data."""

import math
import statistics
from dataclasses import dataclass
from typing import Any, Literal

from gentk.plugin import DataSummary, GentkError, Preset, TrainOptions, option
from gentk_pan.task_detection import infer_paired_task

WEATHER = ("derain", "desnow")
#: Tasks that train on crops and run at the input's own scale.
RESTORATION = ("restore", *WEATHER)
PAIRED_TASKS = ("translate", "restore")
_PAN = {"method": "pan"}
_ADVERSARIAL = {"method": ("pan", "pix2pix", "context-encoder")}


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["pan", "pix2pix", "context-encoder", "l1"] = option(
        "pan", "The losses: PAN's, pix2pix's, the Context Encoder's, or L1 alone."
    )
    task: Literal["translate", "restore", "derain", "desnow", "inpaint", "edges"] = option(
        "translate",
        "translate and restore need pairs, from which fast infers one of the two. derain and desnow"
        " use pairs if the data has them. Otherwise pairs are synthesized from images.",
    )

    generator: Literal["light", "layered", "unet", "bottleneck"] = option(
        "light",
        "The transformation network T. layered and the paper's bottleneck are for in-painting.",
        group="Networks",
    )
    width: int = option(
        32, "Channels in the generator's first layer.", at_least=4, at_most=256, group="Networks"
    )
    levels: int = option(
        5,
        "Downsampling levels in the generator.",
        at_least=1,
        at_most=8,
        only_with={"generator": ("light", "layered", "unet")},
        group="Networks",
    )
    style_size: int = option(
        0,
        "Length of a latent code for what the source does not determine, such as color.",
        at_least=0,
        at_most=256,
        only_with={"generator": "light", "task": ("translate", "edges")},
        group="Networks",
    )
    texture_transfer: bool = option(
        True,
        "Fill each hole at its own scale, and synthesize its texture from patches of known pixels.",
        only_with={"task": "inpaint", "generator": ("light", "layered", "unet")},
        group="Networks",
    )
    default_temporal_weight: float = option(
        0.8, "The default of sample's --temporal-weight.", hidden=True
    )
    critic: Literal["heads", "pan", "patch"] = option(
        "heads",
        "The discriminator: small heads, the paper's, or pix2pix's.",
        only_with=_ADVERSARIAL,
        group="Networks",
    )
    backbone: Literal["resnet18", "none"] = option(
        "resnet18",
        "Frozen feature extractor for --critic heads and --frozen-weight. none needs no download.",
        group="Networks",
    )

    theta: float = option(
        1.0,
        "θ: weight of the adversarial loss.",
        at_least=0,
        only_with=_ADVERSARIAL,
        group="Losses",
    )
    saturating: bool = option(
        False,
        "The generator minimizes log(1 − D) instead of −log D.",
        only_with=_ADVERSARIAL,
        group="Losses",
    )
    layer_weights: str = option(
        "5,1.5,1.5,1",
        "λ: weights of the four discriminator layers in the perceptual loss.",
        only_with=_PAN,
        group="Losses",
    )
    margin: float = option(
        3.0,
        "m: the discriminator increases the perceptual loss up to this value.",
        at_least=0,
        only_with=_PAN,
        group="Losses",
    )
    pixel_loss: Literal["l1", "l2", "psnr"] = option(
        "l1", "Distance function of the pixel loss.", group="Losses"
    )
    pixel_weight: float = option(2.0, "Weight of the pixel loss.", at_least=0, group="Losses")
    frozen_weight: float = option(
        0.0, "Weight of the L2 loss on the backbone's feature maps.", at_least=0, group="Losses"
    )

    critic_every: int = option(
        1,
        "Generator updates per discriminator update.",
        at_least=1,
        only_with=_ADVERSARIAL,
        group="Optimization",
    )
    judged_share: float = option(
        1.0,
        "Fraction of each batch passed to the discriminator.",
        above=0,
        at_most=1,
        only_with=_ADVERSARIAL,
        group="Optimization",
    )
    jitter: Literal["shift", "zoom", "none"] = option(
        "shift",
        "Shift each pair by up to 1/16 of its size, or enlarge it by 1/8 and crop it.",
        group="Augmentation",
    )
    flip: bool = option(
        True, "Flip each training pair horizontally with probability 0.5.", group="Augmentation"
    )
    average: bool = option(
        True,
        "Sample from an exponential moving average of the generator's weights.",
        group="Optimization",
    )
    learning_rate: float = option(
        2e-3, "Adam's learning rate for both networks.", above=0, group="Optimization"
    )
    beta1: float = option(0.5, "Adam's β₁.", at_least=0, at_most=0.999, group="Optimization")
    beta2: float = option(
        0.99,
        "Adam's β₂. Default: 0.99 with --critic heads, else 0.999.",
        at_least=0,
        at_most=0.9999,
        group="Optimization",
    )
    decay: float = option(
        0.5,
        "Final fraction of the run over which the learning rate falls linearly.",
        at_least=0,
        at_most=1,
        group="Optimization",
    )

    def __post_init__(self) -> None:
        if self.size % 32:
            raise GentkError(f"--size must be a multiple of 32 for pan, not {self.size}.")
        if self.generator in ("layered", "bottleneck") and self.task != "inpaint":
            raise GentkError(
                f"--generator {self.generator} is for --task inpaint, not {self.task}."
            )
        if self.generator == "bottleneck" and self.size < 64:
            raise GentkError(f"--generator bottleneck needs --size 64 or more, not {self.size}.")
        if self.task in RESTORATION and self.fit != "crop":
            raise GentkError(f"--task {self.task} needs --fit crop, not {self.fit}.")
        if self.frozen_weight and self.backbone == "none":
            raise GentkError("--frozen-weight needs a backbone. Add --backbone resnet18.")
        if self.method == "pan" and self.critic == "patch":
            raise GentkError("--critic patch has no perceptual layers. Use it with pix2pix.")
        adversarial = self.theta if self.method != "l1" else 0
        if not (adversarial or self.pixel_weight or self.frozen_weight or any(self.lambdas)):
            raise GentkError("Every loss has the weight 0. Raise one, such as --pixel-weight.")

    @property
    def uses_texture_transfer(self) -> bool:
        return self.texture_transfer and self.task == "inpaint" and self.generator != "bottleneck"

    @property
    def lambdas(self) -> list[float]:
        try:
            weights = [float(word) for word in self.layer_weights.replace(",", " ").split()]
        except ValueError:
            weights = []
        if len(weights) != 4 or not all(0 <= weight < math.inf for weight in weights):
            raise GentkError(
                "--layer-weights takes four numbers >= 0, such as 5,1.5,1.5,1,"
                f" not {self.layer_weights!r}."
            )
        return weights if self.method == "pan" else []


def select_columns(options: Options, available: tuple[str, ...]) -> tuple[str, ...]:
    """Return the `available` columns that `options.task` trains on."""
    if options.task in WEATHER and {"source", "target"} <= set(available):
        return ("source", "target")
    if options.task not in PAIRED_TASKS:
        return ("target",) if "image" not in available and "target" in available else ("image",)
    if not {"source", "target"} <= set(available):
        raise GentkError(
            f"--task {options.task} needs source and target columns. Give --task derain, desnow,"
            " inpaint or edges to synthesize pairs, or --pairs side-by-side if each image"
            " contains a pair."
        )
    return ("source", "target")


_RESTORATION_DEFAULTS = {
    "steps": 15_000,
    "size": 64,
    "levels": 3,
    "backbone": "none",
    "theta": 0.01,
    "pixel_loss": "psnr",
    "pixel_weight": 40.0,
    "judged_share": 0.25,
    "beta1": 0.9,
    "critic_every": 4,
    "jitter": "none",
}
_TASK_DEFAULTS: dict[str, dict[str, Any]] = {
    "restore": _RESTORATION_DEFAULTS,
    "derain": _RESTORATION_DEFAULTS,
    "desnow": _RESTORATION_DEFAULTS,
    "inpaint": {
        "steps": 8000,
        "size": 96,
        "backbone": "none",  # with one, a short run repeats one texture in every hole
        "generator": "layered",
        "levels": 4,
        "pixel_weight": 100.0,
        "theta": 0.3,
        "layer_weights": "1,1.5,1.5,1",
        "beta1": 0.9,
        "critic_every": 2,
        "judged_share": 0.5,
    },
}
_TRANSLATION_DEFAULTS = {
    "steps": 3000,
    "batch_size": 4,
    "theta": 3.0,
    "layer_weights": "1,1.5,1.5,1",
}
_INSPECTED_IMAGE_COUNT = 32
_DEMO = {"steps": 2500, "size": 64, "batch_size": 8, "backbone": "none"}

_PAPER = {
    "size": 256,
    "batch_size": 4,
    "generator": "unet",
    "width": 64,
    "levels": 8,
    "critic": "pan",
    "backbone": "none",
    "saturating": True,
    "texture_transfer": False,
    "pixel_weight": 0.0,
    "jitter": "zoom",
    "average": False,
    "learning_rate": 2e-4,
    "decay": 0.0,
}
_PAPER_METHODS: dict[str, dict[str, Any]] = {
    "pix2pix": {"critic": "patch", "saturating": False, "pixel_weight": 100.0},
    "context-encoder": {"saturating": False, "theta": 0.001, "pixel_weight": 0.999},
    "l1": {"pixel_weight": 1.0},
}
_PAPER_EPOCHS = 1000


def select_defaults(preset: Preset, method: str, data: DataSummary) -> dict[str, Any]:
    """Return the option values that differ from the field defaults."""
    task = data.chosen.get("task") or _select_default_task(preset, data)
    values: dict[str, Any] = {"task": task}
    if preset == "paper":
        # The authors' batches alternate between the two networks; here one batch serves both.
        values |= _PAPER | {"steps": max(1, _PAPER_EPOCHS * data.rows // 8)}
        values |= {"generator": "bottleneck", "size": 128} if task == "inpaint" else {}
        values |= _PAPER_METHODS.get(method, {})
    else:
        values |= {"size": 128, "batch_size": 8} | _TASK_DEFAULTS.get(task, _TRANSLATION_DEFAULTS)
        values |= _DEMO if preset == "demo" else {}
        if preset == "fast" and data.uses_cuda and task not in _TASK_DEFAULTS:
            values |= _select_cuda_values(data)
        values |= _select_extensions(values | dict(data.chosen), method)
    values["beta2"] = get_default_beta2(data.chosen.get("critic") or values.get("critic", "heads"))
    if method != "pan":
        values["pixel_loss"] = "l2" if method == "context-encoder" else "l1"
    return values | ({"backbone": "resnet18"} if data.chosen.get("frozen_weight") else {})


def get_default_beta2(discriminator_type: str) -> float:
    return 0.99 if discriminator_type == "heads" else 0.999


def _select_default_task(preset: Preset, data: DataSummary) -> str:
    if "source" not in data.columns:
        return "derain" if preset == "demo" or data.built_in else "translate"
    has_translation_flags = "style_size" in data.chosen or data.chosen.get("fit", "crop") != "crop"
    return "translate" if preset == "paper" or has_translation_flags else infer_paired_task(data)


def _select_cuda_values(data: DataSummary) -> dict[str, Any]:
    """Enlarge translation's batch and generator, and its `size` if that needs no upsampling."""
    shapes = data.read_image_shapes("image", _INSPECTED_IMAGE_COUNT)
    is_large = bool(shapes) and statistics.median(map(min, shapes)) >= 256
    return {"batch_size": 8, "width": 48, "size": 256 if is_large else 128}


def _select_extensions(values: dict[str, Any], method: str) -> dict[str, Any]:
    """Enable the extensions that the backbone and generator in `values` support."""
    extensions: dict[str, Any] = {}
    if values["task"] in _TASK_DEFAULTS:
        return extensions
    if values.get("backbone") != "none" and method != "l1":
        extensions["frozen_weight"] = 12.0
    if values.get("generator", "light") == "light":
        extensions["style_size"] = 16
    return extensions


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    mask: str | None = option(None, "An image that is white where the input is to be filled.")
    dilate: int = option(0, "Grow the hole by this many of the input's pixels.", at_least=0)
    degrade: bool = option(False, "First add rain or snow to each input, or detect its edges.")
    scale: Literal["own", "trained"] | None = option(
        None,
        "Process each input at its own resolution, or at --size. Default: own for restoration.",
    )
    temporal_weight: float | None = option(
        None,
        "For consecutive video frames, the weight of the previous result. Default: 0.8.",
        at_least=0,
        at_most=0.95,  # bicubic warping amplifies some frequencies, so 1 diverges
    )
