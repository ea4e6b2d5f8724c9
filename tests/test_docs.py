"""The manual's commands and snippets run, at a few steps on a few rows."""

import dataclasses
import importlib
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gentk as api
from gentk.registry.discovery import get_registry
from runs import run_python, write_images

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def extract_code_blocks(page, language=""):
    matches = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    return [text for kind, text in matches if kind == language]


def extract_commands(page):
    lines = (line for text in extract_code_blocks(page) for line in text.splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("gentk ")]


def shorten_command(arguments):
    if arguments[0] not in ("train", "sweep") or "--resume" in arguments:
        return arguments + ["-n", "8"] * (arguments[0] == "eval")
    arguments = re.sub(r" --minutes \S+", "", " ".join(arguments)).split()
    if "--data" not in arguments:
        arguments += [
            "--data",
            get_registry().get_model(arguments[1]).spec.demo_data + ",rows=40",
            "--preset",
            "demo",
        ]
    arguments += ["--eval", "n=8", "--seeds", "1"] * (arguments[0] == "sweep")
    return [*arguments, "--steps", "2", "--size", "32", "--batch-size", "4"]


@pytest.fixture
def user_files():
    for directory in ("photos", "birds", "pairs/A", "pairs/B"):
        for path in Path(write_images(directory, 24)).iterdir():
            if directory == "birds":
                path.with_suffix(".txt").write_text(f"a small red bird {path.stem}")
    Image.open("photos/0.png").save("photo.jpg")
    Image.new("RGB", (40, 40), (128, 128, 255)).save("normals.png")
    Image.fromarray(np.pad(np.full((10, 10), 255, np.uint8), 15)).save("hole.png")


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if extract_commands(p) and p.stem != "plugin-tutorial"],
    ids=lambda p: p.stem,
)
def test_documented_commands_run_in_order(page, user_files, untrained_backbones, run_ok):
    for arguments in extract_commands(page):
        assert run_ok(*shorten_command(arguments)).stdout


@pytest.mark.slow
def test_api_snippet_runs(monkeypatch, capsys):
    train, sizes = (
        api.train,
        {"data": "builtin:scenes,rows=40", "preset": "demo", "size": 32, "steps": 2},
    )
    monkeypatch.setattr(
        api, "train", lambda model, **settings: train(model, **settings | sizes), raising=False
    )
    exec(extract_code_blocks(ROOT / "docs/python.md", "python")[0], {})
    assert capsys.readouterr().out.startswith("(32, 32) {'fg_ari': ")


def test_the_command_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs/write_commands.py"))["render_page"]()
    assert page == (ROOT / "docs/commands.md").read_text("utf-8"), "Run: make format"


@pytest.mark.slow
def test_plugin_reference_is_current_and_lists_every_export():
    script = runpy.run_path(str(ROOT / "docs/write_reference.py"))
    page = (ROOT / "docs/plugins.md").read_text("utf-8")
    assert script["render_page"]() == page, "Run: make format"
    for module_name in script["list_documented_modules"]():
        module = importlib.import_module(module_name)
        section = page.partition(f"### `{module_name}`\n")[2].partition("\n### ")[0]
        defined_names = [
            name
            for name, value in vars(module).items()
            if name[0] != "_" and getattr(value, "__module__", None) == module_name
        ]
        for name in getattr(module, "__all__", defined_names):
            assert re.search(rf"^(def |class |type |(\w+, )*){name}\b", section, re.M), name
            if dataclasses.is_dataclass(value := getattr(module, name)):
                for field in dataclasses.fields(value):
                    assert field.name[0] == "_" or f"    {field.name}: " in section, field.name


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.stem)
def test_link_targets_exist(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize(
    ("typed", "expected"), [("train s", "slate"), ("sample slate --sl", "--slots")]
)
def test_the_shell_completes_models_and_their_flags(typed, expected):
    environment = {"COMP_WORDS": f"gentk {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert (
        expected
        in run_python("-m", "gentk", _GENTK_COMPLETE="complete_bash", **environment).stdout.split()
    )
