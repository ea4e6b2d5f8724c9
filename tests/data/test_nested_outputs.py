"""gentk's own outputs and nested tables inside a source."""

import json
import os
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.samples import encode_image, generate_noise, load_rows, read_tuples, write_files

from gentk.data import Reading, open_source
from gentk.data.outputs import MARKER_NAME
from gentk.errors import GentkError

FORMAT_1 = Path(__file__).parents[1] / "formats/1"
SAMPLE_FILES = {
    "out/metadata.jsonl": {"file_name": "images/00000.png", "input": None},
    "out/images/00000.png": 9,
    "out/grid.png": 8,
}


def write_captioned_images(directory):
    images = {f"{index}.png": generate_noise(16, 16, 3, seed=index) for index in range(12)}
    return write_files(
        directory, images | {f"{index}.txt": f"a bird {index}" for index in range(12)}
    )


@pytest.mark.slow
@pytest.mark.parametrize("has_markers", [True, False])
def test_outputs_inside_source_do_not_change_its_rows(run_ok, tmp_path, monkeypatch, has_markers):
    monkeypatch.setenv("GENTK_CACHE", str(tmp_path / "cache"))
    expected = load_rows(write_captioned_images(tmp_path)).fingerprint
    for _ in range(2):
        run_ok("train", "toy", "--data", ".", "--steps", 2)
    run_ok("sample", "toy", "--input", "0.png", "--out", "out")
    run_ok("export", "runs/toy-001", "exported")
    run_ok("data", "convert", "builtin:towers,rows=2", "converted", "--size", 8)
    run_ok("data", "inspect", ".")
    if has_markers:
        run_ok("data", "inspect", ".", "--sheet", "sheet.png")
        assert Path("out", MARKER_NAME).exists()
    else:
        for marker in tmp_path.rglob(MARKER_NAME):
            marker.unlink()
    for weights in Path("runs/toy-002").glob("*.safetensors"):
        weights.unlink()
    monkeypatch.setenv("GENTK_CACHE", str(tmp_path / ".other-cache"))
    assert load_rows(".").fingerprint == expected
    first, second = (json.loads(Path(f"runs/toy-00{n}/config.json").read_bytes()) for n in (1, 2))
    assert first["data"]["fingerprint"] == second["data"]["fingerprint"]
    run_ok("eval", "toy", "--run", "runs/toy-001", "--metric", "error")
    assert [len(load_rows(name, "image")) for name in ("out", "runs/toy-001", "converted")] == [
        1,
        1,
        18,
    ]


@pytest.mark.parametrize("has_marker", [True, False])
def test_saved_images_are_excluded(tmp_path, has_marker):
    import torch

    from gentk.scoring.images import save_batches

    for name in ("generated", "real"):
        list(save_batches([torch.zeros(2, 3, 8, 8)], tmp_path / "saved" / name))
    if not has_marker:
        Path("saved", MARKER_NAME).unlink()
    assert read_tuples(write_files(tmp_path, {"a.png": 1}), "image") == [(1,)]
    assert len(load_rows("saved")) == 4


@pytest.mark.slow
def test_format_1_run_inside_its_source_resumes(run_ok, untrained_backbones):
    with tarfile.open(FORMAT_1 / "files.tar.xz") as archive:
        archive.extractall(filter="data")
    write_files(Path("photos"), SAMPLE_FILES)
    os.utime("photos/out/metadata.jsonl", (2**32, 2**32))
    run = shutil.copytree("runs/photos/unfinished", "photos/runs/unfinished")
    model = json.loads(Path(run, "config.json").read_bytes())["model"]
    run_ok("train", model, "--out", run, "--resume", "--data", "photos")


def test_format_1_run_keeps_samples_that_predate_it(tmp_path):
    write_files(tmp_path, SAMPLE_FILES | {"a.png": 1})
    os.utime("out/metadata.jsonl", (100, 100))
    assert read_tuples(tmp_path, "image", reader_version=1, output_cutoff_time=200) == [(9,)]
    assert read_tuples(tmp_path, "image", reader_version=1, output_cutoff_time=50) == [(1,)]


def test_archive_of_output_directory_loads(tmp_path):
    directory = write_files(tmp_path / "set", SAMPLE_FILES)
    assert read_tuples(shutil.make_archive("samples", "zip", directory), "image") == [(9,)]
    with pytest.raises(GentkError, match="own outputs: out/"):
        open_source(directory)


def test_model_file_does_not_exclude_class_directory(tmp_path):
    write_files(tmp_path, {"cat/a.png": 1, "dog/b.png": 2})
    shutil.copy(FORMAT_1 / "egan.safetensors", "cat/model.safetensors")
    assert read_tuples(tmp_path, "image") == [(1,), (2,)]


COCO = {
    "images": [{"id": 1, "file_name": "b.png"}],
    "annotations": [{"image_id": 1, "caption": "inner"}],
}


@pytest.mark.parametrize(
    "nested_table",
    [
        {"sub/metadata.csv": "file_name,caption\nb.png,inner"},
        {"sub/Flickr8k.token.txt": "b.png#0\tinner"},
        {"sub/annotations/captions.json": COCO},
    ],
)
@pytest.mark.parametrize("outer", [{"a.txt": "outer"}, {"labels.csv": "image,text\na.png,outer"}])
def test_nested_table_does_not_displace_parent_images(tmp_path, nested_table, outer):
    write_files(tmp_path, {"a.png": 1, "sub/b.png": 2} | nested_table | outer)
    assert sorted(read_tuples(tmp_path, "image", "captions")) == [(1, ["outer"]), (2, ["inner"])]
    assert not open_source(tmp_path).skipped
    assert read_tuples(tmp_path, "image", reader_version=1) == [(2,)]


def test_nested_table_keeps_other_classes_and_column_flags(tmp_path):
    files = {"cat/a.png": 1, "dog/b.png": 2, "dog/metadata.csv": "file_name,note\nb.png,barks"}
    write_files(tmp_path, files)
    assert sorted(read_tuples(tmp_path, "image", "label")) == [(1, "cat"), (2, "dog")]
    assert read_tuples(tmp_path, "image", "captions", column=("captions=note",)) == [(2, ["barks"])]


def test_nested_parquet_displaces_only_dataset_card_images(tmp_path):
    write_files(tmp_path, {"a.png": 1, "data/.keep": ""})
    pq.write_table(pa.table({"image": [encode_image(2)]}), "data/part.parquet")
    assert sorted(read_tuples(tmp_path, "image")) == [(1,), (2,)]
    assert read_tuples(write_files(tmp_path, {"README.md": "---\nlicense: mit\n---"}), "image") == [
        (2,)
    ]


def test_two_split_directories_beside_another_are_splits(tmp_path):
    write_files(tmp_path, {"train/a.png": 1, "test/b.png": 2, "extra/c.png": 3})
    assert open_source(tmp_path).splits == {"train": 2, "test": 1}
    assert open_source(tmp_path, Reading(reader_version=1)).splits == {"train": 3}
