"""TD-GAN: Wang et al., "Tag Disentangled GAN for Object Image Re-rendering", IJCAI 2017."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gentk.plugin import ModelSpec, NoOptions, hookimpl
from gentk_tdgan.migration import migrate_format_1
from gentk_tdgan.options import Options, SampleOptions, get_defaults, select_columns
from gentk_tdgan.tasks import TASKS

if TYPE_CHECKING:
    from gentk.data import Rows
    from gentk.report import Plot
    from gentk.sampling import Graph, Output, SampleJob
    from gentk.scoring import EvalJob, Measure, Table
    from gentk.training import Plan, TrainJob
    from gentk_tdgan.model import TdGan


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="tdgan",
        summary="Re-render an object from one image, under new tags such as view or light.",
        citation='Wang, Wang, Xu and Tao, "Tag Disentangled Generative Adversarial Networks for'
        ' Object Image Re-rendering", IJCAI 2017',
        api_version=1,
        format_version=2,
        needs=(("image",),),
        columns=select_columns,
        least_batch=2,  # for batch statistics
        needs_input="--input photo.jpg",
        holds=lambda options: "the values of its tags, and can generate each object that they name",
        augmentations=lambda options: [
            ("random recoloring and rescaling of each pair", "--no-augment", options.augment)
        ],
        demo_data="builtin:turntable",
        briefly={"data": "builtin:turntable,rows=40", "size": 32},
        options=Options,
        defaults=get_defaults,
        sample_options=SampleOptions,
        sample_tasks=TASKS,
        metrics=("mse", "edit_accuracy", "identity"),
        metrics_on_request=("kid", "frechet", "precision", "recall"),
    )


@hookimpl
def gentk_assets(options: Options, data: Rows) -> dict[str, Any]:
    from gentk_tdgan.tags import collect_values

    return {"values": collect_values(options, data)}


@hookimpl
def gentk_migrate(version: int, options: dict[str, Any], tensors: dict[str, Any]) -> None:
    if version == 1:
        migrate_format_1(options, tensors)


@hookimpl
def gentk_build(options: Options, assets: dict[str, Any]) -> TdGan:
    from gentk_tdgan.model import TdGan

    return TdGan(options, assets["values"])


@hookimpl
def gentk_train(job: TrainJob[TdGan, Options]) -> Plan:
    from gentk_tdgan.training import build_plan

    return build_plan(job)


@hookimpl
def gentk_sample(job: SampleJob[TdGan, SampleOptions]) -> Iterable[Output]:
    from gentk_tdgan.sampling import generate_outputs

    return generate_outputs(job)


@hookimpl
def gentk_eval(job: EvalJob[TdGan, NoOptions]) -> Iterable[Measure | Plot | Table]:
    from gentk_tdgan.scoring import evaluate_model

    return evaluate_model(job)


@hookimpl
def gentk_export(model: TdGan) -> list[Graph]:
    from gentk_tdgan.exporting import build_graphs

    return build_graphs(model)
