"""The server's checks, and the task declarations, without a browser."""

import dataclasses
import os
import socket
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

import toy_model
from gentk import GentkError
from gentk.plugin import Control, SampleTask, hookimpl
from gentk.registry.discovery import PluginRegistry
from gentk.ui.access import AccessMiddleware, require_inside_working_directory
from gentk.ui.catalog import RunCatalog
from gentk.ui.training import TrainingProcess
from runs import write_images

pytestmark = pytest.mark.xdist_group("ui")


def create_client(password=None):
    """The client calls the application directly, and opens no socket."""
    return TestClient(
        AccessMiddleware(PlainTextResponse("page"), password), "http://127.0.0.1:7860"
    )


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"host": "localhost:1", "origin": "http://localhost:1"}, 200),
        ({"host": "[::1]:7860"}, 200),
        ({"host": "other.invalid:7860"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
def test_other_hosts_and_origins_are_rejected(headers, expected_status):
    assert create_client().get("/", headers=headers).status_code == expected_status


@pytest.mark.parametrize("path", ["/", "/config", "/sessions/a/results/b"])
def test_password_is_required_on_every_route(path):
    client = create_client("pä:ss")
    assert client.get(path).status_code == 401
    assert client.get(path, auth=("user", "pä")).status_code == 401
    assert client.get(path, headers={"authorization": "Basic a"}).status_code == 401
    response = client.get(path, auth=("user", "pä:ss"), headers={"host": "other.invalid"})
    assert response.text == "page"
    assert response.headers["content-security-policy"].startswith("default-src 'self'")


def test_event_size_is_limited():
    response = create_client().post("/gradio_api/queue/join", json={"data": ["a" * 2**20]})
    assert response.status_code == 413


def test_only_served_runs_are_opened(tmp_path):
    with pytest.raises(GentkError, match="is not served"):
        RunCatalog(["a"], {}, tmp_path).open_model("b")


@pytest.mark.slow
def test_invalid_arguments_fail_before_serving(run_failing, monkeypatch):
    assert "no run at absent" in run_failing("serve", "absent", "--port", 0, "--no-browser")
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        port = occupied.getsockname()[1]
        assert f"--port {port}" in run_failing("serve", "--port", port)
    monkeypatch.delenv("GENTK_PASSWORD", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("opened a socket"))
    assert "requires --password" in run_failing("serve", "--host", "0.0.0.0")


def test_missing_extra_is_named(run_failing, monkeypatch):
    monkeypatch.setitem(sys.modules, "gradio", None)
    assert "pip install 'gentk-cli[ui]'" in run_failing("serve")


def test_tasks_group_the_help(run_ok):
    section = run_ok("sample", "slate", "--help").stdout.partition("\nReplace:\n")[2]
    assert "--with-at" in section.partition("\n\n")[0]


def test_task_with_an_unknown_option_is_rejected():
    tasks = [SampleTask(title="Edit", controls=[Control("absent")])]
    spec = dataclasses.replace(toy_model.gentk_model(), sample_tasks=tasks)

    @hookimpl
    def gentk_model():
        return spec

    plugin = type("Plugin", (), {"gentk_model": staticmethod(gentk_model)})
    with pytest.raises(GentkError, match="task 'Edit' names 'absent'"):
        PluginRegistry().register_plugin("toy", plugin, "package")


@given(
    st.lists(st.sampled_from(["..", ".", "", "inner", "link", "~", "~5 dogs", "\0"]), max_size=4)
)
def test_accepted_paths_are_inside_the_working_directory(tmp_path, parts):
    if not (tmp_path / "inner").exists():
        (tmp_path / "inner").mkdir()
        (tmp_path / "link").symlink_to(tmp_path.parent)
    text = "/".join(parts)
    expected = None if "\0" in text else os.path.realpath(os.path.expanduser(text))  # noqa: PTH111
    if expected and Path(expected).is_relative_to(tmp_path):
        assert require_inside_working_directory(text) == Path(expected)
    else:
        with pytest.raises(GentkError, match="is outside"):
            require_inside_working_directory(text)


@pytest.mark.slow
def test_training_rejects_a_table_that_lists_outside_images(tmp_path, monkeypatch):
    outside = write_images(tmp_path / "outside", 4)
    (tmp_path / "served/data").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "served")
    paths = [str(outside / "0.png"), "../../outside/1.png"]
    pq.write_table(pa.table({"image": paths}), "data/train.parquet")
    process = TrainingProcess("egan", {"data": "./data", "steps": 1}, allow_downloads=False)
    process.wait_for_exit()
    assert "0.png is outside the server's working directory" in process.error
    assert process.run is None
