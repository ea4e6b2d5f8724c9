"""The distributions of z that a trained model samples from."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from gentk.nn import MixturePrior

#: The lengths of the parts of a modulated generator's z that follow the image code.
UNPAIRED_SIZE, LABEL_EMBEDDING_SIZE = 16, 32
#: At 1, the label dominates z, and the samples of one class are nearly identical.
_LABEL_EMBEDDING_STD = 0.3


class UniformPrior(nn.Module):
    """z ~ U(−1, 1), as in the paper."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def create_noise(self, seeds: Iterable[int]) -> Tensor:
        """Return one input row of `forward` per seed, on the CPU."""
        rows = [np.random.default_rng(seed).uniform(-1, 1, self.size) for seed in seeds]
        return torch.from_numpy(np.array(rows)).float()

    def sample_noise(self, count: int, rng: torch.Generator | None) -> Tensor:
        return torch.rand(count, self.size, generator=rng) * 2 - 1

    def forward(self, noise: Tensor, truncation: float, label_index: int | Tensor | None) -> Tensor:
        return noise * truncation


class FittedPrior(nn.Module):
    """z = (image code, unpaired noise, label embedding), with the code from a fitted mixture."""

    #: Random and fixed. Row 0 is zero, and stands for an unknown label.
    label_embeddings: Tensor

    def __init__(self, code_size: int, label_count: int) -> None:
        super().__init__()
        self.code_size, self.size = code_size, code_size + UNPAIRED_SIZE + LABEL_EMBEDDING_SIZE
        self.mixture = MixturePrior()
        embeddings = torch.randn(1 + label_count, LABEL_EMBEDDING_SIZE) * _LABEL_EMBEDDING_STD
        embeddings[0] = 0
        self.register_buffer("label_embeddings", embeddings)
        self._noise_size = 1 + code_size + UNPAIRED_SIZE

    def create_noise(self, seeds: Iterable[int]) -> Tensor:
        """Return one input row of `forward` per seed, on the CPU."""
        rows = [np.random.default_rng(seed).normal(size=self._noise_size) for seed in seeds]
        return torch.from_numpy(np.array(rows)).float()

    def sample_noise(self, count: int, rng: torch.Generator | None) -> Tensor:
        return torch.randn(count, self._noise_size, generator=rng)

    def forward(self, noise: Tensor, truncation: float, label_index: int | Tensor | None) -> Tensor:
        quantiles = (1 + torch.erf(noise[:, 0] / 2**0.5)) / 2
        code_noise, unpaired = (noise[:, 1:] * truncation).split([self.code_size, UNPAIRED_SIZE], 1)
        codes, label_indices = self.mixture(code_noise, quantiles, label_index)
        return torch.cat([codes, unpaired, self.label_embeddings[label_indices]], 1)

    def find_label_indices(self, z: Tensor) -> Tensor:
        """Return the row of `label_embeddings` that is nearest to the embedding in each z."""
        return torch.cdist(z[:, -LABEL_EMBEDDING_SIZE:], self.label_embeddings).argmin(1)
