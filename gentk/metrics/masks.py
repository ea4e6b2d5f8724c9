"""Metrics of one predicted label map against the true one, in which 0 is the background."""

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.float64]

_IGNORE_INDEX = 255
_VOC_IGNORE_COLOR = 1 << 24 | 0xE0E0C0  # index 255 of the VOC palette, in a mask saved as RGB


def find_ignore_label(labels: NDArray[np.integer]) -> int | None:
    """Return the value that marks unlabeled pixels in masks with these `labels`, if there is one.

    255 is an ordinary label where it continues a series, as in 0, 255 or 0, 85, 170, 255.
    """
    values = np.union1d(labels, [0])
    if _VOC_IGNORE_COLOR in values:
        return _VOC_IGNORE_COLOR
    gaps = np.diff(values)
    is_outlier = values[-1] == _IGNORE_INDEX and len(gaps) > 1 and gaps[-1] > gaps[:-1].max() + 1
    return _IGNORE_INDEX if is_outlier else None


def compute_overlaps(
    truth: NDArray[np.integer],
    predicted: NDArray[np.integer],
    dataset_labels: NDArray[np.integer] | None = None,
) -> Counts:
    """Count the pixels per true segment (rows, background first) and predicted label (columns).

    Pixels with the ignore label of `dataset_labels` (default: of `truth`) are not counted.
    """
    is_labeled = truth != find_ignore_label(truth if dataset_labels is None else dataset_labels)
    truth, predicted = truth[is_labeled], predicted[is_labeled]
    segments, rows = np.unique(np.append(truth, 0), return_inverse=True)
    labels = int(predicted.max(initial=0)) + 1
    cells = np.bincount(rows[:-1] * labels + predicted.ravel(), minlength=len(segments) * labels)
    return cells.reshape(-1, labels).astype(np.float64)


def foreground_ari(counts: Counts) -> float | None:
    """The adjusted Rand index over true foreground pixels; None with fewer than two objects."""
    objects = counts[1:]
    if len(objects) < 2:
        return None

    def count_pairs(sizes: Counts) -> float:
        return float(np.sum(sizes * (sizes - 1)) / 2)

    true, predicted = count_pairs(objects.sum(1)), count_pairs(objects.sum(0))
    expected, maximum = (
        true * predicted / count_pairs(objects.sum(keepdims=True)),
        (true + predicted) / 2,
    )
    return (count_pairs(objects) - expected) / (maximum - expected) if maximum > expected else 1.0


def mean_iou(counts: Counts) -> float:
    """Mean IoU of the true segments, background included, each matched to its own label."""
    from scipy.optimize import linear_sum_assignment  # a slow import that sampling does not need

    iou = _compute_iou_matrix(counts)[counts.sum(1) > 0]
    return float(iou[linear_sum_assignment(iou, maximize=True)].sum() / len(iou))


def best_iou(counts: Counts) -> float | None:
    """Each object's IoU with the label that fits it best, averaged; None without objects."""
    return float(_compute_iou_matrix(counts)[1:].max(1).mean()) if len(counts) > 1 else None


def _compute_iou_matrix(counts: Counts) -> Counts:
    return np.asarray(counts / np.maximum(counts.sum(0) + counts.sum(1)[:, None] - counts, 1))
