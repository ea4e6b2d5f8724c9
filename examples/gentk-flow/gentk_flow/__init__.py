"""Flow matching: Lipman et al., "Flow Matching for Generative Modeling", ICLR 2023."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from gentk.plugin import (
    DataSummary,
    GentkError,
    ModelSpec,
    Preset,
    TrainOptions,
    hookimpl,
    option,
)

if TYPE_CHECKING:
    from gentk.sampling import Output, SampleJob
    from gentk.scoring import EvalJob, Measure
    from gentk.training import Plan, TrainJob
    from gentk_flow.model import Flow


@dataclass(frozen=True, kw_only=True)
class Options(TrainOptions):
    method: Literal["flow"] = option("flow", "Straight paths from noise to images.")
    width: int = option(48, "Channels of the first layer.", at_least=8, at_most=512)
    learning_rate: float = option(3e-3, "Adam's learning rate.", above=0)

    def __post_init__(self) -> None:
        if self.size % 8:
            raise GentkError(f"--size must be a multiple of 8 for flow, not {self.size}.")


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    solver_steps: int = option(16, "Euler steps from noise to image.", at_least=1, at_most=1000)


def get_defaults(preset: Preset, method: str, data: DataSummary) -> dict[str, Any]:
    if preset == "paper":
        return {"size": 32, "steps": 200_000, "width": 256, "learning_rate": 5e-4}
    return {"size": 32, "batch_size": 16, "steps": 2500 if preset == "demo" else 10_000}


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="flow",
        summary="Transport noise to images along a learned velocity field.",
        citation='Lipman et al., "Flow Matching for Generative Modeling", ICLR 2023',
        api_version=1,
        needs=(("image",),),
        micro_batches=True,
        demo_data="builtin:portraits",
        options=Options,
        defaults=get_defaults,
        sample_options=SolverOptions,
        eval_options=SolverOptions,
        metrics=("denoising", "kid", "precision", "recall"),
    )


@hookimpl
def gentk_build(options: Options) -> Flow:
    from gentk_flow.model import Flow

    return Flow(options)


@hookimpl
def gentk_train(job: TrainJob[Flow, Options]) -> Plan:
    from gentk_flow.model import build_plan

    return build_plan(job)


@hookimpl
def gentk_sample(job: SampleJob[Flow, SolverOptions]) -> Iterable[Output]:
    from gentk_flow.model import generate_results

    return generate_results(job)


@hookimpl
def gentk_eval(job: EvalJob[Flow, SolverOptions]) -> Iterable[Measure]:
    from gentk_flow.model import compute_metrics

    return compute_metrics(job)
