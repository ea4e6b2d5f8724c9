"""`gentk bench` and `--compile`. What is counted is tested here; how long it takes is not."""

import json
import math
import mmap
from pathlib import Path

import pytest
import torch
from torch import nn

import gentk as api
from gentk.profiling.meters import PeakMemory, create_flop_counter
from runs import read_json_lines

SHORT_STAGES = ("--stage-seconds", 0.01)


@pytest.fixture
def fixed_matmul_flops(monkeypatch):
    monkeypatch.setattr("gentk.api.benchmarking.measure_matmul_flops", lambda runtime: 1e9)


@pytest.mark.slow
def test_bench_reports_every_stage_and_leaves_no_files(run_ok, event_handlers):
    event_handlers.append(lambda event: pytest.fail("a tracker would log a run that is temporary"))
    result = json.loads(run_ok("bench", "toy", *SHORT_STAGES, "--steps", 600, "--json").stdout)
    assert not any(Path().iterdir())
    assert list(result["once"]) == ["setup", "colours", "again"]
    warm, evolve = result["stages"]
    assert [(s["name"], s["steps"]) for s in (warm, evolve)] == [("warm", 5), ("evolve", 600)]
    for stage, rows in ((warm, 3), (evolve, result["batch_size"])):
        assert stage["images_per_second"] == pytest.approx(rows * stage["steps_per_second"])
        matmul_flops = result["matrix_flops_per_second"]
        assert stage["share"] == pytest.approx(stage["flops_per_second"] / matmul_flops)
    step_seconds = 5 / warm["steps_per_second"] + 600 / evolve["steps_per_second"]
    assert result["minutes"] * 60 == pytest.approx(step_seconds + sum(result["once"].values()))
    assert result["samples_per_second"] > 0


def test_step_flops_match_the_layer_formula(fixed_matmul_flops):
    Path("run.toml").write_text('minutes = 5\nout = "unused"\nbatch-size = 4\nmethod = "regress"')
    (stage,) = api.bench("toy", config="run.toml", micro_batch=3, stage_seconds=0.01).stages
    assert not Path("unused").exists()
    api.train("toy", steps=1, out="run")
    width = api.load("run").record.assets["width"]
    # The first layer's input needs no gradient, so it takes two products to the second's three.
    expected = 2 * 4 * 16**2 * (2 * 27 * width + 3 * width * 3)
    assert stage.flops_per_second / stage.steps_per_second == pytest.approx(expected)


def test_table_output_and_invalid_flags(run_ok, run_failing, fixed_matmul_flops):
    lines = run_ok("bench", "toy", *SHORT_STAGES).stdout.splitlines()
    assert "matrix products run at 1 GFLOP/s" in lines[1]
    assert [line.split()[:2] for line in lines[5:7]] == [["warm", "4"], ["evolve", "8"]]
    assert "--stage-seconds must be above 0" in run_failing("bench", "toy", "--stage-seconds", 0)
    assert "--compile" in run_failing("bench", "toy", "--compile")
    with pytest.raises(api.GentkError, match="no option 'out'"):
        api.bench("toy", out="run")


def test_a_fused_lstm_is_counted_as_its_products():
    lstm, x = nn.LSTM(6, 10, batch_first=True), torch.randn(4, 7, 6, requires_grad=True)
    with create_flop_counter() as counter:
        lstm(x)[0].sum().backward()
    assert counter.get_total_flops() == pytest.approx(3 * 2 * 28 * 40 * (6 + 10), rel=0.05)


def test_peak_memory_includes_mapped_pages():
    memory = PeakMemory(torch.device("cpu"))
    before = memory.pop_peak()
    with mmap.mmap(-1, 2**26) as block:
        block.write(b"x" * 2**26)
        assert memory.pop_peak() - before > 2**25


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [["egan", "--method", "wgan-gp"], ["pan", "--levels", 2, "--width", 4]]
)
def test_compiled_networks_match_eager_losses(flags, run_ok, monkeypatch):
    """Traces with torch.compile, but skips its kernels, which take minutes to build."""
    traced, compile = [], nn.Module.compile

    def compile_without_kernels(network, options):
        traced.append(network)
        compile(network, backend="aot_eager")

    monkeypatch.setattr(nn.Module, "compile", compile_without_kernels)
    small = ["--data", "builtin:portraits,rows=40", "--preset", "demo", "--precision", "fp32"]
    for name, extra_flags in (("eager", []), ("compiled", ["--compile"])):
        run_ok("train", *flags, *small, "--size", 32, "--steps", 2, "--out", name, *extra_flags)
    (eager,), (compiled,) = (
        read_json_lines(f"{name}/metrics.jsonl") for name in ("eager", "compiled")
    )
    for name in eager.keys() - {"stage", "seconds"}:
        assert math.isclose(compiled[name], eager[name], rel_tol=0.02, abs_tol=0.02)
    assert len(traced) == 1
    run_ok("sample", flags[0], "--run", "compiled", "-n", 1)


def test_evolution_is_never_compiled(run_failing):
    data = "builtin:portraits,rows=40"
    assert "--compile" in run_failing(
        "train", "egan", "--data", data, "--preset", "demo", "--compile"
    )
    assert not Path("runs").exists()
