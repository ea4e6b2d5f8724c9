"""`gentk eval s2gan`"""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.errors import DownloadError, GentkError
from gentk.metrics.distances import mean_pairwise_l1
from gentk.metrics.ridge import Ridge
from gentk.nn import adaptive_pool
from gentk.report import Plot
from gentk.scoring import (
    Measure,
    Score,
    Table,
    Unscored,
    score_memorization,
    select_strongest_baseline,
)
from gentk_s2gan.alignment import Job, compute_alignment, iterate_images_and_normals
from gentk_s2gan.model import build_image_discriminator, concatenate_normals
from gentk_s2gan.normals import fill_invalid_normals

_STRUCTURE_COUNT, _STYLE_COUNT, _MAX_DIVERSITY_ROWS, _MAX_RESPONSE_ROWS, _MAX_PROBE_ROWS = (
    64,
    8,
    256,
    48,
    3000,
)


def compute_scores(job: Job) -> Iterator[Measure | Plot | Table]:
    yield from job.compare_images(_generate_images(job, len(job.data))).measures
    if job.model.generators.is_factorized:
        yield from job.compare_images(_render_held_out_normals(job), variant="rendered").measures
    yield from score_memorization(job, _generate_images(job, len(job.data)))
    scorers: dict[str, Callable[[Job], Iterator[Measure | Table]]] = {
        "alignment": _score_alignment,
        "diversity": _score_diversity,
        "response": _score_response,
        "probe": _score_probe,
    }
    for name, scorer in scorers.items():
        try:
            yield from scorer(job) if job.wants(name) else ()
        except GentkError as error:  # the evaluator or its training rows are unavailable
            yield Unscored(name, str(error).removesuffix("."))


def _generate_images(job: Job, count: int) -> Iterator[Tensor]:
    for rows in job.in_batches(count):
        latents = (
            job.model.sample_latents([job.rng(k, row) for row in rows])
            for k in ("structure", "style")
        )
        yield job.match_color(job.model.generators(*latents)[0])


def _render_held_out_normals(job: Job) -> Iterator[Tensor]:
    """Yield the style generator's images for held-out normals."""
    rng = job.rng("rendered")
    for _, normals in iterate_images_and_normals(job, len(job.data)):
        z = job.model.sample_latents([rng] * len(normals))
        yield job.model.generators.style(fill_invalid_normals(normals), z)


def _score_alignment(job: Job) -> Iterator[Measure | Table]:
    if job.model.options.method == "dcgan":
        raise GentkError("dcgan generates no normals")
    if isinstance(dino := job.get_extractor("dino"), DownloadError):
        raise dino
    return compute_alignment(job, dino)


def _score_diversity(job: Job) -> Iterator[Measure]:
    """Yield mean pairwise L1 distances between mean-centered images, relative to real ones."""

    def compute_mean_distance(images: Tensor) -> float:
        return mean_pairwise_l1(images - images.mean((2, 3), keepdim=True))

    model, real_images = job.model, job.read_column("image", _MAX_DIVERSITY_ROWS)
    if len(real_images) < 2 or not (real := compute_mean_distance(real_images)):
        raise GentkError("it needs rows that differ")
    generated_distance = compute_mean_distance(
        torch.cat(list(_generate_images(job, len(real_images))))
    )
    yield Score("diversity", generated_distance / real, "higher", 0.0, "one image, repeated")
    if model.generators.is_factorized:
        style_distances = []
        for row, normals in enumerate(
            torch.cat([n for _, n in iterate_images_and_normals(job, _STRUCTURE_COUNT)])
        ):
            z = model.sample_latents(
                [job.rng("styles", row, style) for style in range(_STYLE_COUNT)]
            )
            images = model.generators.style(
                fill_invalid_normals(normals.expand(_STYLE_COUNT, -1, -1, -1)), z
            )
            style_distances.append(compute_mean_distance(job.match_color(images)))
        ratio = sum(style_distances) / len(style_distances) / real
        yield Score("diversity", ratio, "higher", 0.0, "style noise ignored", variant="style")


def _score_response(job: Job) -> Iterator[Measure]:
    """The mean probability of the top ImageNet class."""
    if isinstance(extractor := job.get_extractor("inception"), DownloadError):
        raise extractor
    assert extractor.classifier
    real, mean = job.read_column("image", _MAX_RESPONSE_ROWS), job.mean_image()[None]
    generated_response, real_response, baseline = (
        float(
            extractor.classifier(extractor.extract_features(batches))
            .float()
            .softmax(1)
            .amax(1)
            .mean()
        )
        for batches in (_generate_images(job, len(real)), [real], [mean])
    )
    protocol = {"classifier": extractor.name, "classified_images": len(real)}
    yield Score("response", generated_response, "higher", baseline, "the mean image", protocol)
    yield Score("response", real_response, "higher", baseline, "the mean image", variant="real")


def _score_probe(job: Job) -> Iterator[Measure]:
    """Classify labels from the discriminator's features, with normals predicted by the FCN."""
    training = job.on_training_rows(_MAX_PROBE_ROWS) if "label" in job.data.columns else job
    if training is job or "label" not in training.data.columns:
        raise GentkError("the data has no label column")
    label_indices = {
        x: n for n, x in enumerate(dict.fromkeys(filter(None, training.data.values("label"))))
    }
    train_labels, test_labels = (
        torch.tensor([label_indices.get(x, -1) for x in split.data.values("label")])
        for split in (training, job)
    )
    if len(label_indices) < 2 or not (test_labels >= 0).any():
        raise GentkError("it needs two labels or more, in training and held-out rows alike")

    def compute_accuracy(discriminator: nn.Module) -> float:
        train_features, test_features = (
            _extract_probe_features(training, discriminator)[train_labels >= 0],
            _extract_probe_features(job, discriminator),
        )
        std = train_features.std(0) + 0.1 * train_features.std(0).mean() + 1e-8
        probe = Ridge.fit(
            train_features / std,
            functional.one_hot(train_labels[train_labels >= 0]),
            penalty=0.1,
            use_rbf=False,
        )
        return float(
            (probe(test_features / std).argmax(1) == test_labels)[test_labels >= 0].float().mean()
        )

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        untrained = (
            build_image_discriminator(job.model.options).to(job.model.codebook.device).eval()
        )
    metric = Score(
        "probe",
        compute_accuracy(job.model.discriminator),
        "higher",
        compute_accuracy(untrained),
        "an untrained discriminator",
    )
    is_majority = test_labels[test_labels >= 0] == train_labels[train_labels >= 0].mode().values
    yield select_strongest_baseline(
        metric, {"the most frequent label": float(is_majority.float().mean())}
    )


def _extract_probe_features(job: Job, discriminator: nn.Module) -> Tensor:
    parts = []
    for images in (batch["image"] for batch in job.batches("image")):
        hidden = discriminator(
            concatenate_normals(images, job.model.predict_normals(images))
        ).hidden
        parts.append(torch.cat([adaptive_pool(x, 2).flatten(1) for x in hidden], 1).float().cpu())
    return torch.cat(parts)
