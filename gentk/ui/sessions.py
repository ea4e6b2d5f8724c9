"""The temporary files of each open page: its uploads and its latest result."""

import re
import shutil
import tempfile
import threading
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from gentk.data.location import IMAGE_SUFFIXES
from gentk.data.names import get_suffix
from gentk.errors import GentkError
from gentk.ui.images import ImageFile, open_image_file

MAX_UPLOAD_BYTES = 25_000_000
_MAX_UPLOAD_COUNT, _MAX_SESSION_COUNT = 4, 200


@dataclass
class Session:
    id: str
    directory: Path
    #: Newest first.
    uploads: list[ImageFile] = field(default_factory=list)
    #: The latest `--input`, which the next task selects too.
    selected_image: ImageFile | None = None
    #: The content of the download: the latest results, and their temporary inputs.
    result_directory: Path | None = None

    def create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.directory))

    def add_upload(self, name: str, content: bytes) -> ImageFile:
        """Store an image, and delete the oldest one beyond the limit."""
        # Any other file could be a table, whose cells name further files to read.
        if (suffix := get_suffix(name)) not in IMAGE_SUFFIXES:
            raise GentkError(f"{name[:80]} is not an image file, such as a .jpg or a .png.")
        stem = re.sub(r"\W", "_", PureWindowsPath(name).stem)[:50]
        while any(image.path.stem.casefold() == stem.casefold() for image in self.uploads):
            stem += "_"
        path = self.create_directory() / f"{stem}.{suffix}"
        path.write_bytes(content)
        try:
            image = open_image_file(path, is_temporary=True)
        except GentkError as error:
            shutil.rmtree(path.parent)
            raise GentkError(str(error).replace(str(path), path.name)) from error
        self.uploads.insert(0, image)
        while len(self.uploads) > _MAX_UPLOAD_COUNT:
            shutil.rmtree(self.uploads.pop().path.parent, ignore_errors=True)
        return image

    def replace_result(self, directory: Path) -> None:
        previous, self.result_directory = self.result_directory, directory
        if previous:
            shutil.rmtree(previous, ignore_errors=True)


class SessionStore:
    """Sessions by Gradio's session hash. Beyond a limit, the least recently used is deleted."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._lock = directory, threading.RLock()
        self._sessions: dict[str, Session] = {}

    def open_session(self, session_id: str) -> Session:
        with self._lock:
            session = self._sessions.pop(session_id, None) or Session(
                session_id, Path(tempfile.mkdtemp(dir=self._directory))
            )
            self._sessions[session_id] = session
            if len(self._sessions) > _MAX_SESSION_COUNT:
                self.delete_session(next(iter(self._sessions)))
            return session

    def find_session(self, session_id: str) -> Session | None:
        return self._sessions.get(session_id)

    def delete_session(self, session_id: str) -> None:
        with self._lock:
            if session := self._sessions.pop(session_id, None):
                shutil.rmtree(session.directory, ignore_errors=True)
