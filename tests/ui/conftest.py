"""One server and one browser for all tests of the web UI."""

import contextlib
import shutil
import tarfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

import gentk as api
from browser import ServePage, launch_chromium, start_server
from installed_plugins import install_plugins
from runs import SUPPORT, write_images

FORMAT_1 = Path(__file__).parents[1] / "formats/1"


@dataclass
class Server:
    url: str
    directory: Path
    temporary_directory: Path


def create_runs():
    for name in ("slate", "rifegan", "capgan", "s2gan"):  # model files without examples
        Path("runs", name).mkdir(parents=True)
        shutil.copy(FORMAT_1 / f"{name}.safetensors", f"runs/{name}/model.safetensors")
    for name in ("pan", "tdgan"):
        with tarfile.open(FORMAT_1 / f"{name}.tar.xz") as archive:
            archive.extractall(".stored", filter="data")
        shutil.move(f".stored/{name}-fast/finished", f"runs/{name}")
    for seed, label in enumerate(("cat", "${dog}<i>")):
        write_images(f"pets/{label}", 6, seed=seed)
    tiny = {"data": "pets", "preset": "demo", "steps": 1, "size": 32, "width": 4, "batch_size": 4}
    api.train("pan", task="inpaint", levels=3, out="runs/inpaint", **tiny)
    api.train("egan", architecture="modulated", conditional=True, out="runs/labeled", **tiny)
    api.train("undeclared", data="pets", steps=1, out="runs/undeclared")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed")
    directory, temporary = tmp_path_factory.mktemp("served"), tmp_path_factory.mktemp("temporary")
    with (
        contextlib.chdir(directory),
        pytest.MonkeyPatch.context() as monkeypatch,
        install_plugins(monkeypatch, {"undeclared": "undeclared_model"}, SUPPORT),
    ):
        create_runs()
        with start_server(TMPDIR=str(temporary)) as (process, url):
            yield Server(url, directory, temporary)
    assert process.returncode == 0
    assert not list(temporary.glob("gentk-*")), "SIGTERM must delete the uploads and results"


@pytest.fixture(scope="module")
def chromium(server):
    with sync_playwright() as playwright:
        yield launch_chromium(playwright)


@pytest.fixture(scope="module")
def shared_page(server, chromium):
    ui = ServePage(chromium, server.url, width=1000)
    ui.wait_for_result()
    return ui


@pytest.fixture
def ui(shared_page, server, monkeypatch):
    """The shared page. Commands run in the server's directory."""
    monkeypatch.chdir(server.directory)
    yield shared_page
    assert not shared_page.script_errors
    assert all(url.startswith((server.url, "data:", "blob:")) for url in shared_page.requested_urls)
