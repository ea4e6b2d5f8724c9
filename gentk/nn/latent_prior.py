"""A prior that is fitted to the latents of the training images."""

import torch
from torch import Tensor, nn

from gentk.nn.clustering import find_nearest, k_means
from gentk.nn.precision import full_precision

_MAX_COMPONENT_COUNT = 48
_MIN_ROWS_PER_COMPONENT = 24


class MixturePrior(nn.Module):
    """A Gaussian mixture in which each component has one class. Before `fit` it is N(0, I)."""

    means: Tensor  # (K, D)
    covariance_roots: Tensor  # (K, D, D), lower triangular
    row_counts: Tensor  # (K,)
    class_indices: Tensor  # (K,)

    def __init__(self) -> None:
        super().__init__()
        for name in ("means", "covariance_roots"):
            self.register_buffer(name, torch.empty(0))
        for name in ("row_counts", "class_indices"):
            self.register_buffer(name, torch.empty(0, dtype=torch.long))

    @full_precision
    def fit(self, latents: Tensor, class_indices: Tensor, rng: torch.Generator) -> None:
        """Cluster each class of `latents` (N, D), which have about unit variance, by k-means.

        A cluster of n rows gets its sample covariance plus I / n, so that none reproduces a row.
        """
        cluster_size = max(_MIN_ROWS_PER_COMPONENT, len(latents) // _MAX_COMPONENT_COUNT)
        clusters, classes = [], []
        for class_index in class_indices.unique():
            rows = latents[class_indices == class_index]
            assignments = find_nearest(rows, k_means(rows, max(1, len(rows) // cluster_size), rng))
            for assignment in assignments.unique():
                clusters.append(rows[assignments == assignment])
                classes.append(class_index)
        identity = torch.eye(latents.shape[1])
        covariances = [rows.T.cov(correction=0).cpu() + identity / len(rows) for rows in clusters]
        self.means = torch.stack([rows.mean(0) for rows in clusters])
        roots = torch.linalg.cholesky(torch.stack(covariances).double())
        self.covariance_roots = roots.float().contiguous().to(latents.device)
        self.row_counts = torch.tensor([*map(len, clusters)], device=latents.device)
        self.class_indices = torch.stack(classes)

    @full_precision
    def forward(
        self, noise: Tensor, quantiles: Tensor, class_index: int | Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return latents (B, D) and their class indices (B,).

        Args:
            noise: (B, D) from N(0, I). Scale it by a factor below 1 for truncation, which moves a
                latent toward the mean of its component.
            quantiles: (B,) from U(0, 1), which select the components.
            class_index: Select only among the components of this class, which must have some.
                A tensor (B,) has one class per row, or −1 for any class.
        """
        if not len(self.means):
            return noise, torch.zeros_like(quantiles, dtype=torch.long)
        counts = self.row_counts[None]
        if class_index is not None:
            selected = torch.as_tensor(class_index, device=counts.device).view(-1, 1)
            counts = counts * ((self.class_indices == selected) | (selected < 0))
        cumulative = counts.cumsum(1)
        ranks = (quantiles * cumulative[:, -1]).long().minimum(cumulative[:, -1] - 1)
        components = (cumulative <= ranks[:, None]).sum(1)  # ONNX has no searchsorted
        offsets = (self.covariance_roots[components] * noise[:, None]).sum(2)
        return self.means[components] + offsets, self.class_indices[components]
