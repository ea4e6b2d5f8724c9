"""Where a run keeps its files, and how runs are found."""

import contextlib
import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from gentk.errors import GentkError
from gentk.runs.metadata import RunMetadata, read_metadata
from gentk.runs.validation import is_evaluation_result, is_log_line

RUNS_DIRECTORY = Path("runs")
#: One path per line: runs that were started from this directory and are stored elsewhere.
RUN_INDEX = Path(".gentk-runs")
_registration_enabled = ContextVar("registration_enabled", default=True)
_RETRY_DELAYS = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 1, 2, 2, 3)  # seconds
_LOCK, _PARTIAL, _SNAPSHOTS = ".lock", ".partial", "snapshots"


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def checkpoint(self) -> Path:
        return self.path / "checkpoint.safetensors"

    @property
    def examples(self) -> Path:
        return self.path / "examples"

    @property
    def log(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def previews(self) -> Path:
        return self.path / "previews"

    @property
    def config(self) -> Path:
        return self.path / "config.json"

    @property
    def scores(self) -> Path:
        return self.path / "eval.json"

    @property
    def snapshots(self) -> Path:
        return self.path / _SNAPSHOTS

    @property
    def is_run(self) -> bool:
        """False for an export, and for a directory that only contains a model file."""
        return self.log.exists()

    @property
    def is_export(self) -> bool:
        has_files = self.model.exists() and (self.path / "README.md").exists()
        has_training_state = self.is_run or self.checkpoint.exists()
        return has_files and not has_training_state and bool(self.read_model_name())

    def read_model_name(self) -> str | None:
        """The model that config.json names, if gentk wrote that file."""
        config = _parse_json(self.config.read_bytes()) if self.config.is_file() else None
        return config.get("model") if isinstance(config, dict) and "package" in config else None

    def create_output_directory(self, parent_name: str, prefix: str) -> Path:
        """Create parent_name/prefix-NNN in the run. Other models use the working directory."""
        from gentk.data.outputs import mark_output_directory

        directory = create_numbered_directory(
            (self.path if self.is_run else Path()) / parent_name, prefix
        )
        mark_output_directory(directory)
        return directory

    def get_snapshot_path(self, steps: int) -> Path:
        return self.snapshots / f"step-{steps:07d}.safetensors"

    def list_snapshot_steps(self) -> list[int]:
        names = (path.stem.removeprefix("step-") for path in self.snapshots.glob("*.safetensors"))
        return sorted(int(name) for name in names if name.isdecimal())

    def read_log_lines(self) -> list[dict[str, Any]]:
        """Return the parsed lines of metrics.jsonl."""
        content = self.log.read_bytes() if self.log.exists() else b""
        rows = []
        for line_number, line in enumerate(content.split(b"\n")[:-1], 1):  # the last may be partial
            if not line.strip():
                continue
            if not is_log_line(row := _parse_json(line)):
                raise GentkError(
                    f"Line {line_number} of {self.log} is not JSON with a stage, a step, seconds"
                    " and numeric losses. Remove that line."
                )
            rows.append(row)
        return rows

    def read_results(self, of: RunMetadata | None = None) -> list[dict[str, Any]]:
        """Return the results in eval.json: all, or those for the step count in `of`."""
        results = _parse_json(self.scores.read_bytes()) if self.scores.exists() else []
        if not (isinstance(results, list) and all(map(is_evaluation_result, results))):
            raise GentkError(
                f"{self.scores} is not JSON with a list of evaluation results. Repair or remove it."
            )
        return [
            result for result in results if of is None or result["steps"] == of.position.total_steps
        ]

    def read_metadata(self) -> RunMetadata:
        return read_metadata(self.checkpoint if self.checkpoint.exists() else self.model)

    def exists(self) -> bool:
        return self.checkpoint.exists() or self.model.exists()

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Lock the run against other trainers. The OS releases the lock when the process ends."""
        import filelock  # slow to import, and `gentk list` has no use for it

        try:
            with filelock.FileLock(self.path / _LOCK, timeout=0):
                for directory in (self.path, self.snapshots):
                    for abandoned in directory.glob(f"*.safetensors.*{_PARTIAL}"):
                        abandoned.unlink()
                yield
        except filelock.Timeout:
            raise GentkError(f"Another gentk is training {self.path}. Stop it first.") from None


def find_model(path: Path) -> tuple[RunDirectory, Path]:
    """Resolve a directory or a file to the run directory and its model file."""
    run = RunDirectory(path.parent if path.is_file() else path)
    file = path if path.is_file() and path != run.checkpoint else run.model
    if run.path.name == _SNAPSHOTS and RunDirectory(run.path.parent).is_run:
        run = RunDirectory(run.path.parent)
    if file.exists():
        return run, file
    if run.checkpoint.exists():
        raise GentkError(
            f"{run.path} has no model yet. Continue it:"
            f" gentk train {run.read_metadata().model} --out {run.path} --resume"
        )
    raise GentkError(f"There is no run at {path}. `gentk list --runs` lists the runs.")


@contextlib.contextmanager
def disable_run_registration() -> Iterator[None]:
    """Keep temporary runs out of the working directory's index."""
    token = _registration_enabled.set(False)
    try:
        yield
    finally:
        _registration_enabled.reset(token)


def register_run(path: Path) -> None:
    """Add a run that `find_runs` would not find to the working directory's index."""
    if not _registration_enabled.get():
        return
    if path.resolve() in _list_run_directories() or find_enclosing_export(RUN_INDEX):
        return
    resolved, root = path.resolve(), Path.cwd()
    entry = resolved.relative_to(root) if resolved.is_relative_to(root) else resolved
    # One append is atomic among concurrent trainers. A read-only directory has no index.
    with contextlib.suppress(OSError), RUN_INDEX.open("ab") as file:
        file.write(os.fsencode(entry.as_posix()) + b"\n")


def _list_run_directories() -> dict[Path, RunDirectory]:
    """By resolved path: the runs in ./runs, in the working directory, and in its index."""
    entries = RUN_INDEX.read_bytes().splitlines() if RUN_INDEX.is_file() else []
    paths = [*sorted(RUNS_DIRECTORY.glob("*")), *sorted(Path().glob("*/"))]
    runs: dict[Path, RunDirectory] = {}
    for run in map(RunDirectory, [*paths, *(Path(os.fsdecode(entry)) for entry in entries)]):
        has_model = run.model.exists() and (run.is_run or run.path.parent == RUNS_DIRECTORY)
        if run.checkpoint.exists() or (has_model and not run.is_export):
            runs.setdefault(run.path.resolve(), run)
    return runs


def find_runs(model: str | None = None) -> list[tuple[RunDirectory, RunMetadata | GentkError]]:
    """The runs started from this directory, oldest first. A damaged one comes with its error."""
    entries: list[tuple[float, RunDirectory, RunMetadata | GentkError]] = []
    for run in _list_run_directories().values():
        try:
            metadata = run.read_metadata()
        except GentkError as error:
            model_name = run.read_model_name()
            if not model_name and run.path.parent == RUNS_DIRECTORY:
                model_name = run.path.name.rsplit("-", 1)[0]
            if model_name and model in (None, model_name):
                entries.append((run.path.stat().st_mtime, run, error))
        else:
            if model in (None, metadata.model):
                entries.append(
                    (datetime.fromisoformat(metadata.created).timestamp(), run, metadata)
                )
    return [(run, metadata) for _, run, metadata in sorted(entries, key=lambda entry: entry[0])]


def find_newest_run(model: str, *, unfinished: bool = False) -> RunDirectory:
    for run, metadata in reversed(find_runs(model)):
        # A damaged run is returned too, so that its error is reported rather than skipped.
        if not (unfinished and isinstance(metadata, RunMetadata) and metadata.position.finished):
            return run
    kind = f"unfinished {model}" if unfinished else model
    raise GentkError(
        f"There is no {kind} run started from this directory. Start one: gentk train {model}"
    )


def create_numbered_directory(parent: Path, prefix: str) -> Path:
    """Make parent/prefix-NNN, numbered past all that are there."""
    require_outside_export(parent)
    parent.mkdir(parents=True, exist_ok=True)
    suffixes = [path.name.removeprefix(f"{prefix}-") for path in parent.glob(f"{prefix}-*")]
    last = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
    for index in itertools.count(last + 1):
        with contextlib.suppress(FileExistsError):
            (path := parent / f"{prefix}-{index:03d}").mkdir()
            break
    return path


def require_empty_directory(path: Path, remedy: str = "", flag: str = "--out") -> None:
    """Raise if `path` holds anything but the lock and partial files of an interrupted start."""
    if path.is_file() or any(
        not entry.name.endswith((_LOCK, _PARTIAL)) for entry in path.glob("*")
    ):
        raise GentkError(f"{flag} {path} is not an empty directory. Choose another{remedy}.")
    require_outside_export(path)


def reserve_directory(path: Path, file_name: str, flag: str = "--out") -> None:
    """Create `path` and an empty `file_name` in it. Among concurrent callers, one succeeds."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        (path / file_name).touch(exist_ok=False)
    except FileExistsError:
        raise GentkError(f"{flag} {path} is in use by another command. Choose another.") from None


def find_enclosing_export(path: Path) -> Path | None:
    return next(
        (parent for parent in path.resolve().parents if RunDirectory(parent).is_export), None
    )


def require_outside_export(path: Path) -> None:
    """An export is uploaded with everything in it, so no command adds to one."""
    if export := find_enclosing_export(path):
        raise GentkError(
            f"Cannot write {path}: {export} is an exported model. Run the command from another"
            " directory, with an output path outside the export."
        )


def retry_while_file_is_open(operation: Callable[[], object]) -> None:
    """Windows raises PermissionError on replacing or deleting a file that a reader has open."""
    for delay in _RETRY_DELAYS:
        try:
            operation()
        except PermissionError:
            time.sleep(delay)
        else:
            return
    operation()


@contextlib.contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Add `path` to an OSError: one from writing to an open file has no file name."""
    try:
        yield
    except OSError as error:
        raise GentkError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever happens, `path` holds either all of its old content or all of the new."""
    partial = path.with_name(f"{path.name}.{os.getpid()}-{threading.get_ident()}{_PARTIAL}")
    try:
        with translate_write_errors(path):
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            retry_while_file_is_open(lambda: partial.replace(path))
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def write_json(path: Path, value: object) -> None:
    text = json.dumps(value, indent=2, default=str)
    write_atomically(path, f"{text}\n".encode())


def _parse_json(content: bytes) -> Any:
    """None if `content` is not JSON."""
    try:
        return json.loads(content)
    except ValueError:
        return None
