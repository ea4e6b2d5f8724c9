"""E-GAN: Wang et al., "Evolutionary Generative Adversarial Networks", arXiv 1803.00657."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from gentk.plugin import ModelSpec, hookimpl
from gentk_egan.migration import migrate_format_1
from gentk_egan.options import METRICS, EvalOptions, Options, SampleOptions, get_defaults
from gentk_egan.tasks import TASKS

if TYPE_CHECKING:
    from gentk.data import Reader, Rows
    from gentk.report import Plot
    from gentk.sampling import Graph, Output, SampleJob
    from gentk.scoring import EvalJob, Measure
    from gentk.training import Plan, TrainJob
    from gentk_egan.model import EGan


def _summarize_stored_data(options: Options) -> str:
    if options.architecture == "modulated":
        return (
            "its labels, its aspect ratio, and the mean and covariance of clusters of image codes"
        )
    return "up to 10,000 held-out points" if options.generates_points else ""


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="egan",
        summary="Evolve a population of generators, for images or 2-D points.",
        citation='Wang, Xu, Yao and Tao, "Evolutionary Generative Adversarial Networks", 2018',
        api_version=1,
        format_version=2,
        needs=(("image",), ("point",)),
        uses=("label",),
        least_batch=2,  # for batch statistics
        holds=_summarize_stored_data,
        augmentations=lambda options: [
            ("random horizontal flips", "--no-flip", options.flip and not options.generates_points),
            (
                "random shifts, brightness and contrast of the discriminator's inputs",
                "--no-augment",
                options.augment and not options.generates_points,
            ),
        ],
        demo_data="builtin:portraits",
        briefly={"data": "builtin:portraits,rows=40", "size": 32},
        options=Options,
        defaults=get_defaults,
        sample_options=SampleOptions,
        sample_tasks=TASKS,
        eval_options=EvalOptions,
        metrics=METRICS,
        metrics_on_request=("inception_score", "inception_frechet"),
    )


@hookimpl
def gentk_datasets() -> Sequence[Reader]:
    from gentk.data import Reader
    from gentk_egan.mixtures import read_mixture

    return [Reader("built-in points", read_mixture)]


@hookimpl
def gentk_assets(options: Options, data: Rows) -> dict[str, Any]:
    from gentk_egan.model import compute_assets

    return compute_assets(options, data)


@hookimpl
def gentk_build(options: Options, assets: dict[str, Any]) -> EGan:
    from gentk_egan.model import EGan

    return EGan(options, **assets)


@hookimpl
def gentk_train(job: TrainJob[EGan, Options]) -> Plan:
    from gentk_egan.training import build_plan

    return build_plan(job)


@hookimpl
def gentk_sample(job: SampleJob[EGan, SampleOptions]) -> Iterable[Output]:
    from gentk_egan.sampling import generate_outputs

    return generate_outputs(job)


@hookimpl
def gentk_eval(job: EvalJob[EGan, EvalOptions]) -> Iterable[Measure | Plot]:
    from gentk_egan.scoring import compute_metrics

    return compute_metrics(job)


@hookimpl
def gentk_migrate(
    version: int, options: dict[str, Any], assets: dict[str, Any], tensors: dict[str, Any]
) -> None:
    if version == 1:
        migrate_format_1(options, assets, tensors)


@hookimpl
def gentk_export(model: EGan) -> list[Graph]:
    from gentk_egan.exporting import build_graphs

    return build_graphs(model)
