import json
from pathlib import Path

import pytest

from runs import run_python

PLUGIN_TEMPLATE = """
import dataclasses, toy_model
from gentk.plugin import hookimpl
from toy_model import gentk_build, gentk_train, gentk_sample, gentk_eval

@dataclasses.dataclass(frozen=True)
class Greedy:
    out: int = 0

@hookimpl
def gentk_model():
    return dataclasses.replace(toy_model.gentk_model(), **{{"name": "guest", {}}})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("import absent_package", "No module named 'absent_package'"),
        ("from gentk.plugin import hookimpl\n@hookimpl\ndef gentk_trian(): pass", "gentk_trian"),
        (PLUGIN_TEMPLATE.format("'api_version': 99"), "plugin API 99"),
        (PLUGIN_TEMPLATE.format("'name': 'slate'"), "gentk-cli has a model 'slate' already"),
        (PLUGIN_TEMPLATE.format("'sample_options': Greedy"), "--out is one of gentk's own"),
        (PLUGIN_TEMPLATE.format("").replace("gentk_train, ", ""), "lacks the hook gentk_train"),
    ],
)
def test_a_broken_plugin_is_reported_and_stops_nothing(source, reason):
    Path("guest.py").write_text(source)
    Path("guest-1.dist-info").mkdir()
    Path("guest-1.dist-info/METADATA").write_text("Name: guest\nVersion: 1\n")
    Path("guest-1.dist-info/entry_points.txt").write_text("[gentk]\nguest = guest\n")

    listed = run_python("-m", "gentk", "list", "--json")
    assert listed.returncode == 0
    assert {"slate", "toy"} <= {model["name"] for model in json.loads(listed.stdout)}
    assert reason in listed.stderr
    trained = run_python("-m", "gentk", "train", "guest")
    assert trained.returncode == 1
    assert reason in trained.stderr
    assert "Traceback" not in trained.stderr
