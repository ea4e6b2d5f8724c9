import numpy as np
import pytest

from gentk.metrics import masks
from gentk.scoring import Score, Unscored, merge_baselines, select_strongest_baseline


@pytest.mark.parametrize(("better", "expected"), [("higher", (9, "high")), ("lower", (1, "low"))])
def test_strongest_baseline_follows_metric_direction(better, expected):
    candidates = {"low": 1, "undefined": float("nan"), "high": 9}
    score = select_strongest_baseline(Score("x", 0, better, 5, "initial"), candidates)
    assert (score.baseline, score.baseline_is) == expected


def test_baselines_merge_by_metric_name():
    metrics = [Score("kid", 9, "lower", 50, "mean"), Unscored("recall", "too few rows")]
    input_metrics = [Score("kid", 3, "lower", 50, "mean", variant="input")]
    expected = [Score("kid", 9, "lower", 3, "input"), metrics[1]]
    assert list(merge_baselines(metrics, input_metrics, "input")) == expected


@pytest.mark.parametrize("ignore_label", [255, 2**24 + 0xE0E0C0])
def test_ignored_pixels_do_not_affect_any_mask_metric(ignore_label):
    predicted = np.repeat([[0, 1, 2]], 4, 1).repeat(4, 0)
    truth = predicted.copy()
    truth[0] = ignore_label
    counts = masks.compute_overlaps(truth, predicted)
    assert masks.mean_iou(counts) == masks.best_iou(counts) == masks.foreground_ari(counts) == 1


@pytest.mark.parametrize("labels", [[0, 255], [0, 127, 255], [0, 85, 170, 255], [1, 255, 256]])
def test_255_is_a_segment_in_binary_and_evenly_spaced_masks(labels):
    assert masks.compute_overlaps(np.array(labels), np.arange(len(labels))).sum() == len(labels)


def test_dataset_labels_decide_for_a_mask_without_objects():
    counts = masks.compute_overlaps(
        np.array([0, 0, 255]), np.array([0, 0, 0]), np.array([0, 1, 255])
    )
    assert counts.tolist() == [[2]]
