"""Every check fails on a plugin with its defect, made by editing the scaffold."""

import contextlib
from pathlib import Path

import pytest

from gentk.testing import CHECKS, Checker, ConformanceError
from installed_plugins import install_plugins

UPDATE = "step.update(optimizer, error + kl)"
#: The check, what its message says, and the edits: old text, then new.
DEFECTS = [
    (
        "import",
        "Import torch inside the hooks",
        "from dataclasses",
        "import torch\nfrom dataclasses",
    ),
    (
        "options",
        "--width has no help",
        'option(16, "Channels of the first layer."',
        'option(16, ""',
    ),
    ("options", "--steps must be at least 1", '"paper": 100_000', '"paper": 0'),
    ("train", "model.py:", 'step.batch("image")["image"]', 'step.batch("image")["missing"]'),
    ("train", "not finite", "error + kl)", "error + kl * (step.index != 1 or torch.nan))"),
    ("sample", "gave no results", "in generate_images(job, job.count)", "in ()"),
    ("sample", "its own `job.rng", "job.rng(row)", "job.rng(rows.start)"),
    ("eval", "gave no metric", 'Score("mse"', 'Score("mes"'),
    (
        "seed",
        "keep no state in globals",
        "error + kl)",
        "error + kl * __import__('random').random())",
    ),
    (
        "reload",
        "persistent buffers",
        *(UPDATE, f"{UPDATE}; model.shift = 1.0"),
        *(
            "self.decoder(z).float()",
            "self.decoder(z).float() + getattr(self, 'shift', 0) * (not self.training)",
        ),
    ),
    ("resume", "`Plan.optimisers`", 'optimisers={"vae": optimizer}', "optimisers={}"),
    (
        "gradients",
        "No gradient reaches model.encoder",
        "self.encoder(images * 2 - 1)",
        "self.encoder(images * 2 - 1).detach()",
    ),
    (
        "gradients",
        "No gradient reaches model.decoder",
        "adam(model.parameters()",
        "adam(model.encoder.parameters()",
    ),
    (
        "measures",
        "'mse' or its baseline is not finite",
        'Score("mse", model_error',
        'Score("mse", model_error * torch.inf',
    ),
]


@pytest.fixture
def install_edited_template(run_ok, monkeypatch):
    def install_plugin(*edits):
        directory = Path(run_ok("plugin", "new", "guest").stdout.strip()).absolute()
        sources = {path: path.read_text("utf-8") for path in directory.glob("gentk_guest/*.py")}
        edits += ('"builtin:portraits"', '"builtin:portraits,rows=40"')
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            (path,) = [path for path, text in sources.items() if old in text]
            sources[path] = sources[path].replace(old, new)
            path.write_text(sources[path], "utf-8")
        exit_stack.enter_context(install_plugins(monkeypatch, {"guest": "gentk_guest"}, directory))

    with contextlib.ExitStack() as exit_stack:
        yield install_plugin


@pytest.mark.slow
@pytest.mark.parametrize("defect", DEFECTS, ids=[case[0] for case in DEFECTS])
def test_check_detects_its_defect(defect, install_edited_template):
    name, advice, *edits = defect
    install_edited_template(*edits)
    with pytest.raises(ConformanceError) as failure:
        Checker("guest").check(name)
    assert advice in str(failure.value)


def test_every_check_has_a_defect_case():
    assert {case[0] for case in DEFECTS} == set(CHECKS)


@pytest.mark.slow
def test_the_command_reports_a_failure_once_and_exits_with_1(install_edited_template, gentk):
    install_edited_template("in generate_images(job, job.count)", "in ()")
    outcome = gentk("plugin", "check", "guest")
    assert outcome.exit_code == 1
    assert [x for x in outcome.stdout.splitlines() if x.startswith("FAILED")] == ["FAILED  sample"]


@pytest.mark.parametrize("name", ["slate", "My Model", "../up", "9lives", "cli"])
def test_invalid_plugin_name_is_rejected(name, run_failing):
    assert name in run_failing("plugin", "new", name)
    assert not list(Path().iterdir())
