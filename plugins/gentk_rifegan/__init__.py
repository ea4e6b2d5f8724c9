"""RiFeGAN: Cheng et al., "Rich Feature Generation for Text-to-Image Synthesis", CVPR 2020."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from gentk.plugin import GentkError, ModelSpec, NoOptions, hookimpl
from gentk_rifegan.migration import migrate_format_1
from gentk_rifegan.options import MIN_DEFAULT_LENGTH, Options, SampleOptions, get_defaults
from gentk_rifegan.tasks import TASKS

if TYPE_CHECKING:
    from gentk.data import Rows
    from gentk.sampling import Output, SampleJob
    from gentk.scoring import EvalJob, Measure
    from gentk.training import Plan, TrainJob
    from gentk_rifegan.model import RiFeGan


@hookimpl
def gentk_model() -> ModelSpec:
    return ModelSpec(
        name="rifegan",
        summary="Generate an image from text, enriched with retrieved captions.",
        citation='Cheng et al., "RiFeGAN: Rich Feature Generation for Text-to-Image Synthesis From'
        ' Prior Knowledge", CVPR 2020',
        api_version=1,
        format_version=2,
        needs=(("image", "captions"),),
        uses=("label",),
        least_batch=2,  # a batch supplies its own negatives and batch statistics
        holds=lambda options: (
            "its words"
            if options.method != "rifegan" and options.text_encoder == "bilstm"
            else "the training captions"
        ),
        needs_input='--caption "your text"',
        augmentations=lambda options: [
            ("random horizontal flips", "--no-flip", options.flip),
            ("random crops", "--no-random-crop", options.random_crop),
            (
                "random shifts, brightness and contrast of the discriminator's inputs",
                "--no-augment",
                options.augment,
            ),
        ],
        demo_data="builtin:portraits",
        briefly={"data": "builtin:portraits,rows=40", "size": 32},
        options=Options,
        defaults=get_defaults,
        sample_options=SampleOptions,
        sample_tasks=TASKS,
        metrics=(
            "kid",
            "frechet",
            "precision",
            "recall",
            "r_precision",
            "diversity",
            "matcher_accuracy",
        ),
        metrics_on_request=("clip_score", "inception_score", "inception_frechet"),
    )


@hookimpl
def gentk_assets(options: Options, data: Rows) -> dict[str, Any]:
    from gentk.data import build_caption_assets

    return build_caption_assets(
        data.values("captions"),
        min_count=None,
        default_min_count=3,
        max_length=options.length,
        min_default_length=MIN_DEFAULT_LENGTH,
    )


@hookimpl
def gentk_migrate(
    version: int, options: dict[str, Any], assets: dict[str, Any], tensors: dict[str, Any]
) -> None:
    if version == 1:
        migrate_format_1(options, assets, tensors)


@hookimpl
def gentk_build(options: Options, assets: dict[str, Any]) -> RiFeGan:
    from gentk_rifegan.model import RiFeGan

    return RiFeGan(options, assets)


@hookimpl
def gentk_train(job: TrainJob[RiFeGan, Options]) -> Plan:
    from gentk_rifegan.training import build_plan

    return build_plan(job)


@hookimpl
def gentk_sample(job: SampleJob[RiFeGan, SampleOptions]) -> Iterable[Output]:
    from gentk_rifegan.sampling import generate_outputs

    return generate_outputs(job)


@hookimpl
def gentk_eval(job: EvalJob[RiFeGan, NoOptions]) -> Iterable[Measure]:
    from gentk_rifegan.scoring import compute_metrics

    return compute_metrics(job)


@hookimpl
def gentk_export() -> None:
    raise GentkError(
        "rifegan has no ONNX export: it tokenizes captions and retrieves others from its"
        " knowledge base, so it is not one feed-forward network."
    )
