"""Joining the image files that form one row: an image and its mask, or the two of a pair."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from gentk.data.location import Location
from gentk.data.names import get_stem, parse_split_name
from gentk.data.readers.assignment import Assignment, assign_columns
from gentk.data.readers.probing import PixelProber, PixelType
from gentk.data.readers.roles import (
    find_role,
    has_certain_word,
    is_role_directory,
    parse_directory_name,
    split_tokens,
)
from gentk.data.readers.series import Series, iterate_decompositions
from gentk.data.reading import Reading
from gentk.data.records import Skipped, format_list

_FILES_HINT = (
    "Describe the layout with --files, as in --files 'image=img/{id}.jpg' --files "
    "'mask=gt/{id}_m.png' (or source= and target=), or pass --pairs none to read every file "
    "as a separate image."
)
_MAX_PROBED_DIRECTORIES = 8


@dataclass(slots=True)
class FileGroup:
    """The files of one row by column, the primary one first."""

    files: dict[str, str]
    directory: str  # the directory from which the row's split and class are parsed
    tags: dict[str, str] = field(default_factory=dict)


@dataclass
class Grouping:
    groups: list[FileGroup]
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: str | None = None  # to raise unless an annotation file determines the roles


def group_images(location: Location, reading: Reading) -> Grouping:
    """Return the rows of `location.images`, under the decomposition that joins the most files."""
    prober = PixelProber(location.root)
    # With `--pairs none`, only a role word joins files, and never as a pair.
    is_literal = reading.pairs == "none"
    best, best_count = None, 0
    for series in iterate_decompositions(location.images):
        if not (assignment := assign_columns(series, prober)):
            continue
        if assignment.unresolved and (is_literal or reading.name_pattern):
            continue
        if is_literal and (assignment.uses_pixels or "target" in assignment.columns.values()):
            continue
        # An assignment with unknown roles must not displace a complete one by a few files.
        count = assignment.count_joined_files() * (1 if assignment.unresolved else 2)
        if count > best_count:
            best, best_count = assignment, count
    if best and not best.unresolved:
        grouping = _apply_assignment(best, location.images)
    else:
        grouping = Grouping([_build_single_group(name) for name in location.images])
    if best and best.unresolved:
        listing = _format_series([*best.primaries, *best.columns, *best.unresolved])
        grouping.error = (
            f"Files in {location.spec} belong together, but their roles are unknown: {listing}. "
            + _FILES_HINT
        )
    elif not is_literal and (names := _find_unjoined_sidecars(grouping, prober)):
        grouping.error = (
            f"{len(names):,} files in {location.spec} appear to be masks or depth maps, but their "
            f"names match no image: {format_list(names, 3)}. {_FILES_HINT}"
        )
    elif (
        not best and not is_literal and (directories := _find_parallel_directories(location.images))
    ):
        grouping.notes.append(
            f"{directories[0]}/ and {directories[1]}/ have the same file names, but unrelated "
            "images, so they are separate rows. If they are pairs, pass --files."
        )
    return grouping


def infer_table_columns(location: Location, columns: Sequence[Sequence[str]]) -> list[str] | None:
    """Return the standard column for every list of file names in a table without a header."""
    all_series = [
        Series(
            tuple(_find_common_words(name.rpartition("/")[0] for name in names)),
            tuple(_find_common_words(map(get_stem, names))),
            dict(enumerate(names)),
        )
        for names in columns
    ]
    assignment = assign_columns(all_series, PixelProber(location.root), is_joined=True)
    if not assignment or len(assignment.columns) != len(columns) - 1:
        return None
    primary_column = "source" if "target" in assignment.columns.values() else "image"
    return [assignment.columns.get(series, primary_column) for series in all_series]


def _find_common_words(texts: Iterable[str]) -> set[str]:
    return set.intersection(*(set(split_tokens(text)) for text in texts))


def _build_single_group(name: str) -> FileGroup:
    return FileGroup({"image": name}, name.rpartition("/")[0])


def _apply_assignment(assignment: Assignment, names: Sequence[str]) -> Grouping:
    grouping = Grouping([])
    is_paired = "target" in assignment.columns.values()
    primary_column = "source" if is_paired else "image"
    groups: dict[str, FileGroup] = {}
    groups_by_key = defaultdict(list)
    for series in assignment.primaries:
        # Several series without a role word are classes, which their directories must keep.
        has_role = len(assignment.primaries) == 1 or find_role(series.directory_words)
        for key, name in series.files.items():
            directory = name.rpartition("/")[0]
            if has_role:
                directory = _remove_series_words(directory, series.directory_words)
            groups[name] = FileGroup({primary_column: name}, directory)
            groups_by_key[key].append(groups[name])
    for series, column in assignment.columns.items():
        for key, name in series.files.items():
            if key not in groups_by_key:
                reason = f"is a {column} with no {primary_column} of its name"
                grouping.skipped.append(Skipped(name, reason))
            for group in groups_by_key.get(key, ()):
                if group.files.setdefault(column, name) != name:
                    reason = f"is a second {column} of {group.files[primary_column]}"
                    grouping.skipped.append(Skipped(name, reason))
    consumed = {n for s in (*assignment.columns, *assignment.extras) for n in s.files.values()}
    for name in names:
        if name in consumed:
            continue
        group = groups.get(name) or _build_single_group(name)
        if is_paired and "target" not in group.files:
            grouping.skipped.append(Skipped(name, "is unpaired: no target has its name"))
        else:
            grouping.groups.append(group)
    leaves = {group.directory.rpartition("/")[2] for group in grouping.groups}
    if len(leaves) == len(groups) > 2 and all(any(map(str.isdigit, leaf)) for leaf in leaves):
        for group in grouping.groups:  # a numbered directory per row is not a class
            parent, _, last = group.directory.rpartition("/")
            group.directory = group.directory if parse_split_name(last) else parent
    if assignment.uses_pixels or is_paired:
        example = max(grouping.groups, key=lambda group: len(group.files))
        cells = ", ".join(f"{column}={name}" for column, name in example.files.items())
        grouping.notes.append(
            f"Joined files by name, as in {cells}; --files or --pairs none overrides this."
        )
    if assignment.extras:
        grouping.notes.append(f"Not loaded: {_format_series(assignment.extras)}.")
    return grouping


def _remove_series_words(directory: str, words: tuple[str, ...]) -> str:
    """Reduce `DIV2K_train_LR/X4` to `train`, given the series' `words`."""
    components = []
    for component in directory.split("/"):
        split, component_words = parse_directory_name(component)
        if not component_words or not set(component_words) <= set(words):
            components.append(component)
        elif split:
            components.append(split)
    return "/".join(components)


