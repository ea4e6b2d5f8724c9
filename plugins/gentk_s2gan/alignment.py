"""The angle between an image's normals and those that an independent predictor finds in it.

The predictor is a linear map from DINOv2's patch features, fitted on training rows.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from gentk.metrics.extractor import Extractor
from gentk.nn import full_precision, solve_ridge
from gentk.plugin import NoOptions
from gentk.scoring import EvalJob, Measure, Score, Table, Unscored, select_strongest_baseline
from gentk_s2gan.model import S2Gan
from gentk_s2gan.normals import (
    compute_angles,
    fill_invalid_normals,
    get_valid_mask,
    read_normals,
    resize_normals,
)

Job = EvalJob[S2Gan, NoOptions]
_MAX_FIT_ROWS, _MAX_SCORED_ROWS, _RESOLUTION = 300, 200, 32
_ANGLE_THRESHOLDS = (11.25, 22.5, 30.0)
_SHUFFLED = "photos against other rows' normals"


def iterate_images_and_normals(job: Job, max_row_count: int) -> Iterator[tuple[Tensor, Tensor]]:
    options, stride = job.model.options, -(-len(job.data) // max_row_count)
    for batch in job.batches(*job.data.array_columns):
        if (is_selected := batch["row"] % stride == 0).any():
            subset = {name: values[is_selected] for name, values in batch.items()}
            crops = [job.data.get_crop(row) for row in subset["row"].tolist()]
            yield subset["image"], read_normals(subset, crops, options.fov, options.smoothing)


def compute_alignment(job: Job, dino: Extractor) -> Iterator[Measure | Table]:
    model, training = job.model, job.on_training_rows(_MAX_FIT_ROWS)
    cache_key = f"normals {training.data.fingerprint} {model.options.fov} {model.options.smoothing}"
    weights = dino.get_cached_tensor(cache_key, lambda: _fit_predictor(training, dino))
    mean_normals = dino.get_cached_tensor(
        f"mean {cache_key}", lambda: _compute_mean_normals(training)
    )

    def predict_normals(images: Tensor) -> Tensor:
        prediction = functional.pad(dino.extract_patches(images), (0, 1), value=1) @ weights
        return resize_normals(
            functional.normalize(prediction.float().permute(0, 3, 1, 2)), _RESOLUTION
        )

    parts: dict[str, list[Tensor]] = {}
    for images, normals in iterate_images_and_normals(job, _MAX_SCORED_ROWS):
        start = sum(map(len, parts.get("target", ())))
        first, second = (
            model.sample_latents([job.rng(k, start + n) for n in range(len(images))]) for k in "ab"
        )
        generated_images, generated_normals = model.generators(first, second)
        batch_normals = {
            "target": normals,
            "real": predict_normals(images),
            "generated_normals": generated_normals,
            "generated": predict_normals(job.match_color(generated_images)),
        }
        if model.generators.is_factorized:
            for name, z in (("rendered", first), ("restyled", second)):
                batch_normals[name] = predict_normals(
                    job.match_color(model.generators.style(fill_invalid_normals(normals), z))
                )
        for name, normal_maps in batch_normals.items():
            parts.setdefault(name, []).append(resize_normals(normal_maps, _RESOLUTION).cpu())
    all_normals = {name: torch.cat(values) for name, values in parts.items()}

    def shuffle_rows(normal_maps: Tensor) -> Tensor:
        return normal_maps.roll(len(normal_maps) // 2, 0)

    angles = {
        "the mean normal map": compute_angles(
            mean_normals.expand_as(all_normals["target"]), all_normals["target"]
        ),
        "real photos": compute_angles(all_normals["real"], all_normals["target"]),
        _SHUFFLED: compute_angles(all_normals["real"], shuffle_rows(all_normals["target"])),
        "generated pairs": compute_angles(
            all_normals["generated"], all_normals["generated_normals"]
        ),
    }
    if "rendered" in all_normals:
        angles["rendered from real normals"] = compute_angles(
            all_normals["rendered"], all_normals["target"]
        )
    mean = {name: float(values.mean()) for name, values in angles.items()}
    real, shuffled = mean["real photos"], mean[_SHUFFLED]
    metric = Score(
        "alignment",
        real,
        "lower",
        mean["the mean normal map"],
        "the mean normal map",
        {"alignment_rows": len(all_normals["target"]), "judge_rows": len(training.data)},
        variant="real",
    )
    yield select_strongest_baseline(metric, {_SHUFFLED: shuffled})
    shuffled_angle = float(
        compute_angles(
            all_normals["generated"], shuffle_rows(all_normals["generated_normals"])
        ).mean()
    )
    metric = Score(
        "alignment",
        mean["generated pairs"],
        "lower",
        shuffled_angle,
        "shuffled pairs",
        variant="generated",
    )
    constant = float(
        compute_angles(
            mean_normals.expand_as(all_normals["generated_normals"]),
            all_normals["generated_normals"],
        ).mean()
    )
    yield select_strongest_baseline(metric, {"the mean normal map": constant})
    if "rendered" in all_normals:
        rendered_angle = mean["rendered from real normals"]
        metric = Score("alignment", rendered_angle, "lower", shuffled, _SHUFFLED)
        yield select_strongest_baseline(
            metric, {"the mean normal map": mean["the mean normal map"]}
        )
        if real >= min(shuffled, mean["the mean normal map"]):
            yield Unscored(
                "alignment", "its predictor is no better than a constant", variant="kept"
            )
        else:
            yield Score(
                "alignment",
                (shuffled - rendered_angle) / (shuffled - real),
                "higher",
                0.0,
                _SHUFFLED,
                variant="kept",
            )
        same, different = (
            float(compute_angles(all_normals["rendered"], values).mean())
            for values in (all_normals["restyled"], shuffle_rows(all_normals["restyled"]))
        )
        yield Score(
            "alignment", same, "lower", different, "two structures", variant="across_styles"
        )
    rows = [
        [
            name,
            mean[name],
            float(values.median()),
            *(float((values < x).float().mean()) for x in _ANGLE_THRESHOLDS),
        ]
        for name, values in angles.items()
    ]
    yield Table(
        "angles", ("degrees", "mean", "median", *(f"below {x:g}" for x in _ANGLE_THRESHOLDS)), rows
    )


def _fit_predictor(training: Job, dino: Extractor) -> Tensor:
    """Return ridge regression weights (D + 1, 3) from patch features to normals."""
    sums = []
    for images, normals in iterate_images_and_normals(training, _MAX_FIT_ROWS):
        patches = functional.pad(dino.extract_patches(images), (0, 1), value=1)
        downscaled = resize_normals(normals, patches.shape[1]).cpu()
        sums.append(
            _compute_products(
                patches[get_valid_mask(downscaled)],
                downscaled.permute(0, 2, 3, 1)[get_valid_mask(downscaled)],
            )
        )
    gram, cross = torch.stack(sums).double().sum(0).tensor_split([-3], 1)
    return solve_ridge(gram, cross, 1e-3 * gram.diagonal().mean() + 1e-6).float()


@full_precision
def _compute_products(features: Tensor, targets: Tensor) -> Tensor:
    return features.T @ torch.cat([features, targets], 1)


def _compute_mean_normals(training: Job) -> Tensor:
    sums = [
        resize_normals(n, _RESOLUTION).sum(0)
        for _, n in iterate_images_and_normals(training, _MAX_FIT_ROWS)
    ]
    return functional.normalize(torch.stack(sums).sum(0, keepdim=True)).cpu()
