"""Cache directories that are built once, appear atomically and replace their stale versions."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from gentk.errors import GentkError

_redirected_directory: ContextVar[Path | None] = ContextVar("cache_directory", default=None)


def get_cache_directory() -> Path:
    """Return `$GENTK_CACHE`, or else gentk's directory in the platform's user cache."""
    if directory := _redirected_directory.get():
        return directory
    configured = os.environ.get("GENTK_CACHE")
    return (
        Path(configured).expanduser().absolute() if configured else user_cache_path("gentk", False)
    )


@contextmanager
def redirect_cache(directory: Path | None) -> Iterator[None]:
    """Use `directory` as this thread's cache. None selects the user's cache."""
    token = _redirected_directory.set(directory)
    try:
        yield
    finally:
        _redirected_directory.reset(token)


def compute_digest(parts: Iterable[object]) -> str:
    """Return 24 hex digits of the SHA-256 of the ASCII reprs of `parts`."""
    state = hashlib.sha256()
    for part in parts:
        state.update(f"{part!a}\n".encode())
    return state.hexdigest()[:24]


def list_cached_versions(key: Iterable[object]) -> list[Path]:
    """Return the completely built directories of `key`."""
    return list(_get_entry_directory(key).glob("v-*"))


def get_or_build_directory(
    key: Iterable[object], version: Iterable[object], build: Callable[[Path], object]
) -> Path:
    """Return the directory for `version` of `key`, calling `build` to fill it on a cache miss."""
    entry_directory = _get_entry_directory(key)
    version_directory, build_directory = (
        entry_directory / f"v-{compute_digest(version)}",
        entry_directory / "draft",
    )
    if version_directory.is_dir():
        return version_directory
    try:
        entry_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(entry_directory / "lock"):
            if not version_directory.is_dir():  # another process may have built it while we waited
                shutil.rmtree(build_directory, ignore_errors=True)  # left by a killed build
                build_directory.mkdir()
                try:
                    build(build_directory)
                    build_directory.rename(version_directory)
                finally:
                    shutil.rmtree(build_directory, ignore_errors=True)
                for stale in set(entry_directory.glob("v-*")) - {version_directory}:
                    # Rename first, so that a partly deleted version is never a cache hit.
                    with suppress(OSError):
                        shutil.rmtree(stale.rename(build_directory))
    except OSError as error:
        raise GentkError(
            f"Cannot write to the cache in {get_cache_directory()}: {error}. "
            "Free some space, or set GENTK_CACHE to another directory."
        ) from error
    return version_directory


def _get_entry_directory(key: Iterable[object]) -> Path:
    return get_cache_directory() / "data" / compute_digest(key)