def _find_unjoined_sidecars(grouping: Grouping, prober: PixelProber) -> list[str]:
    """Return the files of a mask or depth directory that would otherwise be read as images."""
    names_by_directory = defaultdict(list)
    for group in grouping.groups:
        if name := group.files.get("image"):
            for component in set(name.split("/")[:-1]):
                names_by_directory[component].append(name)
    has_image_directory = any(
        is_role_directory(component, only_certain=True)
        and find_role(parse_directory_name(component)[1]) == "image"
        for component in names_by_directory
    )
    candidates = [
        (names, has_certain_word(words, role))
        for component, names in names_by_directory.items()
        if (role := find_role(words := parse_directory_name(component)[1]))
        in ("mask", "depth", "truth")
        and len(names) < len(grouping.groups)
    ]
    for names, is_certain in candidates[:_MAX_PROBED_DIRECTORIES]:
        if is_certain and has_image_directory:
            return names
        members = set(names)
        others = [n for g in grouping.groups if (n := next(iter(g.files.values()))) not in members]
        if prober.classify_files(names) > max(PixelType.GRAY, prober.classify_files(others)):
            return names
    return []


def _find_parallel_directories(names: Sequence[str]) -> list[str]:
    """Return the only two directories of `names` if they hold equal stems and are not splits."""
    stems = defaultdict(set)
    for name in names:
        stems[name.rpartition("/")[0]].add(get_stem(name))
    splits = {parse_directory_name(part)[0] for directory in stems for part in directory.split("/")}
    if len(stems) != 2 or len(splits - {None}) > 1:
        return []
    first, second = stems.values()
    return list(stems) if first == second and len(first) > 2 else []


def _format_series(all_series: Sequence[Series]) -> str:
    examples = ((next(iter(series.files.values())), len(series.files)) for series in all_series)
    return "; ".join(f"{file_count:,} like {name}" for name, file_count in examples)
