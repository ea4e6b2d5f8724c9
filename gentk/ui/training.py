"""A training run in a child process: only a main thread can stop one cleanly."""

import json
import os
import shlex
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import Any

from gentk.errors import GentkError
from gentk.plugin.options import OptionValues, format_arguments
from gentk.runs.directory import RUNS_DIRECTORY, RunDirectory
from gentk.ui.access import require_inside_working_directory

_MAX_LISTED_COUNT, _MAX_LISTED_DEPTH, _MAX_NOTICE_COUNT = 200, 3, 8


class TrainingProcess:
    """The attributes hold the latest state that the child has reported."""

    def __init__(self, model: str, settings: OptionValues, *, allow_downloads: bool) -> None:
        self.model = model
        self.command = shlex.join(["gentk", "train", model, *format_arguments(settings)])
        self.run: RunDirectory | None = None
        self.preview: Path | None = None
        self.activity, self.error, self.progress = "preparing", "", 0.0
        self.notices: deque[str] = deque(maxlen=_MAX_NOTICE_COUNT)
        self.is_finished = self.is_stopping = False
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gentk.ui.trainer", model, json.dumps(settings)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ({} if allow_downloads else {"HF_HUB_OFFLINE": "1"}),
            # Otherwise Ctrl-C in the terminal would be a second interrupt, which skips saving.
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read_events, daemon=True)
        self._reader.start()

    @property
    def is_running(self) -> bool:
        return self._reader.is_alive()

    def request_stop(self) -> None:
        assert self._process.stdin
        self.is_stopping = True
        self._process.stdin.close()

    def wait_for_exit(self) -> None:
        self._reader.join()

    def _read_events(self) -> None:
        assert self._process.stdout
        with self._process:
            for line in self._process.stdout:
                if line.startswith(b'["'):  # a library may also write to the descriptor
                    self._handle_event(*json.loads(line))
            status = self._process.wait()
        if status and not (self.error or self.is_stopping):
            self.error = f"Training exited with status {status}. See the server's log."

    def _handle_event(self, kind: str, event: dict[str, Any]) -> None:
        match kind:
            case "Started":
                self.run = RunDirectory(Path(event["run"]))
            case "StageProgress":
                self.activity = f"{event['stage']}: step {event['step']:,}"
                self.progress = event["progress"]
            case "TaskProgress" if not event["finished"]:
                self.activity = event["task"]
                self.progress = event["completed"] / event["total"] if event["total"] else 0
            case "Previewed":
                self.preview = Path(event["path"])
            case "Notice":
                self.notices.append(event["text"])
            case "Ended":
                self.is_finished = event["finished"]
            case "Error":
                self.error = event["text"]


def list_data_directories() -> list[str]:
    """Return directories under the working one, shallowest first, without runs and links."""
    directories: list[Path] = []
    pending = deque([Path()])
    while pending and len(directories) < _MAX_LISTED_COUNT:
        for path in sorted(pending.popleft().glob("[!._]*/")):
            if not (path == RUNS_DIRECTORY or path.is_symlink() or RunDirectory(path).exists()):
                directories.append(path)
                pending.extend([path] * (len(path.parts) < _MAX_LISTED_DEPTH))
    return sorted(path.as_posix() for path in directories[:_MAX_LISTED_COUNT])


def validate_data_directory(text: str) -> str:
    """Return `--data` for `text`, unless it or a link in it leaves the working directory."""
    directory = require_inside_working_directory(text)
    if not directory.is_dir():
        raise GentkError(f"{text} is not a directory under the server's working directory.")
    pending, visited = [directory], {directory}
    while pending:
        with os.scandir(pending.pop()) as entries:
            for entry in entries:
                path = Path(entry.path)
                if entry.is_symlink():
                    path = require_inside_working_directory(os.path.relpath(entry.path))
                if entry.is_dir() and path not in visited:
                    visited.add(path)
                    pending.append(path)
    # The prefix keeps a name such as builtin:x or ~ from being read as anything but a path.
    return f"./{directory.relative_to(Path.cwd().resolve()).as_posix()}"
