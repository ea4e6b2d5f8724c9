"""The standard image metrics, from the features of real, generated and baseline images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor

from gentk.data.outputs import mark_output_directory
from gentk.errors import DownloadError
from gentk.metrics import distances
from gentk.metrics.extractor import Extractor
from gentk.metrics.standard_inception import StandardInception, standard_inception_score
from gentk.plugin.spec import STANDARD_IMAGE_METRICS
from gentk.report import to_image
from gentk.scoring.results import Measure, Score, Unscored

METRICS_BY_EXTRACTOR = {
    "dino": ("kid", "frechet", "precision", "recall"),
    "inception": ("inception_score", "inception_frechet"),
    "standard_inception": STANDARD_IMAGE_METRICS,
}
IMAGE_METRICS = tuple(name for names in METRICS_BY_EXTRACTOR.values() for name in names)
_HIGHER_IS_BETTER = ("precision", "recall", "inception_score", "standard_inception_score")


@dataclass(frozen=True)
class Comparison:
    measures: list[Measure]
    #: The generated images' DINOv2 features (N, 384), if they were computed.
    features: Tensor | None


@dataclass(frozen=True)
class RealImages:
    #: Returns batches (B, 3, H, W) in [0, 1].
    read_batches: Callable[[], Iterable[Tensor]]
    count: int
    #: Identifies the pixels in the feature cache.
    fingerprint: str

    def compute_mean_image(self) -> Tensor:
        total = torch.zeros(())
        return sum((batch.sum(0) for batch in self.read_batches()), total) / self.count

    def extract_features(self, extractor: Extractor) -> Tensor:
        return extractor.get_cached_tensor(
            self.fingerprint, lambda: extractor.extract_features(self.read_batches())
        )


def load_extractor(kind: str, image_size: int, device: torch.device) -> Extractor | DownloadError:
    """Return the extractor for a key of `METRICS_BY_EXTRACTOR`, or why it is unavailable."""
    try:
        if kind == "standard_inception":
            return StandardInception.load_standard(device)
        return (
            Extractor.load_dino(image_size, device)
            if kind == "dino"
            else Extractor.load_inception(device)
        )
    except DownloadError as error:
        return error


def compare_image_sets(
    batches: Iterable[Tensor],
    real: RealImages,
    metric_names: Sequence[str],
    get_extractor: Callable[[str], Extractor | DownloadError],
) -> Comparison:
    """Compute every metric that shares an extractor with one of `metric_names`.

    `batches` (B, 3, H, W) in [0, 1] is consumed only if such an extractor is available.
    """
    metrics: list[Measure] = []
    extractors = {}
    for kind, names in METRICS_BY_EXTRACTOR.items():
        if not set(names).isdisjoint(metric_names):
            if isinstance(extractor := get_extractor(kind), DownloadError):
                metrics += [Unscored(name, str(extractor)) for name in names]
            else:
                extractors[kind] = extractor
    parts: dict[str, list[Tensor]] = {kind: [] for kind in extractors}
    for batch in batches if extractors else ():
        for kind, extractor in extractors.items():
            parts[kind].append(extractor.extract_features([batch]))

    features = {kind: torch.cat(tensors) for kind, tensors in parts.items()}
    for kind, extractor in extractors.items():
        if min(real.count, len(features[kind])) <= distances.NEIGHBOR_COUNT:
            reason = f"it needs more than {distances.NEIGHBOR_COUNT} rows"
            metrics += [Unscored(name, reason) for name in METRICS_BY_EXTRACTOR[kind]]
        else:
            metrics += _compute_scores(kind, extractor, real, features[kind])
    return Comparison(metrics, features.get("dino"))


def _compute_scores(
    kind: str, extractor: Extractor, real_images: RealImages, generated: Tensor
) -> Iterator[Score]:
    real = real_images.extract_features(extractor).double()

    def compute_metrics(features: Tensor) -> dict[str, float]:
        if extractor.classifier is None:
            return distances.compare_features(real, features)
        with torch.autocast("cpu", enabled=False):
            logits = extractor.classifier(features)
        frechet = distances.frechet(real, features.double())
        if kind == "inception":
            inception_score = distances.inception_score(logits)
            return {"inception_score": inception_score, "inception_frechet": frechet}
        return {
            "fid": frechet,
            "inception_kid": distances.kid(real, features.double()),
            "standard_inception_score": standard_inception_score(logits),
        }

    protocol: dict[str, object] = {"real_images": len(real), "generated_images": len(generated)}
    if kind == "dino":
        protocol |= {"extractor": extractor.name, "extractor_size": extractor.size}
    if kind == "inception":
        protocol["inception"] = f"{extractor.name}, not the weights behind published FID"
    if kind == "standard_inception":
        protocol["standard_inception"] = extractor.name
    else:
        protocol["extractor_precision"] = extractor.runtime.precision
    mean_image_features = extractor.extract_features([real_images.compute_mean_image()[None]])
    baselines = compute_metrics(mean_image_features.expand_as(generated))
    for name, value in compute_metrics(generated).items():
        better: Literal["higher", "lower"] = "higher" if name in _HIGHER_IS_BETTER else "lower"
        is_kid = name in ("kid", "inception_kid")
        interval = distances.compute_kid_interval(real, generated.double()) if is_kid else None
        yield Score(
            name, value, better, baselines[name], "the mean image", protocol, interval=interval
        )


def save_batches(batches: Iterable[Tensor], directory: Path) -> Iterator[Tensor]:
    """Yield `batches` unchanged, writing their images to `directory` as numbered PNG files."""
    directory.mkdir(parents=True)
    mark_output_directory(directory.parent)  # the --save-images directory
    index = 0
    for batch in batches:
        for image in batch:
            to_image(image).save(directory / f"{index:05d}.png", compress_level=1)
            index += 1
        yield batch
