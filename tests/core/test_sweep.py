"""`gentk sweep`."""

import csv
import signal
import statistics
from pathlib import Path

import pytest

import gentk as api
from gentk.events import Started
from runs import call_at_step, list_differing_tensors

SWEEP = ("sweep", "toy", "--steps", 2, "--metric", "error", "--out", "out")


def list_run_names():
    return sorted(path.name for path in Path("out").glob("*/"))


def read_results():
    return list(csv.DictReader(Path("out/results.csv").read_text("utf-8").splitlines()))


@pytest.mark.slow
def test_sweep_equals_separate_runs_and_omits_options_without_effect(run_ok):
    grid = ("--grid", "method=gan,regress", "--grid", "penalty=0.5,2")
    output = run_ok(*SWEEP, *grid, "--seeds", 2, "--seed", 3, "--eval", "n=8").stdout
    assert list_run_names() == [
        f"method-{variant}_seed-{seed}"
        for variant in ("gan_penalty-0.5", "gan_penalty-2.0", "regress")
        for seed in (3, 4)
    ]
    models = [api.train("toy", steps=2, penalty=2, seed=seed).load() for seed in (3, 4)]
    errors = [model.evaluate(metric="error", n=8).metrics["error"] for model in models]
    row = read_results()[1]
    assert float(row["error"]) == pytest.approx(statistics.fmean(errors))
    assert float(row["error_deviation"]) == pytest.approx(statistics.stdev(errors))
    assert output == Path("out/results.md").read_text("utf-8")
    for file_name in ("results.md", "results.tex", "report.html"):
        assert "method=gan, penalty=2.0" in Path("out", file_name).read_text("utf-8")


@pytest.mark.slow
def test_repeated_sweep_resumes_and_adds_seeds_and_steps(gentk, run_ok, event_handlers):
    command = (*SWEEP, "--grid", "method=regress,gan")
    event_handlers.append(call_at_step("evolve", 1, lambda: signal.raise_signal(signal.SIGINT)))
    assert gentk(*command).exit_code == 130
    scores_path = Path("out/method-regress_seed-0/eval.json")
    modification_time = scores_path.stat().st_mtime_ns
    events = []
    event_handlers[:] = [events.append]
    run_ok(*command)
    assert [(e.method, e.resumed) for e in events if isinstance(e, Started)] == [("gan", True)]
    assert scores_path.stat().st_mtime_ns == modification_time
    expected = api.train("toy", steps=2).path / "model.safetensors"
    assert not list_differing_tensors("out/method-gan_seed-0/model.safetensors", expected)

    run_ok(*command, "--steps", 3, "--seeds", 2)
    # An extended run had another schedule than a new one, so the two are not pooled.
    assert [row["error_count"] for row in read_results()] == ["1"] * 4


def test_failed_run_does_not_stop_the_sweep():
    settings = {"method": "regress", "steps": 6, "eval_settings": {"metric": "error"}}
    result = api.sweep("toy", grid={"explode": [1, 99]}, out="out", **settings)
    assert "diverged" in result.failures["explode-1_seed-0"]
    assert result.runs == [Path("out/explode-99_seed-0")]
    assert "explode=99" in result.table


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--grid methd=gan", "Did you mean 'method'"),
        ("--grid method=gan,other", "must be one of gan, regress, not 'other'"),
        ("--grid size=16,big", "must be an integer, not 'big'"),
        ("--grid seed=1,2", "cannot vary seed"),
        ("--grid steps=1,2", "--steps is also in --grid"),
        ("--grid penalty=1,2 --method regress", "--penalty has no effect"),
        ("--metric nothing", "no --metric nothing"),
        ("--seeds 100000", "the limit is 200"),
    ],
)
def test_invalid_sweep_is_rejected_before_any_run(run_failing, flags, expected):
    assert expected in run_failing(*SWEEP, *flags.split())
    assert not Path("out").exists()


def test_sweep_rejects_a_directory_of_other_settings(run_ok, run_failing):
    run_ok(*SWEEP, "--penalty", 2)
    assert "began with penalty = 2.0, not None" in run_failing(*SWEEP)
    assert "is not an empty" in run_failing(*SWEEP, "--out", "out/seed-0")
