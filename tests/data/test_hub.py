"""Hub datasets and pretrained weights, through the real clients and a loopback server."""

import io
import shutil
import signal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import timm
from data.samples import encode_image, read_tuples
from huggingface_hub import constants

from gentk.data import open_source
from gentk.downloads import download_weights, pin_commits
from gentk.errors import DownloadError, GentkError
from gentk.nn import backbones
from gentk.runs.metadata import read_metadata
from mock_hub import serve_mock_hub
from runs import call_at_step
from stub_backbones import create_untrained_model

WEIGHTS = "model.safetensors"
OLD_WEIGHTS, NEW_WEIGHTS = (safetensors.torch.save({}, {"age": age}) for age in ("old", "new"))


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with serve_mock_hub(monkeypatch, tmp_path / "caches") as server:
        yield server


def encode_parquet(levels, caption="a square"):
    images = [{"bytes": encode_image(level), "path": None} for level in levels]
    captions = pa.array([caption] * len(images), pa.string())
    pq.write_table(pa.table({"image": images, "text": captions}), buffer := io.BytesIO())
    return buffer.getvalue()


def commit_splits(hub, **splits):
    files = {
        f"data/{name}-00000-of-00001.parquet": data if type(data) is bytes else encode_parquet(data)
        for name, data in splits.items()
    }
    return hub.commit_files("owner/pets", files)


def read_levels(source="owner/pets", split="train", **reading):
    return [row[0] for row in read_tuples(source, split=split, **reading)]


def test_only_required_splits_are_downloaded_and_stored_once(hub):
    commit_splits(hub, train=[1, 2], test=[3], validation=[4], extra=[5])
    for _ in range(2):
        assert open_source("owner/pets", required_split="train").splits == {"train": 2, "test": 1}
    assert [name.partition("-")[0] for name in hub.list_downloads("parquet")] == ["test", "train"]
    copies = [p for p in Path().rglob("*") if p.is_file() and encode_image(1) in p.read_bytes()]
    assert len(copies) == 1
    assert open_source("owner/pets", required_split=None).splits == {"test": 1}
    with pytest.raises(GentkError, match=r"no split 'other'.*extra"):
        open_source("owner/pets", required_split="other")


def test_validation_is_downloaded_if_test_withholds_a_column(hub):
    commit_splits(hub, train=[1, 2], test=encode_parquet([3], None), validation=[4])
    assert "validation" in open_source("owner/pets", required_split="train").splits


def test_image_directory_repository_keeps_its_labels(hub):
    files = {"train/cat/a.png": encode_image(1), "train/dog/b.png": encode_image(2)}
    hub.commit_files("owner/pets", files)
    assert read_tuples("owner/pets", split="train") == [(1, "cat"), (2, "dog")]


def test_dataset_urls_select_repository_and_revision(hub):
    commit = commit_splits(hub, train=[1])
    commit_splits(hub, train=[2])
    assert read_levels("https://huggingface.co/datasets/owner/pets/viewer/default/train") == [2]
    assert read_levels(f"https://huggingface.co/datasets/owner/pets/tree/{commit}") == [1]
    assert read_levels(hub_revision=commit, reader_version=1) == [1]
    with pytest.raises(GentkError, match="is a URL, but not that of a Hub dataset"):
        open_source("http://127.0.0.1/pets.zip")


@pytest.mark.parametrize(
    ("path", "status", "message"),
    [("/", 401, "rejected the token"), ("/", 503, "HTTP 503"), (".parquet", 503, "HTTP 503")],
)
def test_dataset_failure_names_its_cause(hub, path, status, message):
    commit_splits(hub, train=[1])
    hub.failures[path] = [status] * 99
    with pytest.raises(DownloadError, match=message):
        open_source("owner/pets")


def test_invalid_repository_names_its_cause(hub):
    commit_splits(hub, train=b"PAR1 truncated")
    with pytest.raises(DownloadError, match=r"parquet files of owner/pets.*magic bytes"):
        read_levels()
    with pytest.raises(GentkError, match=r"--hub-config.*'small' not found"):
        read_levels(hub_config="small")
    with pytest.raises(GentkError, match="no --hub-revision v9"):
        read_levels(hub_revision="v9")
    with pytest.raises(DownloadError, match="no such repository"):
        read_levels("owner/other")


@pytest.mark.parametrize("path", ["/revision/main", "/revision/", "/tree/", "parquet"])
def test_single_server_error_is_retried(hub, path):
    commit_splits(hub, train=[1])
    hub.failures[path] = [503]
    assert read_levels() == [1]
    assert hub.failures[path] == []


