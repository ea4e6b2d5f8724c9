"""A pretrained pixel diffusion model, fine-tuned with LoRA (Hu et al., ICLR 2022)."""

from __future__ import annotations

__lazy_modules__ = ["gentk_diffusers.model"]  # `gentk --help` must not import torch

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gentk.plugin import Base, ModelSpec, hookimpl
from gentk_diffusers.model import Diffusion, build_plan, compute_metrics, generate_results
from gentk_diffusers.options import Options, SolverOptions

if TYPE_CHECKING:
    from gentk.sampling import Output, SampleJob
    from gentk.scoring import EvalJob, Measure
    from gentk.training import Plan, TrainJob

_STEPS = {"demo": 100, "fast": 400, "paper": 10_000}


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="diffusers",
        summary="Sample from a pretrained diffusion model, or fine-tune it with LoRA.",
        citation='Ho et al., "Denoising Diffusion Probabilistic Models", NeurIPS 2020',
        api_version=1,
        bases={"unet": Base("google/ddpm-cifar10-32")},
        usable_untrained=True,
        needs=(("image",),),
        micro_batches=True,
        demo_data="builtin:portraits,rows=400",
        options=Options,
        defaults=lambda preset, *_: {"size": 32, "batch_size": 4, "steps": _STEPS[preset]},
        sample_options=SolverOptions,
        eval_options=SolverOptions,
        metrics=("kid", "precision", "recall"),
    )


@hookimpl
def gentk_build(options: Options, bases: dict[str, Path]) -> Diffusion:
    return Diffusion(bases["unet"], options.rank)


@hookimpl
def gentk_train(job: TrainJob[Diffusion, Options]) -> Plan:
    return build_plan(job)


@hookimpl
def gentk_sample(job: SampleJob[Diffusion, SolverOptions]) -> Iterable[Output]:
    return generate_results(job)


@hookimpl
def gentk_eval(job: EvalJob[Diffusion, SolverOptions]) -> Iterable[Measure]:
    return compute_metrics(job)
