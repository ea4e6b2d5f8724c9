"""Adversarial captioning: Shetty et al., "Speaking the Same Language", ICCV 2017."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gentk.plugin import GentkError, ModelSpec, hookimpl
from gentk_capgan.migration import migrate_format_1
from gentk_capgan.options import EvalOptions, Options, SampleOptions, get_defaults
from gentk_capgan.tasks import TASKS

if TYPE_CHECKING:
    from gentk.data import Rows
    from gentk.report import Plot
    from gentk.sampling import Output, SampleJob
    from gentk.scoring import EvalJob, Measure, Table
    from gentk.training import Plan, TrainJob
    from gentk_capgan.model import CapGan


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="capgan",
        summary="Write several different, correct captions for an image.",
        citation='Shetty et al., "Speaking the Same Language: Matching Machine to Human Captions by'
        ' Adversarial Training", ICCV 2017',
        api_version=1,
        format_version=2,
        needs=(("image", "captions"),),
        least_batch=2,  # a batch supplies its own mismatched images
        needs_input="--input photo.jpg",
        holds=lambda options: "its words, and statistics of its images' features",
        generates_images=False,
        demo_data="builtin:portraits",
        briefly={"data": "builtin:portraits,rows=40", "size": 32},
        options=Options,
        defaults=get_defaults,
        sample_options=SampleOptions,
        sample_tasks=TASKS,
        eval_options=EvalOptions,
        metrics_on_request=("rouge_l", "meteor"),
        metrics=(
            "cider",
            "bleu4",
            "div1",
            "div2",
            "mbleu4",
            "vocabulary",
            "novel",
            "exact",
            "gain",
        ),
    )


@hookimpl
def gentk_assets(options: Options, data: Rows) -> dict[str, Any]:
    from gentk.data import build_caption_assets

    assets = build_caption_assets(
        data.values("captions"),
        min_count=options.least_count,
        default_min_count=4,
        max_length=options.length,
        min_default_length=20,
    )
    if assets["words"]:
        return assets
    raise GentkError(f"No word occurs {options.least_count} times. Lower --least-count.")


@hookimpl
def gentk_migrate(
    version: int, options: dict[str, Any], assets: dict[str, Any], tensors: dict[str, Any]
) -> None:
    if version == 1:
        migrate_format_1(options, assets, tensors)


@hookimpl
def gentk_build(options: Options, assets: dict[str, Any]) -> CapGan:
    from gentk_capgan.model import CapGan

    return CapGan(options, assets["words"], assets["max_length"], assets["tokenizer_version"])


@hookimpl
def gentk_train(job: TrainJob[CapGan, Options]) -> Plan:
    from gentk_capgan.training import build_plan

    return build_plan(job)


@hookimpl
def gentk_sample(job: SampleJob[CapGan, SampleOptions]) -> Iterable[Output]:
    from gentk_capgan.sampling import generate_outputs

    return generate_outputs(job)


@hookimpl
def gentk_eval(job: EvalJob[CapGan, EvalOptions]) -> Iterable[Measure | Plot | Table]:
    from gentk_capgan.scoring import evaluate_model

    return evaluate_model(job)


@hookimpl
def gentk_export() -> None:
    raise GentkError(
        "capgan has no ONNX export: it decodes a caption word by word, in a loop whose length"
        " depends on the image."
    )
