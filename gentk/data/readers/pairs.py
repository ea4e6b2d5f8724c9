"""Pairs in two directories, joined by name: `trainA` and `trainB`, or `input` and `target`."""

import re
from collections import Counter

from gentk.data.columns import infer_column
from gentk.data.location import Location
from gentk.data.names import get_stem, normalize_path, parse_split_name
from gentk.data.readers.patterns import parse_file_patterns
from gentk.data.readers.sidecars import attach_text_sidecars
from gentk.data.readers.tree import index_image_tree, parse_directory_splits
from gentk.data.reading import Reading
from gentk.data.records import IMAGE_COLUMNS, Catalogue, File, Picture, Record, Skipped
from gentk.errors import GentkError

_PAIR_COLUMNS = ("source", "target")


def read_pair_directories(location: Location, reading: Reading) -> Catalogue | None:
    if reading.pairs != "auto" or location.is_single_file:
        return None
    if any(pattern.column in IMAGE_COLUMNS for pattern in parse_file_patterns(reading.files)):
        return None
    directories = {name.rpartition("/")[0] for name in location.images}
    roles = {
        directory: role for directory in directories if (role := _parse_pair_directory(directory))
    }
    if {column for column, _ in roles.values()} != set(_PAIR_COLUMNS) or _are_class_directories(
        directories, roles
    ):
        return None
    catalogue = Catalogue("A and B folders", [])
    parsed_directories = parse_directory_splits(
        {directory: rest for directory, (_, rest) in roles.items()},
        catalogue.notes,
        reading.reader_version,
    )
    rows: dict[object, Record] = {}
    for name in location.images:
        directory = name.rpartition("/")[0]
        if directory not in roles:
            catalogue.skipped.append(Skipped(name, "is in neither directory of the pair"))
            continue
        column, (split, classes) = roles[directory][0], parsed_directories[directory]
        key = (split, *classes, re.sub(r"[-_][ab]$", "", normalize_path(get_stem(name))))
        record = rows.setdefault(key, Record(name, {}, split))
        if column in record.cells:
            catalogue.skipped.append(Skipped(name, f"has the name of another {column}"))
        else:
            record.cells[column] = Picture(File(location.root, name))
            record.name = name if column == "source" else record.name
    _add_complete_pairs(catalogue, list(rows.values()), location.spec)
    if reading.reader_version > 1 and catalogue.skipped:
        # The general join also matches names with affixes, and adds masks and depth.
        tree, _ = index_image_tree(location, reading, "")
        has_pairs = bool(tree.records) and "target" in tree.records[0].cells
        if has_pairs and len(tree.skipped) < len(catalogue.skipped):
            return None
    if not catalogue.records:
        raise GentkError(next(iter(catalogue.split_errors.values())))
    if reading.reader_version > 1:
        attach_text_sidecars(catalogue, location)
    return catalogue


def _parse_pair_directory(directory: str) -> tuple[str, list[str]] | None:
    """Return the pair column that `directory` holds, and its other path components."""
    parts = directory.split("/")
    for index, part in enumerate(parts):
        joined = re.fullmatch(r"(.+?)[-_ ]?([ab])", part, re.IGNORECASE)
        split, word = joined.groups() if joined and parse_split_name(joined[1]) else ("", part)
        if (column := infer_column(word.lower().removesuffix("s"), is_image=True)) in _PAIR_COLUMNS:
            return str(column), [*parts[:index], *filter(None, [split]), *parts[index + 1 :]]
    return None


def _are_class_directories(directories: set[str], roles: dict[str, tuple[str, list[str]]]) -> bool:
    """Return whether A and B are two of several classes, as in an alphabet."""
    others = {directory.rpartition("/")[0] for directory in directories - roles.keys() if directory}
    return any(
        directory.rpartition("/")[0] in others
        and not parse_split_name(directory.rpartition("/")[2][:-1].rstrip("-_ "))
        for directory in roles
    )


def _add_complete_pairs(catalogue: Catalogue, records: list[Record], source: str) -> None:
    """Add the complete pairs of every split in which at least half of the names match."""
    counts = Counter((record.split, column) for record in records for column in record.cells)
    paired = Counter(record.split for record in records if len(record.cells) == 2)
    for split in dict.fromkeys(record.split for record in records):
        min_count = min(counts[split, column] for column in _PAIR_COLUMNS)
        if not paired[split] or 2 * paired[split] < min_count:
            catalogue.split_errors[split or "train"] = (
                f"The {split + ' ' if split else ''}directories of {source} are unpaired: "
                f"{paired[split]} of their file names match. Give both images of a pair one "
                "name, describe the names with --files, or read classes with --pairs none."
            )
    for record in records:
        is_unpaired = (record.split or "train") in catalogue.split_errors
        if len(record.cells) == 2 and not is_unpaired:
            catalogue.records.append(record)
        else:
            reason = (
                "is in unpaired directories" if is_unpaired else "is unpaired: no file has its name"
            )
            catalogue.skipped += [
                Skipped(cell.stored.name, reason) for cell in record.cells.values()
            ]
    catalogue.notes += catalogue.split_errors.values()
