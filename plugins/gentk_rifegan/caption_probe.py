"""The evaluator of R-precision: a ridge regression from frozen image features to a bag of words.

It depends only on the training rows, so runs on the same data share it. No generator trains
against any part of it.
"""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gentk.data import split_caption, tokenize
from gentk.nn import solve_ridge

_MAX_WORD_COUNT = 2000
_RIDGE_PENALTY_PER_ROW = 0.5  # for standardized features


def compute_color_features(images: Tensor) -> Tensor:
    """Return (B, 320) on the CPU: color histograms of the center and the image, and a thumbnail."""
    small = functional.adaptive_avg_pool2d(images.float().cpu(), 32).clamp(0, 0.999)
    bins = (4 * small).long().mul(torch.tensor([16, 4, 1])[:, None, None]).sum(1)
    counts = functional.one_hot(bins, 64).float()
    histograms = [region.mean((1, 2)).sqrt() for region in (counts[:, 8:24, 8:24], counts)]
    return torch.cat([*histograms, functional.avg_pool2d(small, 4).flatten(1)], 1)


class CaptionProbe:
    def __init__(self, features: Tensor, captions: Sequence[Sequence[str]]) -> None:
        """Fit to the `features` (N, F) of N images and the `captions` of each."""
        document_counts = Counter(
            word for row in captions for word in dict.fromkeys(_split_words(" ".join(row)))
        )
        frequent = dict(document_counts.most_common(_MAX_WORD_COUNT))
        self._word_indices = {word: index for index, word in enumerate(frequent)}
        self._idf = (len(captions) / torch.tensor(list(frequent.values()))).log() + 0.1
        bags = torch.stack([self._compute_bags(row).mean(0) for row in captions]).double()
        self._mean_bag = bags.mean(0)
        self._mean, std = features.double().mean(0), features.double().std(0)
        self._std = std + 0.1 * std.mean() + 1e-9
        x = self._standardize_features(features)
        penalty = _RIDGE_PENALTY_PER_ROW * len(x)
        self._weights = solve_ridge(x.T @ x, x.T @ (bags - self._mean_bag), penalty)

    def compute_r_precision(
        self, features: Tensor, captions: Sequence[str], negatives: Tensor
    ) -> float:
        """Return the fraction of images whose caption outranks those at `negatives` (N, K)."""
        predictions = self._standardize_features(features) @ self._weights
        bags = functional.normalize(self._compute_bags(captions).double() - self._mean_bag)
        hit_count = 0.0
        for index, (prediction, indices) in enumerate(zip(predictions, negatives, strict=True)):
            scores = (bags[torch.cat([torch.tensor([index]), indices])] * prediction).sum(1)
            # A tie among k captions counts 1 / k.
            hit_count += float((scores[0] >= scores).all() / (scores[0] == scores).sum())
        return hit_count / len(captions)

    def _standardize_features(self, features: Tensor) -> Tensor:
        return (features.double() - self._mean) / self._std

    def _compute_bags(self, captions: Sequence[str]) -> Tensor:
        bags = torch.zeros(len(captions), len(self._word_indices))
        for bag, caption in zip(bags, captions, strict=True):
            words = filter(self._word_indices.__contains__, _split_words(caption))
            bag[[self._word_indices[word] for word in words]] = 1
        return functional.normalize(bags * self._idf)


def _split_words(caption: str) -> list[str]:
    """Split compounds into their parts, and scripts without word spaces into characters."""
    return tokenize(" ".join(split_caption(caption)))
