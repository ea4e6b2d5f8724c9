"""The interface of a data reader."""

from collections.abc import Callable
from dataclasses import dataclass

from gentk.data.location import Location
from gentk.data.reading import Reading
from gentk.data.records import Catalogue
from gentk.data.source import Source


@dataclass(frozen=True)
class Reader:
    """The reader of one layout. `read` returns None for a location with another layout."""

    name: str
    read: Callable[[Location, Reading], Catalogue | Source | None]
