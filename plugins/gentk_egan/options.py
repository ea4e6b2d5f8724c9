"""E-GAN's options. Presets override the dataclass's defaults, which format-1 files rely on."""

import math
import statistics
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from gentk.plugin import DataSummary, GentkError, Preset, TrainOptions, option

POINT_METRICS = ("modes", "high_quality", "rarest_mode")
METRICS = (
    "kid",
    "frechet",
    "precision",
    "recall",
    "diversity",
    "memorization",
    "label_accuracy",
    *POINT_METRICS,
)
#: Images stored with each preview, for the plot of KID over training.
TRACE_IMAGE_COUNT = 48
DEFAULT_FRAME_COUNT = 8

_MAX_FRAME_COUNT = 1024
_POINT_ARCHITECTURES = ("perceptron", "fourier")
_EGAN = {"method": "egan"}
_ADAM = {"optimiser": "adam"}
_IMAGES = {
    "architecture": ("modulated", "light", "paper", "dcgan", "shallow-d", "constant-g", "no-norm")
}
_FEATURE_BASED = {"architecture": ("modulated", "light")}
_MODULATED = {"architecture": "modulated"}

_evolution_option = partial(option, group="Evolution", only_with=_EGAN)
_network_option = partial(option, group="Networks")
_optimization_option = partial(option, group="Optimization")
_augmentation_option = partial(option, group="Augmentation")
_extension_option = partial(option, group="Extensions")


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["egan", "dcgan", "minimax", "lsgan", "wgan", "wgan-gp"] = option(
        "egan", "Evolution among three generator losses, or a baseline with one loss."
    )
    population: int = _evolution_option(
        1, "μ: the number of generators that survive a selection.", at_least=1, at_most=32
    )
    gamma: float = _evolution_option(0.004, "γ: the weight of diversity in fitness.", at_least=0)
    fitness_batch: int = _evolution_option(
        16, "Samples on which each child's fitness is evaluated.", at_least=2, at_most=65536
    )
    evolve_every: int = _evolution_option(
        16, "Steps between selections; in between, survivors repeat their mutation.", at_least=1
    )
    normalize_mutations: bool = _evolution_option(
        False, "Scale all mutations to the gradient magnitude of the heuristic loss."
    )

    architecture: Literal[
        "modulated",
        "light",
        "paper",
        "dcgan",
        "shallow-d",
        "constant-g",
        "no-norm",
        "perceptron",
        "fourier",
    ] = _network_option("light", "Generator and discriminator. The last two are for 2-D points.")
    width: int = _network_option(
        64, "Base channel count of the networks.", at_least=4, at_most=1024
    )
    noise_size: int = _network_option(32, "Length of the latent z.", at_least=1, at_most=1024)

    backbone: Literal["resnet18", "none"] = _extension_option(
        "resnet18",
        "Frozen network whose features the discriminator reads. none needs no download.",
        only_with=_FEATURE_BASED,
    )
    pairing: float = _extension_option(
        3.0,
        "Weight of the pooled feature loss between a sample and the real image that its z encodes.",
        at_least=0,
        only_with=_FEATURE_BASED,
    )
    feature_weight: float = _extension_option(
        1.0,
        "Weight of the per-position feature loss between a sample and its paired real image.",
        at_least=0,
        only_with=_MODULATED,
    )
    conditional: bool = _extension_option(
        True, "Condition on the data's label column, if it has one.", only_with=_MODULATED
    )
    average: bool = _extension_option(
        True, "Sample from a moving average of the fittest generator's weights."
    )

    augment: bool = _augmentation_option(
        True,
        "Vary the position, brightness and contrast of discriminator inputs.",
        only_with=_IMAGES,
    )
    flip: bool = _augmentation_option(
        True, "Flip training images horizontally at random.", only_with=_IMAGES
    )
    blur: float = _augmentation_option(
        0.0,
        "Initial std of the noise added to the discriminator's points, relative to the data's std.",
        at_least=0,
        only_with={"architecture": _POINT_ARCHITECTURES},
    )

    critic_steps: int = _optimization_option(
        1, "Discriminator updates per iteration.", at_least=1, at_most=100
    )
    optimiser: Literal["adam", "rmsprop"] = _optimization_option(
        "adam", "Optimizer of both networks."
    )
    learning_rate: float = _optimization_option(2e-3, "Learning rate of both networks.", above=0)
    beta1: float = _optimization_option(
        0.5, "Adam's β₁.", at_least=0, at_most=0.999, only_with=_ADAM
    )
    discriminator_beta1: float | None = _optimization_option(
        None,
        "Adam's β₁ for the discriminator. Default: --beta1, or 0 with --architecture perceptron.",
        at_least=0,
        at_most=0.999,
        only_with=_ADAM,
    )
    beta2: float = _optimization_option(
        0.99, "Adam's β₂, or RMSprop's smoothing constant.", at_least=0, at_most=0.99999
    )
    decay: float = _optimization_option(
        0.5, "Final fraction of the run over which the learning rate decays.", at_least=0, at_most=1
    )

    def __post_init__(self) -> None:
        if not self.generates_points:
            self.require_power_of_two_size("egan")

    @property
    def generates_points(self) -> bool:
        return self.architecture in _POINT_ARCHITECTURES


