"""Reading the images that lie outside the subdirectories that a source's tables describe."""

import posixpath
from dataclasses import replace
from pathlib import PurePosixPath

from gentk.data.location import Location
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, File, Picture, Record


def split_off_remainder(catalogue: Catalogue, location: Location) -> Location | None:
    """Return the files beyond the scope of `catalogue.tables`, if they include skipped images.

    Those files are removed from `catalogue.skipped`, since another reader accounts for them.
    """
    scopes = {posixpath.dirname(table) for table in catalogue.tables}
    if location.is_single_file or not scopes or "" in scopes or not catalogue.skipped:
        return None

    def is_in_scope(name: str) -> bool:
        return any(str(parent) in scopes for parent in PurePosixPath(name).parents)

    row_files = [_get_file_names(record) for record in catalogue.records]
    if not any(row_files) and _has_dataset_card(location):
        return None  # a clone of a Hub dataset, whose loose images illustrate the card
    primary_files = [names[0] for names in row_files if names]
    if not all(map(is_in_scope, primary_files)):  # as in `annotations/` beside `images/`
        paths = [name.lstrip("/") for name in (*catalogue.tables, *primary_files)]
        scopes = {posixpath.commonpath(paths) or "."}
    consumed = catalogue.used.union(*row_files)
    files = [name for name in location.files if name not in consumed and not is_in_scope(name)]
    remainder = replace(location, files=files)
    if {entry.file for entry in catalogue.skipped}.isdisjoint(remainder.images):
        return None
    remaining_names = set(files)
    catalogue.skipped = [entry for entry in catalogue.skipped if entry.file not in remaining_names]
    return remainder


def inherit_directory_labels(catalogue: Catalogue, location: Location, reading: Reading) -> None:
    """Label the rows of a remainder by the class directories of the complete `location`."""
    from gentk.data.readers.tree import index_image_tree

    if catalogue.layout == "image folder":
        tree = {r.name: r for r in index_image_tree(location, reading, "")[0].records}
        for record in catalogue.records:
            if record.name in tree and (label := tree[record.name].cells.get("label")):
                record.cells.setdefault("label", label)


def _get_file_names(record: Record) -> list[str]:
    stored = (cell.stored for cell in record.cells.values() if isinstance(cell, Picture))
    names = [file.name for file in stored if isinstance(file, File)]
    return sorted(names, key=lambda name: name != record.name)


def _has_dataset_card(location: Location) -> bool:
    cards = (
        name for name in location.filter_files("md") if posixpath.basename(name) == "README.md"
    )
    return any((location.root / name).read_bytes().startswith(b"---") for name in cards)
