"""Captions from a pretrained vision-language model. It has no `gentk_train`, so needs no run."""

from __future__ import annotations

__lazy_modules__ = ["gentk_vlm.model"]  # `gentk --help` must not import torch

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from gentk.plugin import Base, ModelSpec, hookimpl
from gentk_vlm.model import Captioner, compute_metrics, generate_results
from gentk_vlm.options import CaptionOptions, EvalOptions

if TYPE_CHECKING:
    from gentk.sampling import Output, SampleJob
    from gentk.scoring import EvalJob, Measure


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="vlm",
        summary="Caption images with a pretrained vision-language model.",
        citation='Marafioti et al., "SmolVLM", arXiv:2504.05299, 2025',
        api_version=1,
        bases={"vlm": Base("HuggingFaceTB/SmolVLM-256M-Instruct")},
        needs=(("image", "captions"),),
        needs_input="--input image.jpg",
        generates_images=False,
        sample_options=CaptionOptions,
        eval_options=EvalOptions,
        metrics=("cider", "bleu4", "vocabulary", "div1", "div2", "mbleu4"),
    )


@hookimpl
def gentk_build(bases: dict[str, Path]) -> Captioner:
    return Captioner(bases["vlm"])


@hookimpl
def gentk_sample(job: SampleJob[Captioner, CaptionOptions]) -> Iterable[Output]:
    return generate_results(job)


@hookimpl
def gentk_eval(job: EvalJob[Captioner, EvalOptions]) -> Iterable[Measure]:
    return compute_metrics(job)
