"""Metrics of captions. A caption is a tuple of words, and each image has a list of them."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean

from gentk.metrics.treebank import tokenize_for_scoring as tokenize_for_scoring

Caption = tuple[str, ...]
CaptionSets = Sequence[Sequence[Caption]]
#: TF-IDF weights by n-gram, and their Euclidean norm.
_Vector = tuple[dict[Caption, float], float]
_ORDERS = (1, 2, 3, 4)
_LENGTH_SIGMA, _ROUGE_BETA = 6, 1.2


def count_ngrams(captions: Iterable[Caption], n: int) -> Counter[Caption]:
    return Counter(words[i : i + n] for words in captions for i in range(len(words) - n + 1))


def div(sets: CaptionSets, n: int) -> float:
    """Div-n: an image's distinct n-grams over its number of words, averaged over images."""
    return fmean(
        len(count_ngrams(captions, n)) / max(1, sum(map(len, captions))) for captions in sets
    )


def count_distinct_words(sets: CaptionSets) -> int:
    return len({word for captions in sets for caption in captions for word in caption})


def novelty(sets: CaptionSets, training: set[Caption]) -> tuple[float, float]:
    """Sentences absent from training, as a fraction of all: without and with duplicates."""
    all_captions = [caption for captions in sets for caption in captions]
    novel_captions = [caption for caption in all_captions if caption not in training]
    return len(set(novel_captions)) / len(all_captions), len(novel_captions) / len(all_captions)


class References:
    """The reference captions of all images, prepared for scoring many candidates."""

    def __init__(self, sets: CaptionSets) -> None:
        self._sets, self._max_idf = sets, math.log(len(sets))
        self._get_image_cider = functools.cache(
            self._compute_image_cider
        )  # a model often repeats itself

    def bleu(self, candidates: Sequence[Caption]) -> float:
        """Corpus BLEU-4 of one caption per image, with the closest reference length."""
        matches, totals, reference_length = [0] * 4, [0] * 4, 0
        for caption, captions in zip(candidates, self._sets, strict=True):
            reference_length += min((abs(len(r) - len(caption)), len(r)) for r in captions)[1]
            orders = zip(_count_all_orders(caption), *map(_count_all_orders, captions), strict=True)
            for index, (counts, *reference_counts) in enumerate(orders):
                shared = set().union(*(counts.keys() & r.keys() for r in reference_counts))
                matches[index] += sum(
                    1
                    if counts[gram] == 1
                    else min(counts[gram], max(r[gram] for r in reference_counts))
                    for gram in shared
                )
                totals[index] += max(len(caption) - index, 0)
        precision = math.prod(
            (m + 1e-15) / (t + 1e-9) for m, t in zip(matches, totals, strict=True)
        )
        ratio = (totals[0] + 1e-15) / (reference_length + 1e-9)
        return math.pow(precision, 0.25) * math.exp(min(0, 1 - 1 / ratio))

    def cider(self, candidates: Sequence[Caption]) -> float:
        """CIDEr-D (Vedantam et al. 2015) of one caption per image, as in COCO's scorer."""
        scores = zip(range(len(self._sets)), candidates, strict=True)
        return 10 * fmean(itertools.starmap(self._get_image_cider, scores)) / len(_ORDERS)

    def rouge_l(self, candidates: Sequence[Caption]) -> float:
        """ROUGE-L (Lin 2004) of one caption per image, with β = 1.2 as in COCO's scorer."""
        scores = []
        for caption, references in zip(candidates, self._sets, strict=True):
            lengths = [_compute_lcs_length(caption, reference) for reference in references]
            precision = max(lengths) / max(len(caption), 1)
            recall = max(n / max(len(r), 1) for n, r in zip(lengths, references, strict=True))
            denominator = recall + _ROUGE_BETA**2 * precision
            scores.append(denominator and (1 + _ROUGE_BETA**2) * precision * recall / denominator)
        return fmean(scores)

    def _compute_image_cider(self, image: int, caption: Caption) -> float:
        total, candidate_vectors = 0.0, self._compute_tf_idf(caption)
        for reference, reference_vectors in zip(
            self._sets[image], self._vectors[image], strict=True
        ):
            length_difference, similarity = (
                max(len(caption), 1) - max(len(reference), 1),
                0.0,
            )  # in bigrams
            for (a, a_norm), (b, b_norm) in zip(candidate_vectors, reference_vectors, strict=True):
                if not (shared := [gram for gram in a if gram in b]):
                    break  # then no longer n-gram is shared either
                if norms := a_norm * b_norm:
                    similarity += sum(min(a[gram], b[gram]) * b[gram] for gram in shared) / norms
            total += similarity * math.exp(-(length_difference**2) / (2 * _LENGTH_SIGMA**2))
        return total / len(self._sets[image])

    @functools.cached_property
    def _idf(self) -> dict[Caption, float]:
        document_counts: Counter[Caption] = Counter()
        for captions in self._sets:
            document_counts.update(
                set().union(*itertools.chain.from_iterable(map(_count_all_orders, captions)))
            )
        return {gram: self._max_idf - math.log(count) for gram, count in document_counts.items()}

    @functools.cached_property
    def _vectors(self) -> list[list[list[_Vector]]]:
        return [[self._compute_tf_idf(caption) for caption in captions] for captions in self._sets]

    def _compute_tf_idf(self, caption: Caption) -> list[_Vector]:
        get_idf, max_idf = self._idf.get, self._max_idf
        orders = (
            {g: k * get_idf(g, max_idf) for g, k in counts.items()}
            for counts in _count_all_orders(caption)
        )
        return [(vector, math.hypot(*vector.values())) for vector in orders]


def _compute_lcs_length(first: Caption, second: Caption) -> int:
    """Return the length of the longest common subsequence."""
    lengths = [0] * (len(second) + 1)
    for word in first:
        previous = lengths.copy()
        for index, other in enumerate(second):
            lengths[index + 1] = max(
                previous[index] + (word == other), previous[index + 1], lengths[index]
            )
    return lengths[-1]


@functools.lru_cache(maxsize=2**14)
def _count_all_orders(caption: Caption) -> tuple[Counter[Caption], ...]:
    """Count the n-grams of `caption` by order. The result is cached: do not modify it."""
    return tuple(count_ngrams([caption], n) for n in _ORDERS)


def compute_leave_one_out(sets: CaptionSets) -> list[tuple[References, list[Caption]]]:
    """For every index in `sets`, return the other captions as references, and those at it."""
    folds = []
    for index in range(max(map(len, sets))):
        if eligible_sets := [captions for captions in sets if len(captions) > max(index, 1)]:
            others = References(
                [[*captions[:index], *captions[index + 1 :]] for captions in eligible_sets]
            )
            folds.append((others, [captions[index] for captions in eligible_sets]))
    return folds


def mutual_bleu(sets: CaptionSets) -> float | None:
    """mBleu-4: lower is more diverse. None if no image has two captions."""
    scores = [others.bleu(captions) for others, captions in compute_leave_one_out(sets)]
    return fmean(scores) if scores else None
