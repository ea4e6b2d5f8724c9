import contextlib
import io
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import watcher
from gentk import cli

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@dataclass
class Outcome:
    exit_code: int
    stdout: str
    stderr: str


def pytest_configure(config):
    """No test sees the user's caches or the network. The Hub client reads these on import."""
    directory = tempfile.TemporaryDirectory(prefix="gentk-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(directory.cleanup)
    os.environ["GENTK_CACHE"] = str(Path(directory.name, "cache"))
    os.environ["HF_HOME"] = str(Path(directory.name, "hub"))
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture(scope="session")
def gentk():
    """Run the real command in this process."""

    def run(*arguments):
        stdout, stderr = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(stdout),
            contextlib.redirect_stderr(stderr),
            pytest.raises(SystemExit) as exit_info,
        ):
            cli.main([str(argument) for argument in arguments])
        return Outcome(exit_info.value.code or 0, stdout.getvalue(), stderr.getvalue())

    return run


@pytest.fixture(scope="session")
def run_ok(gentk):
    def run(*arguments):
        outcome = gentk(*arguments)
        assert outcome.exit_code == 0, outcome.stderr
        return outcome

    return run


@pytest.fixture(scope="session")
def run_failing(gentk):
    """Run a command that must fail cleanly, and give its message."""

    def run(*arguments):
        outcome = gentk(*arguments)
        assert outcome.exit_code in (1, 2)
        assert outcome.stdout == ""
        return outcome.stderr.splitlines()[-1]

    return run


@pytest.fixture(scope="session", autouse=True)
def session_directory(tmp_path_factory):
    """Shared fixtures run before `working_directory`, and must not write to the checkout."""
    with contextlib.chdir(tmp_path_factory.mktemp("session")):
        yield


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def event_handlers():
    """Functions in this list are called with every training event."""
    yield watcher.event_handlers
    watcher.event_handlers.clear()


@pytest.fixture
def untrained_backbones(monkeypatch):
    """The real architectures with seeded random weights, in place of downloads."""
    from stub_backbones import install_stubs

    install_stubs(monkeypatch.setattr)
