import copy
import dataclasses

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gentk as api
from capture_check import CaptureChecker
from gentk.data import open_source
from gentk_tdgan.batches import PairSampler
from gentk_tdgan.tags import UNKNOWN, Tags, sort_values
from gentk_tdgan.tdgan import compute_losses
from gentk_tdgan.training import build_trainer
from runs import build_step, build_train_job

DATA = {"data": "builtin:turntable,rows=60", "size": 32, "width": 4}
PAPER = DATA | {"preset": "paper", "identity_size": 8, "code_size": 4}


def find_trained_networks(loss, model):
    """Return the names of the networks in which `loss` has a nonzero gradient."""
    return {
        name
        for name, network in model.named_children()
        for gradient in torch.autograd.grad(
            loss, list(network.parameters()), None, True, materialize_grads=True
        )
        if gradient.any()
    }


def test_each_loss_reaches_the_networks_of_the_papers_table():
    job = build_train_job("tdgan", tagged_share=0.5, **PAPER)
    trainer, model = build_trainer(job, job.model), job.model.train()
    batch = trainer.sampler.sample_batch(8)
    output = compute_losses(model, batch)
    losses, images, generated, codes = (
        output.losses,
        batch.images,
        output.generated_images,
        output.codes,
    )
    assert find_trained_networks(losses["agreement"], model) == {"disentangler", "mapper"}
    assert find_trained_networks(losses["drawing"], model) == {"mapper", "generator"}
    assert find_trained_networks(trainer.discriminator(generated).sum(), model) == {
        "disentangler",
        "generator",
    }

    tagged = batch.is_target_tagged
    mapped = model.mapper(batch.tags[tagged])
    code_errors = [(codes[factor][tagged] - mapped[factor]).square().mean() for factor in codes]
    torch.testing.assert_close(losses["agreement"], torch.stack(code_errors).mean())
    torch.testing.assert_close(
        losses["drawing"], (2 * model.generator(mapped) - 2 * images[tagged]).square().mean()
    )
    torch.testing.assert_close(
        losses["reconstruction"], (2 * model.generator(codes) - 2 * images)[~tagged].square().mean()
    )


@pytest.mark.parametrize("architecture", ["light", "paper"])
@pytest.mark.parametrize("tagged_count", [0, 1])
def test_separate_decoding_accepts_fewer_than_two_tagged_rows(architecture, tagged_count):
    job = build_train_job("tdgan", architecture=architecture, **PAPER)
    batch = PairSampler(job).sample_batch(4)
    batch = dataclasses.replace(batch, tag_decoding_indices=torch.arange(tagged_count))
    loss = compute_losses(job.model.train(), batch).losses["drawing"]
    assert loss > 0 if tagged_count else loss == 0


@pytest.mark.parametrize("trains_g", [False, True])
def test_untagged_rows_train_g_only_if_enabled(trains_g):
    job = build_train_job("tdgan", untagged_trains_g=trains_g, adversarial=0.0, **PAPER)
    trainer = build_trainer(job, job.model)
    trainer.sampler.tags[:], trainer.sampler.is_tagged[:] = UNKNOWN, False
    before = copy.deepcopy(trainer.model)
    trainer.run_step(build_step(job.data))
    pairs = zip(before.named_parameters(), trainer.model.parameters(), strict=True)
    updated = {name.split(".")[0] for (name, old), new in pairs if not torch.equal(old, new)}
    assert updated == ({"disentangler", "generator"} if trains_g else {"disentangler"})


@pytest.mark.parametrize("untagged", [False, True])
def test_tagged_fraction_selects_objects_and_targets_show_the_same_object(untagged):
    job = build_train_job("tdgan", tagged_share=0.2, untagged=untagged, **DATA)
    sampler, identities = PairSampler(job), job.data.values("identity")
    assert len(job.model.tags.values["identity"]) == 2
    assert sampler.is_tagged.sum() == 12
    rows = sampler.sample_rows(200)
    targets = sampler.sample_targets(rows)
    assert sampler.is_tagged[rows].sum() == (100 if untagged else 200)
    assert all(identities[a] == identities[b] for a, b in zip(rows, targets, strict=True))
    assert (rows != targets)[sampler.is_tagged[rows]].any()
    assert (rows == targets)[~sampler.is_tagged[rows]].all()


@given(st.lists(st.integers(-400, 400), unique=True))
def test_values_are_in_natural_order(integers):
    assert sort_values([None, *map(str, integers)]) == list(map(str, sorted(integers)))
    assert sort_values([f"v{n + 400}" for n in integers]) == [
        f"v{n + 400}" for n in sorted(integers)
    ]


def test_an_empty_cell_is_not_the_first_value():
    tags = Tags({"view": ["000", "045"]})
    assert tags.encode_cells({"view": ["000", None, "090"]})[:, 0].tolist() == [0, UNKNOWN, UNKNOWN]
    assert tags.find_value_index("view", "45") == 1


def test_the_turntables_test_objects_are_unseen():
    source = open_source("builtin:turntable,rows=600")
    training_rows, held_out_rows = source.partition(
        columns=["image", "identity"], size=8, fit="crop"
    )
    assert len(set(training_rows.values("identity"))) == 100
    assert not set(training_rows.values("identity")) & set(held_out_rows.values("identity"))


@pytest.mark.parametrize(
    ("preset", "architecture", "expected"),
    [("fast", "paper", (0.5, 0.999, 1)), ("paper", "light", (0.9, 0.99, 0.25))],
)
def test_optimization_defaults_follow_the_architecture(preset, architecture, expected):
    settings = PAPER | {"preset": preset, "architecture": architecture}
    options = build_train_job("tdgan", **settings).options
    assert (options.beta1, options.beta2, options.discriminator_fraction) == expected


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_step_can_be_captured(preset, monkeypatch):
    checker = CaptureChecker(monkeypatch)
    api.train("tdgan", steps=5, batch_size=4, **PAPER | {"preset": preset})
    assert checker.captured_stages == {"tdgan"}
