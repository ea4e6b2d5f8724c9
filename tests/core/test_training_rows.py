"""No default `eval` scores a training row, wherever and however the data is stored."""

import json
import shutil
import threading
from pathlib import Path

import pytest
from PIL import Image

import gentk as api
from gentk.data import open_source
from gentk.runs import serialization
from gentk.runs.directory import RunDirectory
from runs import write_images


@pytest.fixture
def run():
    """27 training rows and 3 held-out rows."""
    return api.train("toy", data=write_images("images", 30), out="run", keep=1, checkpoint_every=2)


def evaluate_error(path, **settings):
    return api.load(path).evaluate(metric="error", **settings)


def count_rows(path, **settings):
    result = evaluate_error(path, **settings)
    return result.protocol["rows"], result.excluded_rows


@pytest.mark.slow
def test_added_file_is_scored_only_with_data(run, run_ok):
    expected = evaluate_error(run).protocol
    Path(write_images("new", 1, seed=1), "0.png").rename("images/extra.png")
    assert evaluate_error(run).protocol == expected
    outcome = run_ok("eval", "toy", "--run", "run", "--data", "images", "--json")
    assert json.loads(outcome.stdout)["protocol"]["rows"] == 4
    assert "Excluded 27 rows" in outcome.stderr


@pytest.mark.slow
def test_renamed_and_moved_rows_are_recognized_by_every_model_file(run):
    Path("moved").mkdir()
    for index, path in enumerate(sorted(Path("images").iterdir())):
        path.rename(f"moved/image-{index}.png")
    (snapshot,) = Path("run/snapshots").iterdir()
    shutil.copy(snapshot, "snapshot.safetensors")
    for path in (run, "snapshot.safetensors", run.load().export("exported")):
        assert count_rows(path, data="moved") == (3, 27)


@pytest.mark.parametrize(("suffix", "size"), [(".jpg", 40), (".png", 64)])
@pytest.mark.slow
def test_reencoded_rows_are_recognized(run, suffix, size):
    for path in list(Path("images").iterdir()):
        image = Image.open(path).resize((size, size))
        path.unlink()
        image.save(path.with_suffix(suffix))
    assert count_rows(run, data="images") == (3, 27)
    assert count_rows(run)[0] == 3


def test_other_data_is_scored_in_full(run):
    assert count_rows(run, data=write_images("other", 50, seed=1)) == (50, 0)


def test_training_rows_are_scored_only_on_request(run, run_ok):
    outcome = run_ok("eval", "toy", "--run", "run", "--split", "all", "--metric", "error")
    assert "includes 27 training rows" in outcome.stderr
    with pytest.raises(api.GentkError, match="trained on 3 of 3"):
        evaluate_error(api.train("toy", data="images", steps=1), data=copy_training_rows(3))


def copy_training_rows(count):
    training, _ = open_source("images").partition(columns=["image"], size=16, fit="crop")
    Path("copies").mkdir()
    for name in training.names[:count]:
        shutil.copy(Path("images", name), "copies")
    return "copies"


def test_repeats_between_splits_are_excluded_and_counted():
    write_images("data/train", 8)
    write_images("data/test", 4, seed=1)
    shutil.copy("data/train/0.png", "data/test/copy.png")
    run = api.train("toy", data="data", steps=1)
    assert count_rows(run) == count_rows(run, split="test") == (4, 1)


def test_fine_tuned_run_excludes_the_rows_of_all_its_ancestors():
    first = api.train("toy", data=write_images("a", 30, size=(60, 30)), steps=1)
    exported = first.load().export("exported")
    second = api.train("toy", init=exported, data=write_images("b", 30, seed=1), steps=1, fit="pad")
    third = api.train("toy", init=second, data=write_images("c", 30, seed=2), steps=1, size=24)
    for path in (first, exported, second):
        shutil.rmtree(path)
    assert [count_rows(third, data=name) for name in "abc"] == [(3, 27)] * 3


def test_directory_and_its_zip_hold_out_the_same_rows():
    shutil.make_archive("archive", "zip", ".", write_images("images", 30))
    fingerprints = {
        api.train("toy", data=data, steps=1).load().record.data.held_out_fingerprint
        for data in ("images", "archive.zip")
    }
    assert len(fingerprints) == 1


def test_concurrent_evaluations_keep_every_result(run, monkeypatch):
    """A second evaluation runs while the first is between reading and writing eval.json."""
    read_results, model = RunDirectory.read_results, run.load()
    second = threading.Thread(target=lambda: model.evaluate(metric="error", seed=1))

    def read_then_start_second(*arguments):
        results = read_results(*arguments)
        if second.ident is None:
            second.start()
            second.join(0.5)
        return results

    monkeypatch.setattr(RunDirectory, "read_results", read_then_start_second)
    evaluate_error(run)
    second.join()
    assert {result["protocol"]["seed"] for result in RunDirectory(run.path).read_results()} == {
        0,
        1,
    }


def test_converted_rows_are_recognized(run, run_ok):
    run_ok("data", "convert", "images", "converted", "--size", 32)
    assert count_rows(run, data="converted") == (3, 27)


def test_invalid_row_index_is_rejected(run):
    tensors, record = serialization.load_file(run.path / "model.safetensors")
    record.row_index["run/99999/crop/1"] = record.row_index["run/16/crop/1"].copy()
    serialization.save_file(run.path / "model.safetensors", tensors, record)
    with pytest.raises(api.GentkError, match="row index"):
        evaluate_error(run)