_FAST = {"steps": 4000, "batch_size": 16, "size": 32}
_MODULATED_VALUES = {
    "architecture": "modulated",
    "batch_size": 8,
    "noise_size": 48,
    "pairing": 1.5,
    "normalize_mutations": True,
}
_CUDA_VALUES = {"batch_size": 32, "width": 128}
#: The sizes that `fast` selects from, and the step count of each.
_STEPS_BY_SIZE = {32: 3000, 64: 3000, 128: 1500}
_INSPECTED_IMAGE_COUNT = 32
#: Images are stretched to squares if this fraction has aspect ratios within the tolerance.
_MIN_CONSISTENT_FRACTION, _ASPECT_RATIO_TOLERANCE = 0.9, 0.07
_DEMO = {"steps": 3000, "backbone": "none", "width": 48, "noise_size": 12, "augment": False}
_MODULATED_DEMO = {
    "architecture": "modulated",
    "batch_size": 8,
    "width": 32,
    "normalize_mutations": True,
}
_FAST_POINTS = {
    "steps": 5000,
    "batch_size": 256,
    "architecture": "fourier",
    "width": 128,
    "noise_size": 12,
    "fitness_batch": 256,
    "evolve_every": 4,
    "gamma": 0.01,
    "blur": 0.5,
    "learning_rate": 1e-3,
}
_PAPER = {
    "steps": 100_000,
    "batch_size": 32,
    "size": 32,
    "architecture": "paper",
    "width": 128,
    "noise_size": 100,
    "fitness_batch": 256,
    "evolve_every": 1,
    "augment": False,
    "flip": False,
    "average": False,
    "critic_steps": 3,
    "learning_rate": 2e-4,
    "beta2": 0.999,
    "decay": 0.0,
}
_PAPER_FROM_64_PX = {"gamma": 0.002, "fitness_batch": 96}
_PAPER_POINTS = {
    "steps": 50_000,
    "batch_size": 64,
    "architecture": "perceptron",
    "width": 512,
    "noise_size": 2,
    "gamma": 2.0,
    "critic_steps": 1,
    "learning_rate": 1e-4,
}
_PAPER_METHODS: dict[str, dict[str, Any]] = {
    "wgan": {"optimiser": "rmsprop", "learning_rate": 5e-5, "beta2": 0.99, "critic_steps": 5},
    "wgan-gp": {"learning_rate": 1e-4, "beta1": 0.0, "beta2": 0.9, "critic_steps": 5},
}


def get_defaults(preset: Preset, method: str, data: DataSummary) -> dict[str, Any]:
    values = _get_preset_values(preset, method, data)
    if data.chosen.get("architecture", values.get("architecture")) == "perceptron":
        values["discriminator_beta1"] = 0.0  # as in the authors' 2-D script
    return values


