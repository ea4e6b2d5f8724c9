"""Privacy and durability of the files that `sample`, `eval`, `report` and `export` write."""

import base64
import csv
import errno
import io
import json
import re
import shutil
import signal
import sys
import time
import warnings
from pathlib import Path

import datasets
import numpy as np
import pytest
import torch
from PIL import Image

import gentk as api
from gentk.report import Plot, Tile, fonts, render_image_grid
from gentk.runs.directory import write_atomically
from gentk.sampling import SampleJob
from runs import call_at_step, read_json_lines, start_command, wait_until, write_images

pytestmark = pytest.mark.xdist_group("outputs")


@pytest.fixture(scope="module")
def trained_run(tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("outputs") / "run"
    return api.train("toy", out=output_directory, keep=2, checkpoint_every=2).path


@pytest.fixture
def run(trained_run):
    return shutil.copytree(trained_run, Path("run"))


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def read_embedded_images(path):
    encoded_images = re.findall(r"base64,([^\"]+)", Path(path).read_text("utf-8"))
    return set(map(base64.b64decode, encoded_images))


def edit_result(run, **sections):
    (result,) = json.loads((run / "eval.json").read_text())
    (run / "eval.json").write_text(json.dumps([result | sections]))


@pytest.mark.slow
def test_report_holds_user_images_and_paths_only_on_request(run_ok, tmp_path):
    command = ("train", "toy", "--data", write_images("holiday", 12), "--steps", 2)
    run_ok(*command, "--out", "run")
    run_ok(*command, "--init", "run", "--out", "a/run")
    Path("a/run/previews").mkdir(exist_ok=True)
    shutil.copy("holiday/1.png", "a/run/previews/0000001.png")
    run_ok("sample", "toy", "--run", "a/run", "--input", "holiday/0.png")
    run_ok("eval", "toy", "--run", "a/run", "--metric", "error")
    run_ok("report", tmp_path / "a/run", tmp_path / "run", "--out", "shared/both.html")
    table = run_ok("report", tmp_path / "a/run", tmp_path / "run", "--csv").stdout
    pages = [Path("a/run/report.html"), Path("shared/both.html")]
    for text in (table, *(page.read_text("utf-8") for page in pages)):
        assert tmp_path.parent.name not in text
        assert "holiday" not in text
    grid = Path("a/run/samples/sample-001/grid.png").read_bytes()
    private_images = {grid, Path("holiday/1.png").read_bytes()}
    assert not read_embedded_images(pages[1])  # a comparison also shows held-out images
    assert not any(private_images & read_embedded_images(page) for page in pages)
    assert 'src="samples/sample-001/grid.png"' in pages[0].read_text("utf-8")

    run_ok("report", "a/run", "--include-inputs")
    assert private_images <= read_embedded_images(pages[0])
    assert str(tmp_path / "holiday") in pages[0].read_text("utf-8")


@pytest.mark.slow
def test_report_counts_runs_per_metric(run, run_ok):
    run_ok("train", "toy", "--seed", 1, "--out", "unscored")
    run_ok("eval", "toy", "--run", run, "--metric", "error")
    (row,) = csv.DictReader(io.StringIO(run_ok("report", run, "unscored", "--csv").stdout))
    assert (row["seeds"], row["error_count"]) == ("2", "1")
    assert "(n = 1)" in api.write_report(run, "unscored").read_text("utf-8")


@pytest.mark.parametrize(
    ("better", "value", "is_flagged"),
    [("lower", 2, True), ("lower", 0.5, False), ("higher", 0.5, True), ("higher", 1, False)],
)
@pytest.mark.slow
def test_score_worse_than_baseline_is_flagged(run, run_ok, better, value, is_flagged):
    command = ("eval", "toy", "--run", run, "--metric", "error")
    assert "(worse than baseline)" in run_ok(*command).stdout
    assert "error is worse than its baseline" in run_ok(*command, "--json").stderr
    edit_result(run, metrics={"error": value}, better={"error": better})
    for path in (api.write_report(run), api.load(run).export("export") / "README.md"):
        assert ("worse than baseline" in path.read_text("utf-8")) == is_flagged
    (row,) = csv.DictReader(io.StringIO(run_ok("report", run, "--csv").stdout))
    assert row["error_worse_than_baseline"] == str(is_flagged)


def test_no_command_writes_into_an_export(run, run_ok, run_failing, tmp_path, monkeypatch):
    run_ok("export", run, "export")
    expected = read_files("export")
    image = tmp_path / write_images("private", 1) / "0.png"
    sample = ("sample", "toy", "--input", image, "--run", tmp_path / "export")
    output_directory = Path(run_ok(*sample).stdout.strip())
    assert output_directory == Path("samples/sample-001")
    assert read_json_lines(output_directory / "metadata.jsonl")[0]["input"] == "0.png"
    for command in (
        (*sample, "--out", "export/a/b"),
        ("eval", "toy", "--run", run, "--save-images", "export/images"),
        ("report", run, "--out", "export/report.html"),
        ("train", "toy", "--out", "export/run"),
    ):
        assert "is an exported model" in run_failing(*command)
    with monkeypatch.context() as context:
        context.chdir("export")
        assert "is an exported model" in run_failing(*sample)
    assert read_files("export") == expected


@pytest.mark.slow
def test_changed_model_and_plots_stay_out_of_paths_and_exports(tmp_path):
    settings = {"preset": "demo", "size": 32, "batch_size": 4, "steps": 2}
    model = api.train("slate", data=write_images("holiday", 12), **settings).load()
    model.write_samples(concepts=True, num_concepts=2, n=1, out="concepts")
    assert Path("concepts/model.safetensors").exists()
    assert not any(b"holiday" in content for content in read_files("concepts").values())

    data = "builtin:turntable,rows=60"
    api.train("tdgan", data=data, width=4, **settings).load().export("export")
    expected, model = read_files("export"), api.load("export")
    assert model.evaluate(data=data, metric="mse").plots
    assert list(Path("plots/eval-001").glob("*.png"))
    image = tmp_path / "holiday/0.png"
    model.write_samples(input=image, copy=f"view={image}", out="copied")
    assert "holiday" not in Path("copied/metadata.jsonl").read_text()
    assert read_files("export") == expected


def test_second_of_two_concurrent_samplers_is_rejected(run, monkeypatch):
    original_inputs = SampleJob.inputs

    def start_competing_sampler(job, *columns):
        monkeypatch.setattr(SampleJob, "inputs", original_inputs)
        api.load(run).write_samples(n=3, out="same")
        return original_inputs(job, *columns)

    monkeypatch.setattr(SampleJob, "inputs", start_competing_sampler)
    with pytest.raises(api.GentkError, match="same is in use"):
        api.load(run).write_samples(n=1, out="same")
    assert len(read_json_lines("same/metadata.jsonl")) == 3


def assert_one_row_per_image(directory):
    file_names = [row["file_name"] for row in read_json_lines(f"{directory}/metadata.jsonl")]
    assert file_names
    assert sorted(file_names) == sorted(f"images/{p.name}" for p in Path(directory).glob("*/*"))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot catch SIGTERM")
def test_sigterm_leaves_one_row_per_image(run):
    with start_command("sample", "toy", "--run", run, "-n", 100_000, "--out", "out") as process:
        wait_until(lambda: len(list(Path("out").glob("images/*"))) > 3)
        process.terminate()
        assert process.wait() == -signal.SIGTERM
    assert_one_row_per_image("out")


def test_full_disk_names_the_file_and_removes_the_partial_image(run, run_failing, monkeypatch):
    write_bytes = Path.write_bytes

    def write_until_full(path, content):
        if len(list(Path("out").glob("images/*"))) < 2:
            return write_bytes(path, content)
        write_bytes(path, content[:10])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    message = run_failing("sample", "toy", "--run", run, "--out", "out")
    assert re.search(r"Cannot write out.images.+\.png: No space left", message)
    assert_one_row_per_image("out")


@pytest.mark.parametrize("output_directory", ["night", "a/b/night", "../elsewhere"])
@pytest.mark.slow
def test_runs_are_found_outside_the_runs_directory(
    output_directory, run_ok, gentk, event_handlers, monkeypatch
):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    run_ok("train", "toy", "--steps", 2)
    event_handlers.append(call_at_step("evolve", 2, lambda: signal.raise_signal(signal.SIGINT)))
    assert gentk("train", "toy", "--out", output_directory).exit_code == 130
    event_handlers.clear()
    run_ok("train", "toy", "--resume")
    run_ok("export", output_directory, "export")
    _, entry = json.loads(run_ok("list", "--runs", "--json").stdout)
    assert Path(entry["run"]).samefile(output_directory)
    assert entry["state"] == "finished"
    run_ok("sample", "toy", "-n", 1)
    run_ok("eval", "toy", "--metric", "error")
    assert {"samples", "eval.json"} <= {path.name for path in Path(output_directory).iterdir()}
    shutil.rmtree(output_directory)
    assert len(json.loads(run_ok("list", "--runs", "--json").stdout)) == 1


@pytest.mark.slow
def test_temporary_run_is_not_indexed():
    api.bench("toy", method="regress", stage_seconds=0.01)
    assert not list(Path().iterdir())


def test_replace_is_retried_a_bounded_number_of_times(monkeypatch):
    replace, delays = Path.replace, []

    def replace_unless_open(source, target):
        if len(delays) < failure_count:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(time, "sleep", delays.append)
    monkeypatch.setattr(Path, "replace", replace_unless_open)
    failure_count = 3
    write_atomically(Path("file"), b"first")
    failure_count = 1000
    with pytest.raises(api.GentkError, match="Cannot write file: Access is denied"):
        write_atomically(Path("file"), b"second")
    assert read_files(".") == {Path("file"): b"first"}


def test_sampling_images_leaves_no_cache_entry(run, tmp_path, monkeypatch):
    monkeypatch.setenv("GENTK_CACHE", str(tmp_path / "cache"))
    path = Path(write_images("photos", 1), "0.png")
    model, image = api.load(run), Image.open(path)
    for source in (image, path, None, datasets.Dataset.from_dict({"image": [image]})):
        assert len(model.sample(input=source, n=1)) == 1
    assert not read_files("cache")


@pytest.mark.parametrize(
    "flags", ["--column image=photo", "--direction a-to-b", "--no-boxes", "--split test"]
)
def test_reading_flags_require_input(run, run_failing, flags):
    message = run_failing("sample", "toy", "--run", run, *flags.split())
    assert f"{flags.split()[0]} applies to --input" in message


@pytest.mark.parametrize("content", [b"[{}]", b"{}", b"[1]", b"null", b"\xff", b'{"stage": 1}'])
@pytest.mark.parametrize("file_name", ["eval.json", "metrics.jsonl"])
def test_invalid_json_file_is_named(run, run_failing, file_name, content):
    (run / file_name).write_bytes(content + b"\n")
    assert file_name in run_failing("report", run)


def test_module_without_parameters_samples_and_scores(run):
    model = api.load(run, device="cpu")
    model.network = torch.nn.Identity()
    assert len(model.sample(n=2)) == 2
    assert model.evaluate(metric="error").metrics == {"error": 0}


def test_snapshot_of_finished_run_is_not_called_unfinished(run, run_ok):
    snapshot = next(run.glob("snapshots/*"))
    message = run_ok("sample", "toy", "--run", snapshot, "-n", 1).stderr
    assert "is a snapshot from step" in message
    run_ok("export", snapshot, "export")
    assert "unfinished" not in message + Path("export/README.md").read_text("utf-8")


def render_grid(text):
    return render_image_grid([[Tile(Image.new("RGB", (8, 8)), text)]])


def render_plot(text):
    return Plot("plot", lambda figure: figure.subplots().bar([text], [1]), (1, 1)).render_image()


@pytest.mark.parametrize("characters", ["éż", "λΩ", "жя", "赤鳥"])
def test_grid_renders_distinct_glyphs(characters):
    """A font without these characters renders the same box for both."""
    if characters == "赤鳥" and fonts.find_font_path("赤") == fonts.get_default_font_path():
        pytest.skip("no CJK font is installed")
    assert not np.array_equal(*map(render_grid, characters))


def test_missing_glyphs_come_from_system_fonts(monkeypatch):
    fallback_path = str(Path(fonts.get_default_font_path()).with_name("STIXGeneral.ttf"))
    images = []
    for system_fonts in ([], [fallback_path]):
        monkeypatch.setattr(fonts, "_list_system_fonts", system_fonts.copy)
        fonts.find_font_path.cache_clear()
        images.append(
            [render("\N{MATHEMATICAL BOLD CAPITAL A}") for render in (render_grid, render_plot)]
        )
    fonts.find_font_path.cache_clear()
    assert not any(map(np.array_equal, *images))


def test_control_characters_cause_no_warning():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        render_plot("\x1b[31m\U0010fffd")
    assert not caught
    assert np.array_equal(render_grid("\x1b\udc80"), render_grid(r"\x1b\udc80"))


@pytest.mark.parametrize("text", ["W" * 300, "красная птица " * 30, "赤い鳥" * 50])
def test_wrapped_lines_fit_their_width(text):
    lines = fonts.wrap_text(text, 112, 10, max_lines=6)
    assert 1 < len(lines) <= 6
    assert all(fonts.get_text_width(line, 10) <= 112 for line in lines)
