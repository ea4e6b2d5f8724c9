"""Progress and `--minutes` before the first training step, on a fake clock."""

import re
import signal
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from data.samples import write_files

from gentk import clock, progress
from gentk.cli import progress as display
from gentk.data import indexed_source
from gentk.events import StageProgress, TaskProgress
from gentk.metrics.extractor import Extractor
from gentk.nn import FrozenFeatures
from gentk.runs.metadata import read_metadata
from runs import call_at_step


@pytest.fixture
def timer(monkeypatch, tmp_path, event_handlers):
    """Each training step takes 5 s, and `add_cost` assigns a duration to a function."""
    timer = SimpleNamespace(seconds=0.0, events=[], call_count=0)
    monkeypatch.setenv("GENTK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(clock, "get_time", lambda: timer.seconds)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=clock.get_time))

    def record_event(event):
        timer.events.append(event)
        timer.seconds += 5 * (isinstance(event, StageProgress) and event.step > 0)

    def add_cost(owner, name, seconds):
        function = getattr(owner, name)

        def call_function(*arguments):
            timer.seconds += seconds
            timer.call_count += 1
            return function(*arguments)

        monkeypatch.setattr(owner, name, call_function)

    event_handlers.append(record_event)
    timer.add_cost = add_cost
    return timer


@pytest.mark.slow
def test_slow_decoding_is_rejected_early_and_the_suggested_budget_suffices(
    timer, run_failing, run_ok, monkeypatch
):
    write_files(Path("images"), {f"{level}.png": level for level in range(200)})
    monkeypatch.setattr(indexed_source, "parallel_map", lambda work, items, _: map(work, items))
    timer.add_cost(indexed_source, "decode_image", 1)
    message = run_failing("train", "toy", "--data", "images", "--minutes", 1)
    assert "decoding images would end after 200 s" in message
    assert timer.seconds < 10
    minutes, start_time = int(re.search(r"Use --minutes (\d+)", message)[1]), timer.seconds
    run_ok("train", "toy", "--data", "images", "--minutes", minutes)
    assert timer.seconds - start_time == pytest.approx(60 * minutes, abs=10)
    assert TaskProgress("decoding images", 100, 200) in timer.events


@pytest.mark.slow
def test_capgan_keeps_its_budget_on_a_subset_and_resumes_with_it(
    timer, gentk, run_ok, event_handlers, untrained_backbones
):
    timer.add_cost(Extractor, "extract_features", 20)
    flags = "--preset demo --backbone resnet18 --method likelihood --size 32 --batch-size 4"
    data = "builtin:scenes,rows=512"
    event_handlers.append(call_at_step("likelihood", 1, lambda: signal.raise_signal(signal.SIGINT)))
    outcome = gentk("train", "capgan", *flags.split(), "--data", data, "--minutes", 1)
    event_handlers.pop()
    assert outcome.exit_code == 130, outcome.stderr
    assert "Training on 128 of 512 rows" in outcome.stderr
    assert "Training on 128 of 512 rows" in run_ok("train", "capgan", "--resume").stderr
    position = read_metadata(Path("runs/capgan-001/model.safetensors")).position
    assert position.main_steps == 4  # 40 s of features, then 5 s per step
    assert timer.call_count == 3  # two batches and the preview: resuming reads the cache


@pytest.mark.slow
def test_slow_feature_precomputation_is_skipped(timer, run_ok, untrained_backbones):
    timer.add_cost(FrozenFeatures, "forward", 2)
    flags = "--data builtin:scenes,rows=512 --size 32 --batch-size 2 --minutes 1"
    run_ok("train", "egan", *flags.split())
    assert timer.seconds < 90  # precomputing 4 views of 512 rows alone takes 128 s


def test_dry_run_precomputes_no_features(timer, run_ok, untrained_backbones):
    timer.add_cost(FrozenFeatures, "forward", 2)
    run_ok("train", "egan", "--data", "builtin:scenes,rows=64", "--size", 32, "--dry-run")
    assert timer.call_count == 2  # calibration, and one example for the shapes


@pytest.mark.parametrize("open_display", ["train", "eval"])
def test_progress_is_printed_off_a_terminal_while_no_event_arrives(monkeypatch, open_display):
    printed = threading.Event()
    monkeypatch.setattr(display, "_SECONDS_PER_LINE", 0.01)
    monkeypatch.setattr(
        display, "print_notice", lambda line: "images: 3 of 10" in line and printed.set()
    )
    is_training = open_display == "train"
    with display.show_training_progress() if is_training else display.show_activity("") as listener:
        listener(StageProgress("codebook", 0, 0.0))
        listener(TaskProgress("decoding images", 3, 10))
        assert printed.wait(30)
