"""The core's options, by command. Their names are reserved."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gentk.plugin.options import option
from gentk.plugin.spec import STANDARD_IMAGE_METRICS, ModelSpec, NoOptions, Preset

Precision = Literal["auto", "fp32", "bf16"]
#: The path of the FileStore of `--devices` workers, so that no port is open to the network.
STORE_PATH_VARIABLE = "GENTK_RENDEZVOUS"


@dataclass(frozen=True, kw_only=True)
class HardwareSettings:
    device: str = option("auto", "Device: auto, cpu, cuda, cuda:N or mps.")
    precision: Precision = option(
        "auto", "Precision. auto trains in bf16 where it is native, and samples in fp32."
    )


@dataclass(frozen=True, kw_only=True)
class BaseSettings:
    """Only a model with `ModelSpec.bases` has these flags."""

    base: tuple[str, ...] = option(
        (),
        "A directory or hub:OWNER/NAME[@REVISION] that replaces the pretrained base. For a model"
        " with several bases: NAME=SOURCE, repeatable.",
    )


@dataclass(frozen=True, kw_only=True)
class SetupSettings:
    data: str | None = option(
        None, "Training data: a directory, file, Hub id or builtin:NAME. Default: built in."
    )
    split: str | None = option(None, "The split to train on. Default: train.")
    preset: Preset | None = option(
        None, "Set of default options. Default: demo without --data, fast with it."
    )
    config: Path | None = option(None, "A TOML file of options; flags override it.")
    micro_batch: int | None = option(
        None, "Rows per forward pass; gradients are accumulated over the batch.", at_least=1
    )
    compile: bool = option(False, "Run the networks through torch.compile: for long GPU runs.")
    cuda_graphs: bool = option(True, "On one GPU, replay training steps as CUDA graphs.")


@dataclass(frozen=True, kw_only=True)
class BenchSettings(SetupSettings):
    stage_seconds: float = option(
        4.0, "Seconds for which each stage is timed.", above=0, at_most=600
    )


@dataclass(frozen=True, kw_only=True)
class SweepRunSettings(SetupSettings):
    """The settings of `train` that apply to every run of a sweep."""

    minutes: float | None = option(
        None, "Time budget of the whole command; replaces --steps.", above=0
    )
    init: Path | None = option(
        None, "Fine-tune this run, model or hub:OWNER/NAME, and inherit its options."
    )
    keep: int | None = option(
        None,
        "Number of earlier models to keep as snapshots, evenly spaced over the run.",
        at_least=0,
    )
    checkpoint_every: int | None = option(
        None, "Steps between checkpoints. Default: each minute, and each tenth.", at_least=1
    )
    tracker: tuple[Literal["tensorboard", "wandb"], ...] = option(
        (), "Also log losses and previews to tensorboard or wandb. Repeatable."
    )


@dataclass(frozen=True, kw_only=True)
class TrainSettings(SweepRunSettings):
    out: Path | None = option(None, "Run directory. Default: a new one under ./runs.")
    resume: bool = option(
        False, "Continue --out, or else the newest unfinished run. A larger budget extends --out."
    )


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    split: str | None = option(None, "A split of the source, or all. Default: test.")
    seed: int = option(0, "Random seed.", at_least=0)
    batch_size: int = option(
        64, "Rows per forward pass. It changes no result.", at_least=1, at_most=65536
    )


@dataclass(frozen=True, kw_only=True)
class SampleSettings(InferenceSettings):
    input: tuple[str, ...] = option(
        (), "Input image, or any source that --data accepts. Repeatable."
    )
    n: int | None = option(
        None, "Results per input or prompt (1), or in all (16).", at_least=1, at_most=10_000_000
    )
    out: Path | None = option(None, "Output directory. Default: a new one under RUN/samples.")


@dataclass(frozen=True, kw_only=True)
class EvalSettings(InferenceSettings):
    data: str | None = option(None, "Data to score on. Default: the run's held-out rows.")
    metric: tuple[str, ...] = option((), "Compute only this metric. Repeatable.")
    n: int = option(2000, "Maximum number of rows to score.", at_least=2)
    save_images: Path | None = option(
        None, "Directory in which to also save the generated and real images."
    )


@dataclass(frozen=True, kw_only=True)
class ScoreSettings:
    metric: tuple[str, ...] = option((), "Compute only this metric. Repeatable.")
    split: str | None = option(None, "A split of --real, or all. Default: test, if it has one.")
    n: int = option(50_000, "Maximum number of rows to score from each source.", at_least=2)
    size: int | None = option(
        None,
        "Resize both sources to this square. Default: from the first generated image.",
        at_least=8,
        at_most=1024,
    )
    fit: Literal["crop", "pad", "stretch"] = option("crop", "How an image is made square.")


SCORE_METRICS = (
    *("kid", "frechet", "precision", "recall", *STANDARD_IMAGE_METRICS),
    *("inception_score", "inception_frechet", "psnr", "ssim", "uqi", "vif", "lpips"),
    *("clip_score", "cider", "bleu4", "rouge_l", "meteor", "vocabulary", "div1", "div2", "mbleu4"),
)


def get_base_settings(spec: ModelSpec) -> type:
    return BaseSettings if spec.bases else NoOptions


#: Flags that the commands declare themselves.
COMMAND_FLAGS = ("run", "json", "dry_run", "devices", "snapshots", "help", "listener", "model")
