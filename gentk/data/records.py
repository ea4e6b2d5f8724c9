"""The records that a reader produces, before any image is decoded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

Box = tuple[float, float, float, float]  # left, top, right, bottom
IMAGE_COLUMNS = ("image", "source", "target", "mask", "depth", "normals")


class Skipped(NamedTuple):
    """A file that yields no row, and the reason."""

    file: str
    reason: str


class Stored(Protocol):
    """An encoded image in a file, a table or another container."""

    @property
    def name(self) -> str:
        """The name to use in messages."""

    def stamp(self) -> object:
        """Return a value with a stable repr that changes whenever the content may have changed."""

    def fetch(self) -> Path | bytes:
        """Return the path or the content. Called from one thread, in row order."""


@dataclass(frozen=True, slots=True)
class File:
    """A file under a source's directory."""

    root: Path
    name: str

    def stamp(self) -> object:
        try:
            file_status = self.fetch().stat()
        except OSError:
            return self.name  # decoding reports the error
        # ctime detects an edit that restored the previous mtime.
        return self.name, file_status.st_size, file_status.st_mtime_ns, file_status.st_ctime_ns

    def fetch(self) -> Path:
        return self.root / self.name


@dataclass(frozen=True, slots=True)
class Picture:
    """A reference to a stored image or to one half of it, with an optional bounding box."""

    stored: Stored
    half: Literal["left", "right"] | None = None
    box: Box | None = None


@dataclass(slots=True)
class Record:
    """One row. A cell is a `Picture`, text, a list of captions, a number, a point or None."""

    name: str
    cells: dict[str, Any]
    split: str | None = None


@dataclass
class Catalogue:
    """A reader's index of a source. Cells may still be keyed by the source's own headers."""

    layout: str
    records: list[Record]
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    used: set[str] = field(default_factory=set)  # the files read that are not images
    split_errors: dict[str, str] = field(default_factory=dict)  # split -> why it cannot be loaded
    hub_pin: str | None = None  # see `Reading.hub_pin`
    tables: list[str] = field(default_factory=list)  # the files that list the rows


def format_list(names: Iterable[object], max_count: int = 12) -> str:
    """Join the first `max_count` of `names` with commas, and count the others."""
    texts = [str(name) for name in names]
    remainder = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + remainder or "none"


def format_skipped(skipped: Sequence[Skipped]) -> str:
    """Format the first three entries of `skipped` for a message."""
    return format_list((f"{file} {reason}" for file, reason in skipped), 3)