def _get_preset_values(preset: Preset, method: str, data: DataSummary) -> dict[str, Any]:
    has_points = "point" in data.columns
    if preset == "paper":
        image_values = _PAPER_FROM_64_PX if data.chosen.get("size", 32) >= 64 else {}
        data_values = _PAPER_POINTS if has_points else image_values
        return _PAPER | data_values | _PAPER_METHODS.get(method, {})
    # The modulated generator's per-position loss depends on a backbone's features.
    default_architecture = "light" if data.chosen.get("backbone") == "none" else "modulated"
    if has_points:
        values: dict[str, Any] = _FAST_POINTS
    elif preset == "demo":
        is_modulated = data.chosen.get("architecture", "modulated") == "modulated"
        values = _FAST | _DEMO | (_MODULATED_DEMO if is_modulated else {})
    elif data.chosen.get("architecture", default_architecture) == "modulated":
        values = (
            _MODULATED_VALUES | _infer_geometry(data) | (_CUDA_VALUES if data.uses_cuda else {})
        )
    else:
        values = _FAST
    return values | ({"optimiser": "rmsprop", "learning_rate": 1e-3} if method == "wgan" else {})


def _infer_geometry(data: DataSummary) -> dict[str, Any]:
    """Return the largest `size` that needs no upsampling, and a `fit` that keeps a common shape."""
    shapes = data.read_image_shapes("image", _INSPECTED_IMAGE_COUNT) or [(32, 32)]
    ratio = statistics.median_low(width / height for width, height in shapes)
    consistent_count = sum(
        math.isclose(width / height, ratio, rel_tol=_ASPECT_RATIO_TOLERANCE)
        for width, height in shapes
    )
    is_square = math.isclose(ratio, 1, rel_tol=_ASPECT_RATIO_TOLERANCE)
    stretches = not is_square and consistent_count >= _MIN_CONSISTENT_FRACTION * len(shapes)
    fit = data.chosen.get("fit", "stretch" if stretches else "crop")
    resolution = statistics.median(min(shape) if fit == "crop" else max(shape) for shape in shapes)
    size = max(size for size in _STEPS_BY_SIZE if size <= max(resolution, 32))
    steps = _STEPS_BY_SIZE.get(data.chosen.get("size", size), _STEPS_BY_SIZE[128])
    return {"size": size, "fit": fit, "steps": steps}


@dataclass(frozen=True, kw_only=True)
class SampleOptions:
    label: str | None = option(None, "Generate only this class of the data's label column.")
    truncation: float = option(
        1.0, "Scale of z's deviation from a mean. Lower is less diverse.", at_least=0, at_most=1
    )
    latents: Path | None = option(
        None, "Generate from the latents in this .npy file, as written by --input."
    )
    projection_steps: int | None = option(
        None, "Optimizer steps per --input image. Default: 100.", at_least=1, at_most=10_000
    )
    between: str | None = option(None, "Interpolate through these results' seeds, such as 3,7,12.")
    frames: int | None = option(
        None,
        "Results per segment of --between (8), --input or --latents, both ends included.",
        at_least=2,
    )

    def __post_init__(self) -> None:
        if self.between is not None:
            self.require_frame_count(len(self.seeds))

    def require_frame_count(self, latent_count: int) -> None:
        """Raise if interpolating through `latent_count` latents exceeds the limit on frames."""
        frame_count = self.frames or DEFAULT_FRAME_COUNT
        if (latent_count - 1) * frame_count > _MAX_FRAME_COUNT:
            raise GentkError(
                f"--frames {frame_count} through {latent_count} latents exceeds the limit of"
                f" {_MAX_FRAME_COUNT:,} results."
            )

    @property
    def seeds(self) -> list[int]:
        tokens = (self.between or "").replace(",", " ").split()
        if len(tokens) < 2 or not all(token.isdecimal() and len(token) < 30 for token in tokens):
            raise GentkError(f"--between takes two or more seeds, such as 3,7, not {self.between}.")
        return [int(token) for token in tokens]


@dataclass(frozen=True, kw_only=True)
class EvalOptions:
    plots: bool = option(True, "Plot mutations, quality over training and nearest training images.")
