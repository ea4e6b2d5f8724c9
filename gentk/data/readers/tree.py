"""Splits and class labels from the directories of an image tree."""

import posixpath
from collections import defaultdict
from collections.abc import Collection
from itertools import takewhile
from typing import cast

from gentk.data.location import Location
from gentk.data.names import parse_split_name
from gentk.data.readers.grouping import Grouping, group_images
from gentk.data.readers.patterns import group_by_patterns, parse_file_patterns
from gentk.data.readers.sidecars import read_text_files
from gentk.data.readers.version1.sidecars import IMAGE_DIRECTORY_PATTERN, attach_image_sidecars
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, File, Picture, Record, format_list
from gentk.data.text import split_lines


def index_image_tree(
    location: Location, reading: Reading, layout: str
) -> tuple[Catalogue, str | None]:
    """Return a record per group of joined files, and the error if their roles are unknown."""
    catalogue, error = Catalogue(layout, []), None
    if reading.reader_version == 1:
        images = (Picture(File(location.root, name)) for name in location.images)
        catalogue.records = [Record(image.stored.name, {"image": image}) for image in images]
        attach_image_sidecars(catalogue)
        directories = [posixpath.dirname(record.name) for record in catalogue.records]
    else:
        grouping = _get_grouping(location, reading)
        _add_groups(catalogue, grouping, location)
        directories, error = [group.directory for group in grouping.groups], grouping.error
    parsed = parse_directory_splits(
        _get_significant_components(set(directories)), catalogue.notes, location.reader_version
    )
    for record, directory in zip(catalogue.records, directories, strict=True):
        split, classes = parsed[directory]
        record.split = record.split or split
        if classes:
            record.cells.setdefault("label", classes[0])
        if len(classes) > 1:
            record.cells["folder"] = "/".join(classes)
    return catalogue, error


def _get_grouping(location: Location, reading: Reading) -> Grouping:
    """Return the grouping, computed once for all the readers that inspect `location`."""
    key = ("grouping", reading.pairs)
    if key not in location.cache:
        explicit = group_by_patterns(location, parse_file_patterns(reading.files))
        location.cache[key] = explicit or group_images(location, reading)
    return cast(Grouping, location.cache[key])


def _add_groups(catalogue: Catalogue, grouping: Grouping, location: Location) -> None:
    catalogue.skipped += grouping.skipped
    catalogue.notes += grouping.notes
    caption_files = [
        group.files["captions"] for group in grouping.groups if "captions" in group.files
    ]
    texts = read_text_files(catalogue, location, caption_files)
    catalogue.used.update(caption_files)
    for group in grouping.groups:
        cells: dict[str, object] = {
            column: split_lines(texts.get(name, ""))
            if column == "captions"
            else Picture(File(location.root, name))
            for column, name in group.files.items()
        }
        cells |= group.tags
        if split := parse_split_name(group.tags.get("split", "")):
            del cells["split"]
        catalogue.records.append(Record(next(iter(group.files.values())), cells, split))


def parse_directory_splits(
    directories: dict[str, list[str]], notes: list[str], reader_version: int
) -> dict[str, tuple[str | None, list[str]]]:
    """Map every directory, given as components, to its split and its class components."""
    levels = zip(*directories.values(), strict=False)
    common_depth = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, levels))
    level = _find_split_level(directories.values(), common_depth, notes, reader_version)
    parsed: dict[str, tuple[str | None, list[str]]] = {}
    for name, parts in directories.items():
        split = parse_split_name(parts[level]) if level is not None and level < len(parts) else None
        rest = [
            part
            for index, part in enumerate(parts)
            if index >= common_depth and (index != level or not split)
        ]
        parsed[name] = split, rest
    return parsed


def _get_significant_components(directories: Collection[str]) -> dict[str, list[str]]:
    """Omit an `images/` without siblings. Next to `drawings/`, `photos/` is a class."""
    paths = {directory: tuple(filter(None, directory.split("/"))) for directory in directories}
    children = defaultdict(set)
    for parts in paths.values():
        for index, part in enumerate(parts):
            children[parts[:index]].add(part)
    return {
        directory: [
            part
            for index, part in enumerate(parts)
            if len(children[parts[:index]]) > 1 or not IMAGE_DIRECTORY_PATTERN.fullmatch(part)
        ]
        for directory, parts in paths.items()
    }


def _find_split_level(
    paths: Collection[list[str]], common_depth: int, notes: list[str], reader_version: int
) -> int | None:
    """Return the depth whose directories are splits. One `test` among other names is a class."""
    for level in range(max(map(len, paths), default=0)):
        deep = [parts for parts in paths if level < len(parts)]
        names = {parts[level] for parts in deep}
        named = {name for name in names if parse_split_name(name)}
        if level > common_depth:  # class/split, which holds only if every image follows it
            if len(named) > 1 and named == names and len(deep) == len(paths):
                return level
        elif named:
            hold_classes = all(len(parts) > level + 1 for parts in deep if parts[level] in named)
            are_splits = hold_classes or (
                reader_version > 1 and len(set(map(parse_split_name, named))) > 1
            )
            if named == names or len(named) > 2 or (len(named) == 2 and are_splits):
                return level
            notes.append(
                "Read as classes, not splits, because other directories stand beside them: "
                f"{format_list(sorted(named))}."
            )
    return None
