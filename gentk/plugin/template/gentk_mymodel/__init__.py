"""The hooks. `gentk --help` imports this file, so torch is only imported inside them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from gentk.plugin import GentkError, ModelSpec, NoOptions, TrainOptions, hookimpl, option

if TYPE_CHECKING:
    from gentk.sampling import Output, SampleJob
    from gentk.scoring import EvalJob, Measure
    from gentk.training import Plan, TrainJob
    from gentk_mymodel.model import Vae


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    """Every field is a flag of `gentk train mymodel`."""

    method: Literal["vae"] = option("vae", "Training method.")
    width: int = option(16, "Channels of the first layer.", at_least=1, at_most=256)
    code_size: int = option(16, "Dimension of the latent vector z.", at_least=1, at_most=1024)
    learning_rate: float = option(3e-3, "Adam's learning rate.", above=0)

    def __post_init__(self) -> None:
        if self.size % 8:
            raise GentkError(f"--size must be a multiple of 8, not {self.size}.")


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="mymodel",
        summary="Generate new images with a variational autoencoder.",
        citation='Kingma and Welling, "Auto-Encoding Variational Bayes", ICLR 2014',
        api_version=1,
        needs=(("image",),),
        least_batch=2,  # for batch statistics
        demo_data="builtin:portraits",
        options=Options,
        defaults=lambda preset, method, data: {"size": 32, "steps": _STEPS[preset]},
        metrics=("mse", "kid"),
    )


_STEPS = {"demo": 1500, "fast": 10_000, "paper": 100_000}


@hookimpl
def gentk_build(options: Options) -> Vae:
    from gentk_mymodel.model import Vae

    return Vae(options)


@hookimpl
def gentk_train(job: TrainJob[Vae, Options]) -> Plan:
    from gentk_mymodel.model import build_plan

    return build_plan(job)


@hookimpl
def gentk_sample(job: SampleJob[Vae, NoOptions]) -> Iterable[Output]:
    from gentk_mymodel.model import generate_results

    return generate_results(job)


@hookimpl
def gentk_eval(job: EvalJob[Vae, NoOptions]) -> Iterable[Measure]:
    from gentk_mymodel.model import compute_metrics

    return compute_metrics(job)