@pytest.mark.parametrize("path", ["/", ".parquet"])
def test_failed_download_uses_the_cached_commit(hub, path):
    commit = commit_splits(hub, train=[1])
    assert read_levels() == [1]
    commit_splits(hub, train=[2])
    hub.failures[path] = [503] * 99
    assert read_levels() == [1]
    assert f"Using the cached commit {commit[:7]}" in open_source("owner/pets").notes[-1]
    hub.failures.clear()
    assert read_levels() == [2]


@pytest.mark.slow
def test_resume_and_eval_use_the_recorded_dataset_commit(hub, gentk, run_ok, event_handlers):
    commit = commit_splits(hub, train=range(0, 80, 10), test=[101, 102, 103, 104])
    event_handlers.append(call_at_step("evolve", 2, lambda: signal.raise_signal(signal.SIGINT)))
    assert gentk("train", "toy", "--data", "owner/pets", "--steps", 6).exit_code == 130
    event_handlers.clear()
    commit_splits(hub, train=[7, 8, 9], test=[200, 201])
    shutil.rmtree("caches")
    run_ok("train", "toy", "--resume", "--hub-revision", commit)
    hub.requests.clear()
    assert '"rows": 4' in run_ok("eval", "toy", "--json").stdout
    assert not [path for _, path in hub.requests if "owner/pets" in path]


def test_pinned_weights_survive_an_update_and_load_offline(hub, monkeypatch):
    commit, commits = hub.commit_files("owner/net", {WEIGHTS: OLD_WEIGHTS}), {}
    hub.failures["/"] = [503, 503]
    with pin_commits(commits):
        download_weights("owner/net", WEIGHTS)
    assert commits == {"owner/net": commit}
    hub.commit_files("owner/net", {WEIGHTS: NEW_WEIGHTS})
    shutil.rmtree("caches")
    assert download_weights("owner/net", WEIGHTS).read_bytes() == NEW_WEIGHTS
    with pin_commits(commits):
        assert download_weights("owner/net", WEIGHTS).read_bytes() == OLD_WEIGHTS
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert download_weights("owner/net", WEIGHTS).read_bytes() == OLD_WEIGHTS
        with pytest.raises(DownloadError, match="HF_HUB_OFFLINE"):
            download_weights("owner/other", WEIGHTS)


def test_branch_only_mirror_serves_a_pin_only_at_the_same_commit(hub):
    hub.serves_commits = False
    with pin_commits({"owner/net": hub.commit_files("owner/net", {WEIGHTS: OLD_WEIGHTS})}):
        assert download_weights("owner/net", WEIGHTS).read_bytes() == OLD_WEIGHTS
        hub.commit_files("owner/net", {WEIGHTS: NEW_WEIGHTS})
        shutil.rmtree("caches")
        with pytest.raises(DownloadError, match="no such revision"):
            download_weights("owner/net", WEIGHTS)


@pytest.mark.parametrize(
    ("status", "message"), [(401, "rejected the token"), (403, "HTTP 403"), (503, "HTTP 503")]
)
def test_backbone_failure_names_its_cause(hub, status, message):
    hub.failures["/"] = [status] * 99
    with pytest.raises(DownloadError, match=f"resnet18.*{message}.*--backbone none"):
        backbones.critic_backbone(32)


def test_pickle_files_and_invalid_commits_are_rejected(hub):
    with pytest.raises(GentkError, match="not a safetensors file"):
        download_weights("owner/net", "pytorch_model.bin")
    with pin_commits({"owner/net": "../main"}), pytest.raises(GentkError, match="is invalid"):
        download_weights("owner/net", WEIGHTS)
    assert hub.requests == []


def test_corrupt_weights_are_named(hub):
    hub.commit_files("timm/resnet18.tv_in1k", {WEIGHTS: b"not tensors"})
    with pytest.raises(DownloadError, match=r"model\.safetensors is corrupt"):
        backbones.load_pretrained("resnet18.tv_in1k")


@pytest.mark.slow
def test_run_records_its_backbone_commit_and_samples_with_it(hub, run_ok, monkeypatch):
    monkeypatch.setattr(timm, "create_model", create_untrained_model)
    repository = "timm/resnet18.tv_in1k"
    commit = hub.commit_files(repository, {WEIGHTS: OLD_WEIGHTS})
    commit_splits(hub, train=[1, 2, 3, 4], test=[5, 6])
    flags = "--data owner/pets --preset demo --backbone resnet18 --method likelihood --size 32"
    run_ok("train", "capgan", *flags.split(), "--steps", 2, "--batch-size", 2, "--out", "run")
    assert read_metadata(Path("run", WEIGHTS)).weight_commits == {repository: commit}
    hub.commit_files(repository, {WEIGHTS: NEW_WEIGHTS})
    shutil.rmtree("caches/client")
    run_ok("sample", "capgan", "--run", "run")
    assert hub.requests[-1] == ("GET", f"/{repository}/resolve/{commit}/{WEIGHTS}")
