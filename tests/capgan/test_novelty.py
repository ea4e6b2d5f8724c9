import pytest
import torch

from gentk_capgan.novelty import NoveltyDetector


def sample_features(count, size, seed):
    return 3 + torch.randn(count, size, generator=torch.Generator().manual_seed(seed))


def test_threshold_is_a_quantile_of_explicit_leave_one_out_distances():
    rows, detector = sample_features(50, 6, 0).double(), NoveltyDetector()
    detector.fit_features(rows)
    ridge = 0.5 * 50 * rows.var(0, correction=0).mean() * torch.eye(6)

    def compute_distance(row, others):
        offset = row - others.mean(0)
        return offset @ torch.linalg.solve(others.T.cov() * (len(others) - 1) + ridge, offset)

    distances = sorted(compute_distance(rows[n], rows[torch.arange(50) != n]) for n in range(50))
    query = torch.zeros(6).double()
    expected = compute_distance(query, rows) / distances[48]  # rank ⌈0.95 · 51⌉
    assert detector(query[None]).item() == pytest.approx(expected.item(), rel=1e-4)


@pytest.mark.parametrize("size", [8, 400])
def test_false_alarm_rate_holds_with_fewer_rows_than_dimensions_too(size):
    detector, held_out = NoveltyDetector(), sample_features(1000, size, 1)
    detector.fit_features(sample_features(300, size, 0))
    assert 0.02 < (detector(held_out) > 1).float().mean() < 0.09
    assert (detector(held_out + 4) > 1).all()


def test_identical_training_rows_flag_only_other_features():
    detector = NoveltyDetector()
    detector.fit_features(torch.ones(2, 4))
    assert (detector(torch.tensor([[1.0] * 4, [2.0] * 4])) > 1).tolist() == [False, True]
