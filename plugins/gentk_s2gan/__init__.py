"""S²-GAN: Wang and Gupta, "Generative Image Modeling using Style and Structure...", ECCV 2016."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gentk.plugin import ModelSpec, NoOptions, hookimpl
from gentk_s2gan.migration import migrate_format_1
from gentk_s2gan.options import Options, SampleOptions, select_columns, select_defaults
from gentk_s2gan.tasks import TASKS

if TYPE_CHECKING:
    from gentk.report import Plot
    from gentk.sampling import Graph, Output, SampleJob
    from gentk.scoring import EvalJob, Measure, Table
    from gentk.training import Plan, TrainJob
    from gentk_s2gan.model import S2Gan


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="s2gan",
        summary="Generate a scene's geometry, then its style.",
        citation='Wang and Gupta, "Generative Image Modeling using Style and Structure Adversarial'
        ' Networks", arXiv 1603.05631',
        api_version=1,
        format_version=2,
        needs=(("image", "normals"), ("image", "depth")),
        columns=select_columns,
        least_batch=2,  # for batch statistics
        augmentations=lambda options: [
            ("random horizontal flips", "--no-flip", options.flip),
            (
                "random shifts, brightness and contrast of the backbone's inputs",
                "--backbone none",
                options.backbone != "none",
            ),
        ],
        demo_data="builtin:portraits",
        briefly={"data": "builtin:portraits,rows=40", "size": 32},
        options=Options,
        defaults=select_defaults,
        sample_options=SampleOptions,
        sample_tasks=TASKS,
        metrics=(
            *("kid", "frechet", "precision", "recall"),
            *("alignment", "diversity", "response", "probe", "memorization"),
        ),
        metrics_on_request=("inception_score", "inception_frechet"),
    )


@hookimpl
def gentk_build(options: Options, assets: dict[str, Any]) -> S2Gan:
    from gentk_s2gan.model import S2Gan

    return S2Gan(options)


@hookimpl
def gentk_migrate(
    version: int, options: dict[str, Any], assets: dict[str, Any], tensors: dict[str, Any]
) -> None:
    if version == 1:
        migrate_format_1(options, tensors)


@hookimpl
def gentk_train(job: TrainJob[S2Gan, Options]) -> Plan:
    from gentk_s2gan.training import Trainer

    return Trainer(job).build_plan()


@hookimpl
def gentk_sample(job: SampleJob[S2Gan, SampleOptions]) -> Iterable[Output]:
    from gentk_s2gan.sampling import sample_outputs

    return sample_outputs(job)


@hookimpl
def gentk_eval(job: EvalJob[S2Gan, NoOptions]) -> Iterable[Measure | Plot | Table]:
    from gentk_s2gan.scoring import compute_scores

    return compute_scores(job)


@hookimpl
def gentk_export(model: S2Gan) -> list[Graph]:
    from gentk_s2gan.exporting import build_graphs

    return build_graphs(model)
