"""The frozen DINOv2 backbone, and the statistics that turn its patches into slot priors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gentk.errors import DownloadError
from gentk.metrics.extractor import DINO, Extractor
from gentk.nn import full_precision, solve_ridge
from gentk_slate.grouping import (
    cluster_patches,
    compute_centrality,
    compute_diffusion_distances,
    count_border_patches,
)
from gentk_slate.options import Options

FEATURE_SIZE = 64  # principal components of the backbone's output
_BACKBONE_WIDTH, _PATCH_SIZE = 384, 14
_MIN_SUBJECT_CENTRALITY = 0.55
_SELF_TRAINING_ITERATIONS, _SUBJECT_PENALTY_PER_PATCH = 2, 0.002
_FOREGROUND_THRESHOLD, _FOREGROUND_GAIN = 0.45, 18.0  # from the probe's output to a logit
_BACKGROUND_DISTANCE_SCALE = 0.9  # below 1, background clusters merge before foreground ones
_MIN_LOG_PRIOR = -9.0


class Patches(NamedTuple):
    features: Tensor  # (B, N, 384): the backbone's output, of unit length
    keys: Tensor  # (B, N, 768): the last block's attention queries and keys


class BackboneInputs(NamedTuple):
    features: Tensor  # (B, N, FEATURE_SIZE), with a mean variance of 1
    log_prior: Tensor  # (B, K, N), with the background first


class Backbone(nn.Module):
    """Stores only statistics of the training data. The pretrained weights are loaded on use."""

    feature_mean: Tensor
    key_mean: Tensor
    components: Tensor
    probe: Tensor  # linear weights and a bias, which regress the foreground indicator
    has_central_subject: Tensor

    def __init__(self, options: Options) -> None:
        super().__init__()
        self.options = options
        self._extractors: dict[int, Extractor] = {}
        self.register_buffer("feature_mean", torch.zeros(_BACKBONE_WIDTH))
        self.register_buffer("key_mean", torch.zeros(2 * _BACKBONE_WIDTH))
        self.register_buffer("components", torch.zeros(_BACKBONE_WIDTH, FEATURE_SIZE))
        self.register_buffer("probe", torch.zeros(_BACKBONE_WIDTH + 1))
        self.register_buffer("has_central_subject", torch.tensor(False))

    @property
    def is_calibrated(self) -> bool:
        return bool(self.feature_mean.any())

    @property
    def is_single_subject(self) -> bool:
        if self.options.grouping == "auto":
            return bool(self.has_central_subject)
        return self.options.grouping == "subject"

    @property
    def slot_count(self) -> int:
        return 2 if self.is_single_subject else self.options.num_slots

    def load_extractor(self, image_size: int) -> Extractor:
        """Return the backbone for the multiple of its patch size nearest to `image_size`."""
        size = _PATCH_SIZE * max(4, round(image_size / _PATCH_SIZE))
        if size not in self._extractors:
            try:
                self._extractors[size] = Extractor.load_backbone(DINO, size, self.probe.device)
            except DownloadError as error:
                raise DownloadError(f"{error}. To train without it, add --encoder cnn.") from error
        return self._extractors[size]

    @torch.no_grad()
    def extract_patches(self, images: Tensor, image_size: int) -> Patches:
        """Run the backbone on `images` (B, 3, S, S) in [0, 1], resized to `image_size`."""
        extractor = self.load_extractor(image_size)
        network: Any = extractor.network
        projections: list[Tensor] = []
        with network.blocks[-1].qkv.register_forward_hook(
            lambda _layer, _inputs, output: projections.append(output)
        ):
            # One image per call, since rounding depends on the batch size and changes clusters.
            features = torch.cat([extractor.extract_patches(image[None]) for image in images])
        keys = torch.cat(projections)[:, 1:, : 2 * _BACKBONE_WIDTH]
        features = functional.normalize(features.flatten(1, 2), dim=2)
        return Patches(features.to(images.device), keys.float())

    def fit_statistics(self, patches: Patches) -> None:
        """Fit the means, the principal components and the foreground probe to `patches`."""
        self._fit_statistics(*patches)

    def compute_inputs(self, patches: Patches) -> BackboneInputs:
        """Return the inputs of slot attention. Its prior is the probe or a weighted clustering."""
        return self._compute_inputs(*patches)

    @full_precision
    def cluster_images(self, features: Tensor, keys: Tensor, cluster_count: int) -> Tensor:
        """Return one-hot clusters (B, `cluster_count`, N) that use no fitted probe.

        Two clusters are found from `features`, and more from `keys`, which separate instances.
        """
        if cluster_count == 2:
            return torch.stack([cluster_patches(1 - x @ x.T, 2) for x in features])
        return torch.stack(
            [cluster_patches(self._compute_distances(x), cluster_count) for x in keys]
        )

    @full_precision
    def _fit_statistics(self, features: Tensor, keys: Tensor) -> None:
        samples = features.flatten(0, 1)
        self.feature_mean.copy_(samples.mean(0))
        self.key_mean.copy_(keys.mean((0, 1)))
        variances, components = torch.linalg.eigh(samples.T.cov().cpu())
        std = variances[-FEATURE_SIZE:].mean().clamp(min=1e-8).sqrt()
        self.components.copy_(components[:, -FEATURE_SIZE:] / std)

        targets = self.cluster_images(features, keys, 2)[:, 1]
        centrality = compute_centrality(targets)
        self.has_central_subject.copy_(centrality.median() > _MIN_SUBJECT_CENTRALITY)
        if not self.is_single_subject:  # foreground is every cluster with little border contact
            clusters = self.cluster_images(features, keys, self.options.num_slots)
            is_interior = count_border_patches(clusters) < clusters.sum(2).sqrt()
            self._fit_probe(features, (clusters * is_interior[..., None]).sum(1), 1.0)
            return
        # In the images with the lowest centrality, the clusters are often inverted or fragments.
        is_reliable = centrality >= centrality.quantile(0.25)
        penalty = _SUBJECT_PENALTY_PER_PATCH * len(samples)
        self._fit_probe(features[is_reliable], targets[is_reliable], penalty)
        # One linear probe cannot fit the errors of individual clusterings, so it corrects them.
        for _ in range(_SELF_TRAINING_ITERATIONS):
            self._fit_probe(features, (10 * (self._apply_probe(features) - 0.5)).sigmoid(), penalty)

    def _fit_probe(self, features: Tensor, targets: Tensor, penalty: float) -> None:
        samples = functional.pad(features.flatten(0, 1), (0, 1), value=1).cpu()
        moments = samples.T @ targets.reshape(-1, 1).cpu()
        self.probe.copy_(solve_ridge(samples.T @ samples, moments, penalty)[:, 0])

    def _apply_probe(self, features: Tensor) -> Tensor:
        return features @ self.probe[:-1] + self.probe[-1]

    @full_precision
    def _compute_inputs(self, features: Tensor, keys: Tensor) -> BackboneInputs:
        foreground = self._apply_probe(features)
        if self.is_single_subject:
            logits = _FOREGROUND_GAIN * (foreground - _FOREGROUND_THRESHOLD)
            log_prior = functional.logsigmoid(torch.stack([-logits, logits], 1))
        else:
            clusters = []
            for image_keys, scores in zip(keys, foreground.clamp(0, 1), strict=True):
                scale = _BACKGROUND_DISTANCE_SCALE
                scales = scale + (1 - scale) * scores.maximum(scores[:, None])
                distances = self._compute_distances(image_keys) * scales
                clusters.append(cluster_patches(distances, self.slot_count))
            log_prior = _MIN_LOG_PRIOR * (1 - torch.stack(clusters))
        return BackboneInputs((features - self.feature_mean) @ self.components, log_prior)

    def _compute_distances(self, keys: Tensor) -> Tensor:
        """Queries and keys are centered and normalized separately, so they have equal weight."""
        normalized = functional.normalize((keys - self.key_mean).view(len(keys), 2, -1), dim=2)
        return compute_diffusion_distances(normalized.flatten(1) * 0.5**0.5)
