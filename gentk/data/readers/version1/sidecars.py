"""Sidecar files, which share an image's stem: captions, masks, depth and normals."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable

from gentk.data.location import Location
from gentk.data.names import get_stem, normalize_path
from gentk.data.records import Catalogue, Record, Skipped
from gentk.data.text import read_lines
from gentk.errors import GentkError

IMAGE_DIRECTORY_PATTERN = re.compile(
    r"(jpeg)?images?|imgs?|rgb|colou?rs?|photos|pictures", re.IGNORECASE
)
_CAPTION_DIRECTORY_PATTERN = re.compile(r"captions?|texts?|text_c10|txt")
_COLUMN_PATTERNS = {
    "depth": re.compile(r"depths?(_?maps?)?"),
    "normals": re.compile(r"normals?(_?maps?)?"),
    # Last, because `a_depth_map.png` ends like a mask too.
    "mask": re.compile(r"masks?|maps?|segs?|segmentations?|annotations|labels"),
}
_AMBIGUOUS_DIRECTORIES = {
    "mask",
    "normal",
    "map",
    "maps",
    "labels",
}  # beside `no_mask` or `pneumonia`


def attach_captions(catalogue: Catalogue, location: Location) -> None:
    """Add the lines of the `.txt` file with an image's stem, beside it or in `captions/`."""
    texts = [name for name in location.filter_files("txt", "caption") if name not in catalogue.used]
    by_name = {name.rpartition(".")[0]: name for name in texts}
    by_key = {_get_join_key(name, _CAPTION_DIRECTORY_PATTERN): name for name in texts}
    for record in catalogue.records if texts else ():
        text = by_name.get(record.name.rpartition(".")[0]) or by_name.get(record.name)
        if text := text or by_key.get(_get_join_key(record.name)):
            catalogue.used.add(text)
            try:
                record.cells["captions"] = read_lines(location.root / text)
            except GentkError as error:
                reason = str(error).removeprefix(f"{location.root / text} ").rstrip(".")
                catalogue.skipped.append(Skipped(text, reason))
    if not catalogue.used.isdisjoint(texts):
        catalogue.skipped += [
            Skipped(name, "has no image of the same name")
            for name in texts
            if name not in catalogue.used and get_stem(name).lower() not in ("readme", "license")
        ]


def attach_image_sidecars(catalogue: Catalogue) -> None:
    """Join `masks/a.png` or `a_mask.png` to `a.jpg`, and likewise depth and normals."""
    directories = {posixpath.dirname(record.name) for record in catalogue.records}
    marked: dict[str, list[Record]] = {}
    for column, pattern in _COLUMN_PATTERNS.items():
        inside = {
            name for name in directories if any(map(pattern.fullmatch, _get_components([name])))
        }
        suffix_pattern = re.compile(rf"[-_.]({pattern.pattern})\.\w+$", re.IGNORECASE)
        marked[column] = [
            record
            for record in catalogue.records
            if record.name.rpartition("/")[0] in inside or suffix_pattern.search(record.name)
        ]
    candidates = {record.name for records in marked.values() for record in records}
    owners = [record for record in catalogue.records if record.name not in candidates]
    consumed: set[str] = set()
    for column, records in marked.items():
        if records := [record for record in records if record.name not in consumed]:
            consumed.update(_attach_column(column, records, owners, catalogue.skipped))
    catalogue.records = [record for record in catalogue.records if record.name not in consumed]


def _attach_column(
    column: str, marked: list[Record], owners: list[Record], skipped: list[Skipped]
) -> list[str]:
    """Attach `marked` to `owners` as `column`, and return the consumed files.

    Nothing is attached if too few names match.
    """
    pattern = _COLUMN_PATTERNS[column]
    directories = {
        record.name: _get_components([posixpath.dirname(record.name)]) for record in marked
    }
    in_role_directory = {
        name for name, words in directories.items() if any(map(pattern.fullmatch, words))
    }
    is_ambiguous = any(words & _AMBIGUOUS_DIRECTORIES for words in directories.values())
    index = defaultdict(list)
    for owner in owners:
        index[_get_join_key(owner.name)].append(owner)
    if not is_ambiguous and len({key.partition("/")[0] for key in index}) == 1:
        # The images' own directory may have any name, where the other's leaves no doubt.
        index.update({key.partition("/")[2]: matching for key, matching in index.items()})
    for key, matching in list(index.items()):
        index.setdefault(_strip_affix(key, IMAGE_DIRECTORY_PATTERN), matching)
    matches = {}
    for record in marked:
        key = _get_join_key(record.name, pattern)
        keys = (key, _strip_affix(key, pattern), key.rpartition(".")[0])
        matches[record.name] = next(filter(None, map(index.get, filter(None, keys))), [])

    joined_count = sum(map(bool, matches.values()))
    owner_directories = _get_components({posixpath.dirname(owner.name) for owner in owners})
    is_certain = (
        in_role_directory
        and not is_ambiguous
        and any(map(IMAGE_DIRECTORY_PATTERN.fullmatch, owner_directories))
    )
    expected_count = min(len(owners), len(in_role_directory)) if in_role_directory else len(owners)
    if not is_certain and 2 * joined_count < max(1, expected_count):
        return []
    for record in marked:
        image_ref = record.cells["image"]
        for owner in matches[record.name]:
            if owner.cells.setdefault(column, image_ref) != image_ref:
                skipped.append(Skipped(record.name, f"is a second {column} of {owner.name}"))
        if not matches[record.name] and record.name in in_role_directory:
            skipped.append(Skipped(record.name, f"is a {column} with no image of its name"))
    return [name for name, matching in matches.items() if matching or name in in_role_directory]


def _get_components(directories: Iterable[str]) -> set[str]:
    return {part for directory in directories for part in normalize_path(directory).split("/")}


def _get_join_key(name: str, pattern: re.Pattern[str] = IMAGE_DIRECTORY_PATTERN) -> str:
    """Return the path of `name` without its suffix and without role directories."""
    *directories, last = normalize_path(name).split("/")
    components = [
        part
        for part in directories
        if not (pattern.fullmatch(part) or IMAGE_DIRECTORY_PATTERN.fullmatch(part))
    ]
    return "/".join([*components, get_stem(last)])


def _strip_affix(key: str, pattern: re.Pattern[str]) -> str:
    """Remove a prefix or suffix that matches `pattern`: `mask_7` and `7_mask` become `7`."""
    return re.sub(
        rf"(?:^|(?<=/))({pattern.pattern})[-_.](?!.*/)|[-_.]({pattern.pattern})$", "", key
    )
