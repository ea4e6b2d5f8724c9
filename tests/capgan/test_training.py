import math

import pytest
import torch

import gentk as api
from capture_check import CaptureChecker
from gentk_capgan import batches, gates
from gentk_capgan.baselines import LikelihoodTrainer
from gentk_capgan.capgan import HumanLogits, compute_human_loss
from gentk_capgan.training import get_likelihood_lr_scale, get_matching_lr_scale
from runs import build_step, build_train_job, read_json_lines

TINY = {"data": "builtin:portraits,rows=24", "size": 32, "width": 4, "embedding_size": 4}
TINY |= {"backbone": "none", "least_count": 1, "critic_width": 4, "set_batch": 2, "batch_size": 4}


@pytest.mark.slow
def test_fast_stages_can_be_captured(monkeypatch):
    monkeypatch.setattr(batches, "should_use_static_shapes", lambda device, options: True)
    checker = CaptureChecker(monkeypatch)
    api.train("capgan", preset="fast", steps=12, adversarial_share=2.0, length=4, **TINY)
    assert checker.captured_stages == {
        "encoder",
        "likelihood",
        "matching",
        "warm-up",
        "adversarial",
    }


def test_paper_learning_rates_follow_the_spec():
    options = build_train_job("capgan", preset="paper", **TINY).options
    for epoch in (0, 1, 30, 59):
        step = build_step(progress=(epoch + 0.5) / 60)
        assert get_likelihood_lr_scale(options, step) == pytest.approx(0.99**epoch)
        assert get_matching_lr_scale(options, step) == 1


def test_l2_penalty_adds_its_gradient_to_weight_matrices_only():
    results = []
    for l2_weight in (0.0, 0.01):
        job = build_train_job("capgan", preset="paper", length=1, **TINY)
        generator = job.model.likelihood
        initial = [parameter.detach().clone() for parameter in generator.parameters()]
        optimizer = torch.optim.SGD(generator.parameters(), 1.0)
        trainer = LikelihoodTrainer(generator, optimizer, batches.BatchLoader(job), l2_weight)
        trainer.run_mle_step(build_step(job.data))
        results.append(list(generator.parameters()))
    for before, plain, penalized in zip(initial, *results, strict=True):
        expected = 0.01 * before if before.ndim > 1 else torch.zeros_like(before)
        torch.testing.assert_close(plain - penalized, expected)


def test_human_sets_are_split_into_matched_and_mismatched():
    torch.manual_seed(0)
    logits = HumanLogits(*(torch.randn(2000, requires_grad=True) for _ in range(2)))
    loss = compute_human_loss(logits, 2, 0.6)
    is_matched, is_mismatched = (gradient != 0 for gradient in torch.autograd.grad(loss, logits))
    assert torch.equal(is_matched, ~is_mismatched)
    assert is_matched.float().mean() == pytest.approx(0.6, abs=0.03)
    expected = -2 * logits.matched[is_matched].sigmoid().log().mean()
    expected -= (1 - logits.mismatched[is_mismatched].sigmoid()).log().mean()
    torch.testing.assert_close(loss, expected)


@pytest.mark.parametrize(
    ("statistics", "paused_steps"),
    [([(0.7, 0.4)], 0), ([(0.55, 0.1), (0.9, 0.5), (0.7, 0.4)], 40), ([(0.5, 0.5)] * 10, 200)],
)
def test_periodic_gate_pauses_until_the_discriminator_recovers(statistics, paused_steps):
    gate, pending, closed_steps = gates.PeriodicGate(5), list(statistics), []
    for index in range(900):
        gate.begin_step(lambda: torch.tensor(pending.pop(0)))
        if not gate.is_open(index):
            closed_steps.append(index)
    assert closed_steps == list(range(500, 500 + paused_steps))
    assert not pending


@pytest.mark.slow
def test_paper_preset_trains_through_a_gate_check(monkeypatch):
    monkeypatch.setattr(gates, "_CHECK_INTERVAL", 1)
    run = api.train("capgan", preset="paper", steps=3, adversarial_share=1.0, length=4, **TINY)
    assert math.isfinite(read_json_lines(run.path / "metrics.jsonl")[-1]["critic"])
    assert run.load().options.gate == "periodic"
