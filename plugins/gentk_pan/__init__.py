"""PAN: Wang et al., "Perceptual Adversarial Networks for Image-to-Image Transformation"."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gentk.plugin import ModelSpec, NoOptions, hookimpl
from gentk_pan.migration import migrate_format_1
from gentk_pan.options import Options, SampleOptions, select_columns, select_defaults
from gentk_pan.tasks import TASKS

if TYPE_CHECKING:
    from gentk.sampling import Graph, Output, SampleJob
    from gentk.scoring import EvalJob, Measure, Table
    from gentk.training import Plan, TrainJob
    from gentk_pan.model import Pan


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="pan",
        summary="Turn one image into another: translate, restore, remove rain, fill holes.",
        citation='Wang, Xu, Wang and Tao, "Perceptual Adversarial Networks for Image-to-Image'
        ' Transformation", arXiv 1706.09138',
        api_version=1,
        format_version=2,
        needs=(("source", "target"), ("image",)),
        columns=select_columns,
        least_batch=2,  # for batch statistics
        full_size_examples=True,
        needs_input="--input photo.jpg",
        holds=lambda options: "the mean of its target images",
        augmentations=lambda options: [
            ("random horizontal flips", "--no-flip", options.flip),
            (f"a random {options.jitter} of each pair", "--jitter none", options.jitter != "none"),
        ],
        demo_data="builtin:textures",
        briefly={"data": "builtin:textures,rows=40", "size": 32},
        options=Options,
        defaults=select_defaults,
        sample_options=SampleOptions,
        sample_tasks=TASKS,
        metrics=("psnr", "ssim", "uqi", "vif", "kid", "frechet", "precision", "recall"),
        metrics_on_request=("lpips", "inception_score", "inception_frechet"),
    )


@hookimpl
def gentk_build(options: Options, assets: dict[str, Any]) -> Pan:
    from gentk_pan.model import Pan

    return Pan(options)


@hookimpl
def gentk_migrate(
    version: int, options: dict[str, Any], assets: dict[str, Any], tensors: dict[str, Any]
) -> None:
    if version == 1:
        migrate_format_1(options, tensors)


@hookimpl
def gentk_train(job: TrainJob[Pan, Options]) -> Plan:
    from gentk_pan.training import Trainer

    return Trainer(job).build_plan()


@hookimpl
def gentk_sample(job: SampleJob[Pan, SampleOptions]) -> Iterable[Output]:
    from gentk_pan.sampling import sample_outputs

    return sample_outputs(job)


@hookimpl
def gentk_eval(job: EvalJob[Pan, NoOptions]) -> Iterable[Measure | Table]:
    from gentk_pan.scoring import compute_scores

    return compute_scores(job)


@hookimpl
def gentk_export(model: Pan) -> list[Graph]:
    from gentk_pan.exporting import build_graphs

    return build_graphs(model)
