"""Detection of annotation files that name a source's images, but that no reader used."""

import posixpath
import re
from contextlib import suppress

from gentk.data.location import Location
from gentk.data.names import get_stem, get_suffix
from gentk.data.readers.sidecars import list_sidecar_files
from gentk.data.records import Catalogue, format_list
from gentk.errors import GentkError

_TABLE_SUFFIXES = ("csv", "tsv", "jsonl")
_SUFFIXES = (*_TABLE_SUFFIXES, "txt", "json", "xml", "yaml", "yml", "lst", "list")
_AUXILIARY_STEM = re.compile(
    r"readme|licen[cs]e|submission|checksum|md5|sha\d|lemma", re.IGNORECASE
)
#: These are distributed with further lists, such as COCO's instances.
_LAYOUTS_WITH_EXTRAS = ("CUB", "COCO", "Karpathy", "Flickr8k")
_MAX_SCANNED_BYTES = 2**20
_MAX_SCANNED_FILES = 64


def is_auxiliary_file(name: str) -> bool:
    """Return whether `name` is a file that may name images without annotating them."""
    return bool(_AUXILIARY_STEM.search(get_stem(name)))


def list_mentioned_images(location: Location, name: str) -> list[str]:
    """Return the image file names that occur in the first megabyte of the file `name`."""
    content = b""
    with suppress(OSError):
        if (path := location.root / name).is_file():
            with path.open("rb") as file:
                content = file.read(_MAX_SCANNED_BYTES)
    text = content.decode(errors="replace").replace("\0", "")
    if len(text.split()) == len(re.findall(r"(?m)^[^\s,;|\"<]+\r?$", text)):
        return []  # one name per line, which annotates nothing
    fields = {*re.split(r"""[\r\n\t,;|"'/\\<>#=:]""", text), *re.split(r"[\s/]", text)}
    return sorted(fields.intersection(map(posixpath.basename, location.images)))


def _is_empty_table(location: Location, name: str) -> bool:
    """Return whether `name` is blank, or a table that has only its header."""
    with suppress(OSError):
        if (path := location.root / name).is_file() and path.stat().st_size < 1024:
            max_line_count = 1 if get_suffix(name) in ("csv", "tsv") else 0
            return len(path.read_bytes().strip().splitlines()) <= max_line_count
    return False


def check_unused_annotations(catalogue: Catalogue, location: Location, unused: list[str]) -> None:
    """Raise if one of the `unused` files names several images."""
    candidates = [n for n in unused if get_suffix(n) in _SUFFIXES and not is_auxiliary_file(n)]
    sidecars = set(list_sidecar_files(location, _SUFFIXES)) if candidates else set()
    for name in [name for name in candidates if name not in sidecars][:_MAX_SCANNED_FILES]:
        if _is_empty_table(location, name):
            catalogue.notes.append(f"Not used, since it has no rows: {name}.")
        if len(images := list_mentioned_images(location, name)) < 2:
            continue
        if catalogue.layout in _LAYOUTS_WITH_EXTRAS and get_suffix(name) not in _TABLE_SUFFIXES:
            catalogue.notes.append(f"Not used, although it names images: {name}.")
            continue
        raise GentkError(
            f"{location.root / name} names images ({format_list(images, 3)}), but is not used: "
            f"its syntax is invalid, its format is unknown, or another file provides the "
            "annotations. Pass --files "
            f"'ignore={name}' to continue without it, or --files 'table={name}' to read it."
        )
