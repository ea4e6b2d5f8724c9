"""SLATE: Singh, Deng and Ahn, "Illiterate DALL-E Learns to Compose", ICLR 2022."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gentk.plugin import ModelSpec, NoOptions, hookimpl
from gentk_slate.migration import migrate_format_1
from gentk_slate.options import Options, SampleOptions, get_defaults
from gentk_slate.tasks import TASKS

if TYPE_CHECKING:
    from gentk.sampling import Graph, Output, SampleJob
    from gentk.scoring import EvalJob, Measure, Table
    from gentk.training import Plan, TrainJob
    from gentk_slate.model import Slate


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="slate",
        summary="Find objects without labels, and recompose them.",
        citation='Singh, Deng and Ahn, "Illiterate DALL-E Learns to Compose", ICLR 2022',
        api_version=1,
        format_version=2,
        needs=(("image",),),
        micro_batches=True,
        holds=lambda options: "the slots of up to 1,024 images, from which it can reconstruct them",
        augmentations=lambda options: [("random horizontal flips", "--no-flip", options.flip)],
        demo_data="builtin:scenes",
        briefly={"data": "builtin:scenes,rows=40", "size": 32},
        options=Options,
        defaults=get_defaults,
        sample_options=SampleOptions,
        sample_tasks=TASKS,
        metrics=(
            "fg_ari",
            "mbo",
            "miou",
            "best_iou",
            "mse",
            "kid",
            "frechet",
            "precision",
            "recall",
        ),
        metrics_on_request=("reflection", "inception_score", "inception_frechet"),
    )


@hookimpl
def gentk_build(options: Options) -> Slate:
    from gentk_slate.model import Slate

    return Slate(options)


@hookimpl
def gentk_train(job: TrainJob[Slate, Options]) -> Plan:
    from gentk_slate.training import build_plan

    return build_plan(job)


@hookimpl
def gentk_sample(job: SampleJob[Slate, SampleOptions]) -> Iterable[Output]:
    from gentk_slate.sampling import generate_outputs

    return generate_outputs(job)


@hookimpl
def gentk_eval(job: EvalJob[Slate, NoOptions]) -> Iterable[Measure | Table]:
    from gentk_slate.scoring import compute_metrics

    return compute_metrics(job)


@hookimpl
def gentk_migrate(version: int, options: dict[str, Any], tensors: dict[str, Any]) -> None:
    if version == 1:
        migrate_format_1(options, tensors)


@hookimpl
def gentk_export(model: Slate) -> list[Graph]:
    from gentk_slate.exporting import build_graphs

    return build_graphs(model)
