"""The scaffold and examples/, installed by pip into a directory outside the environment."""

import gzip
import json
import re
import runpy
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gentk.registry.discovery import get_registry
from runs import read_json_lines, read_result_images, run_python

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"
RELEASED_COMMIT = "d9f6e29"  # version 0.1.0
#: Script name -> text that it prints.
API_SCRIPTS = {"train_and_sample": "FG-ARI", "own_dataset": "precision"}
pytestmark = pytest.mark.slow


@pytest.fixture
def install_packages():
    def install_into_site(*packages):
        flags = ["--no-deps", "--no-build-isolation", "--no-index", "--target", "site"]
        outcome = run_python("-m", "pip", "install", *flags, *packages)
        assert outcome.returncode == 0, outcome.stderr

        def run_module(*arguments):
            outcome = run_python("-m", *arguments, PYTHONPATH=str(Path("site").absolute()))
            assert outcome.returncode == 0, outcome.stdout + outcome.stderr
            return outcome.stdout

        return run_module

    return install_into_site


def test_a_new_plugin_installs_learns_and_passes_its_own_tests(
    run_ok, run_failing, install_packages
):
    assert run_ok("plugin", "new", "my-vae").stdout == "gentk-my-vae\n"
    assert len(Path("gentk-my-vae/gentk_my_vae/model.py").read_text("utf-8").splitlines()) < 130
    assert "11 passed" in install_packages("./gentk-my-vae")("pytest", "gentk-my-vae/tests")
    assert "exists already" in run_failing("plugin", "new", "my-vae")


def write_idx_digits():
    digits = np.zeros((60, 16, 16), np.uint8)
    for index, digit in enumerate(digits):
        digit[:, index % 12 : index % 12 + 4] = 200 + index % 50
    Path("digits").mkdir()
    for split, rows in (("train", digits[:48]), ("t10k", digits[48:])):
        content = struct.pack(">4I", 0x803, *rows.shape) + rows.tobytes()
        Path(f"digits/{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(content))
    return digits


def test_external_model_reader_and_observer_work_together(install_packages):
    run = install_packages(*(EXAMPLES / f"gentk-{name}" for name in ("flow", "idx", "tensorboard")))
    digits = write_idx_digits()
    sizes = ("--size", 16, "--width", 16, "--steps", 200)
    run("gentk", "train", "flow", "--data", "digits", *sizes, "--out", "run")
    assert np.array_equal(read_result_images(Path("run/examples"))[0][..., 0], digits[48])
    result = json.loads(run("gentk", "eval", "flow", "--run", "run", "--json"))
    assert result["metrics"]["denoising"] < result["baselines"]["denoising"] / 3
    board = EventAccumulator("run/tensorboard").Reload()
    logged = [line["loss"] for line in read_json_lines("run/metrics.jsonl")]
    assert [scalar.value for scalar in board.Scalars("flow/loss")] == pytest.approx(logged)
    assert board.Tags()["images"] == ["preview"]
    assert "FAILED" not in run("gentk", "plugin", "check", "flow")


@pytest.fixture
def released_examples():
    """The examples and the plugin template of the released commit, in the working directory."""
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")

    def run_git(*arguments):
        return subprocess.check_output(["git", "-C", ROOT, *arguments])

    paths = ("examples", "gentk/plugin/template")
    for name in run_git("ls-tree", "-r", "--name-only", RELEASED_COMMIT, *paths).decode().split():
        (path := Path("released", name)).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(run_git("show", f"{RELEASED_COMMIT}:{name}"))
    return Path("released/examples").absolute()


def test_released_plugins_run_unchanged(released_examples, install_packages):
    template = Path("released/gentk/plugin/template").absolute()
    run = install_packages(template, *released_examples.glob("gentk-*"))
    assert "11 passed" in run("pytest", template / "tests")
    digits = write_idx_digits()
    run("gentk", "train", "flow", "--data", "digits", "--size", 16, "--steps", 2, "--out", "run")
    assert np.array_equal(read_result_images(Path("run/examples"))[0][..., 0], digits[48])
    assert EventAccumulator("run/tensorboard").Reload().Scalars("flow/loss")
    assert "FAILED" not in run("gentk", "plugin", "check", "flow")


def test_released_scripts_and_configs_run_unchanged(released_examples, run_ok, monkeypatch, capsys):
    """A file that is identical in examples/ is covered by the other tests."""

    def list_changed_files(pattern):
        return [
            path
            for path in sorted(released_examples.glob(pattern))
            if not (current := EXAMPLES / path.relative_to(released_examples)).exists()
            or current.read_bytes() != path.read_bytes()
        ]

    for script in list_changed_files("api/*.py"):
        assert API_SCRIPTS[script.stem] in run_script(script, ["2"], monkeypatch, capsys)
    for config in list_changed_files("configs/*.toml"):
        test_config_trains(config, run_ok)
    # The released experiments differ only in the options that they pass to `comparing`.
    Path("small.toml").write_text(SMALL_CONFIG)
    arguments = ["--steps", "1", "--data", "builtin:mirror,rows=40", "--config", "small.toml"]
    script = released_examples / "experiments/slate_mirror.py"
    report_path = Path(run_script(script, arguments, monkeypatch, capsys).strip())
    assert 'class="metrics"' in report_path.read_text("utf-8")


def run_script(script, arguments, monkeypatch, capsys):
    """Run `script` as __main__ in this process, and return its stdout."""
    monkeypatch.syspath_prepend(script.parent)
    monkeypatch.setattr(sys, "argv", [str(script), *arguments])
    runpy.run_path(str(script), run_name="__main__")
    sys.modules.pop("comparing", None)  # the released experiments have their own
    return capsys.readouterr().out


@pytest.mark.parametrize("config", sorted(EXAMPLES.glob("configs/*.toml")), ids=lambda p: p.stem)
def test_config_trains(config, run_ok):
    model = config.stem.split("-")[0]
    size_flags = ["--data", "builtin:scenes,rows=40", "--size", 32] * (model == "slate")
    run = run_ok("train", model, "--config", config, "--steps", 2, *size_flags).stdout.strip()
    assert json.loads(Path(run, "config.json").read_text())["model"] in get_registry().models


@pytest.mark.parametrize(("script", "expected"), API_SCRIPTS.items())
def test_api_script_runs(script, expected, monkeypatch, capsys):
    assert expected in run_script(EXAMPLES / f"api/{script}.py", ["2"], monkeypatch, capsys)


SMALL_CONFIG = "size = 32\nbatch-size = 4\nwidth = 16\n"
EXPERIMENTS = re.findall(
    r"^gentk (sweep .*)", (EXAMPLES / "experiments/README.md").read_text("utf-8"), re.M
)


@pytest.mark.parametrize("command", EXPERIMENTS, ids=lambda command: command.split()[-1])
def test_experiment_scores_every_variant(command, run_ok):
    Path("small.toml").write_text(SMALL_CONFIG)
    command = re.sub(r"(builtin:\w+)", r"\1,rows=40", command)
    arguments = re.sub(r"--minutes \S+ --seeds \S+", "--steps 1", command).split()
    table = run_ok(*arguments, "--config", "small.toml").stdout
    titles = set(re.findall(r"^\| ([^|]*=[^|]*) \| 1 \|", table, re.M))
    assert len(titles) == len(list(Path(arguments[-1]).glob("*/"))) > 1
