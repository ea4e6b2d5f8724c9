"""The model that is sampled from: the fittest generator, or its moving average."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.data import Rows
from gentk.errors import GentkError
from gentk_egan.extensions import LightImageGenerator, ModulatedImageGenerator, SignPointGenerator
from gentk_egan.networks import ImageGenerator, PointGenerator
from gentk_egan.options import Options
from gentk_egan.priors import FittedPrior, UniformPrior

_MAX_LABEL_COUNT, _MAX_LISTED_LABEL_COUNT = 1000, 20
_ASPECT_RATIO_ROW_COUNT = 256
_GENERATOR_TYPES: dict[str, type[nn.Module]] = {
    "modulated": ModulatedImageGenerator,
    "light": LightImageGenerator,
    "perceptron": PointGenerator,
    "fourier": SignPointGenerator,
}


class EGan(nn.Module):
    point_mean: Tensor
    #: Held-out points (N, 2), for the density plots.
    reference_points: Tensor

    def __init__(
        self,
        options: Options,
        point_mean: Sequence[float] = (),
        point_std: float = 1,
        labels: Sequence[str] = (),
        aspect_ratio: float = 1,
    ) -> None:
        """Points are standardized by `point_mean` and `point_std`, and images of `aspect_ratio`
        (width over height) are stretched to squares."""
        super().__init__()
        self.options, self.point_std = options, point_std
        self.register_buffer("point_mean", torch.tensor(point_mean), persistent=False)
        self.register_buffer("reference_points", torch.empty(0, 2))
        self.generator = build_generator(options)
        self.labels, self.aspect_ratio = list(labels), aspect_ratio
        self.prior = (
            FittedPrior(options.noise_size, len(labels))
            if options.architecture == "modulated"
            else UniformPrior(options.noise_size)
        )

    @property
    def device(self) -> torch.device:
        return self.point_mean.device

    @property
    def output_shape(self) -> tuple[int, int]:
        """The height and width of sampled images. The longer of them is `size`."""
        size, ratio = self.options.size, self.aspect_ratio
        return max(1, round(size / max(ratio, 1))), max(1, round(size * min(ratio, 1)))

    def forward(self, z: Tensor) -> Tensor:
        """Return images (B, 3, S, S) in [0, 1], or points (B, 2) in the data's units."""
        samples: Tensor = self.generator(z)
        if self.options.generates_points:
            return samples * self.point_std + self.point_mean
        return samples

    def create_latents(
        self, seeds: Iterable[int], truncation: float = 1.0, label_index: int | None = None
    ) -> Tensor:
        """Return one z per seed. `truncation` in [0, 1] scales its deviation from a prior mean."""
        z: Tensor = self.prior(
            self.prior.create_noise(seeds).to(self.device), truncation, label_index
        )
        return z

    def sample_latents(
        self, count: int, rng: torch.Generator | None = None, truncation: float = 1.0
    ) -> Tensor:
        """Return `count` z from the CPU generator `rng` (default: the global one)."""
        z: Tensor = self.prior(
            self.prior.sample_noise(count, rng).to(self.device), truncation, None
        )
        return z

    def encode_labels(self, labels: Iterable[str | None]) -> Tensor:
        """Return the index of each label, from 1, or 0 for one that the model lacks."""
        indices = {label: index for index, label in enumerate(self.labels, 1)}
        return torch.tensor([indices.get(label or "", 0) for label in labels])

    def decode_labels(self, z: Tensor) -> list[str | None]:
        """Return the label that each z is conditioned on, if any."""
        if not isinstance(self.prior, FittedPrior):
            return [None] * len(z)
        labels = [None, *self.labels]
        return [labels[index] for index in self.prior.find_label_indices(z).tolist()]

    def find_label_index(self, label: str) -> int:
        """Return the index of `--label`, in any letter case. The prior must have rows of it."""
        indices = (
            self.prior.mixture.class_indices.tolist() if isinstance(self.prior, FittedPrior) else []
        )
        available: dict[str, int] = {self.labels[index - 1]: index for index in indices if index}
        if not available:
            raise GentkError(
                f"--label {label} needs a model trained on data with a label column, with"
                " --architecture modulated and without --no-conditional."
            )
        folded = {name.casefold(): index for name, index in available.items()}
        if index := available.get(label) or folded.get(label.casefold()):
            return index
        names = difflib.get_close_matches(label, available, _MAX_LISTED_LABEL_COUNT, cutoff=0)
        suffix = f", and {len(available) - len(names)} more" if len(names) < len(available) else ""
        raise GentkError(f"--label {label} is unknown. Choose from: {', '.join(names)}{suffix}.")

    def restore_aspect_ratio(self, images: Tensor) -> Tensor:
        """Shrink one axis of the square `images` (B, 3, S, S) to `aspect_ratio`."""
        if (shape := self.output_shape) == (self.options.size,) * 2:
            return images
        resized: Tensor = functional.interpolate(
            images.cpu(), shape, mode="bicubic", antialias=True
        )
        return resized.clamp(0, 1)

    def standardize_points(self, points: Tensor) -> Tensor:
        return (points - self.point_mean) / self.point_std


def build_generator(options: Options) -> nn.Module:
    return _GENERATOR_TYPES.get(options.architecture, ImageGenerator)(options)


def compute_assets(options: Options, data: Rows) -> dict[str, Any]:
    """Return the keyword arguments of `EGan` that depend on `data`."""
    if options.generates_points != ("point" in data.columns):
        expected = "2-D points" if options.generates_points else "images"
        raise GentkError(
            f"--architecture {options.architecture} is for {expected}, and the data has the columns"
            f" {', '.join(data.columns)}. Choose another."
        )
    if not options.generates_points:
        return _compute_image_assets(options, data)
    points = data.read("point", range(len(data))).astype(np.float64)
    std = float(points.var(0).mean() ** 0.5)
    return {"point_mean": points.mean(0).tolist(), "point_std": std or 1.0}


def _compute_image_assets(options: Options, data: Rows) -> dict[str, Any]:
    assets: dict[str, Any] = {}
    if options.architecture == "modulated" and options.conditional and "label" in data.columns:
        counts = Counter(filter(None, data.values("label")))
        assets["labels"] = sorted(label for label, _ in counts.most_common(_MAX_LABEL_COUNT))
    if options.fit == "stretch":
        indices = range(0, len(data), 1 + len(data) // _ASPECT_RATIO_ROW_COUNT)
        left, top, right, bottom = np.array([data.get_crop(index).box for index in indices]).T
        assets["aspect_ratio"] = float(np.median((right - left) / (bottom - top)))
    return assets
