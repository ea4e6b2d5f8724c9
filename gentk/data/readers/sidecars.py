"""Text files that belong to one image each: captions and class labels."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from gentk.data.columns import infer_column
from gentk.data.location import IMAGE_SUFFIXES, Location
from gentk.data.names import get_stem, get_suffix, normalize_path
from gentk.data.readers.roles import is_role_directory, parse_directory_name
from gentk.data.readers.version1 import sidecars as version1
from gentk.data.records import Catalogue, Record, Skipped, format_list
from gentk.data.text import read_texts, split_lines
from gentk.errors import GentkError

_SUFFIXES = ("txt", "caption", "cls", "json")
_CAPTION_WORD = r"(captions?|texts?|text_c10|txt|prompts?|descriptions?|desc)"
_CAPTION_AFFIX = re.compile(rf"^{_CAPTION_WORD}[-_.]|[-_.]{_CAPTION_WORD}$")
_NUMERIC_FIELD = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)


def list_sidecar_files(location: Location, suffixes: Sequence[str] = _SUFFIXES) -> list[str]:
    """Return the text files that have the stem of an image."""
    if not (texts := location.filter_files(*suffixes)):
        return []
    stems = {get_stem(normalize_path(name)) for name in location.images}
    return [name for name in texts if not stems.isdisjoint(_list_stems(name))]


def attach_text_sidecars(catalogue: Catalogue, location: Location) -> None:
    """Add the captions and labels from the text files that share a record's stem, in any tree."""
    if location.reader_version == 1:
        version1.attach_captions(catalogue, location)
        return
    if any("captions" in record.cells for record in catalogue.records):
        return  # from `--files`
    names = [name for name in list_sidecar_files(location) if name not in catalogue.used]
    contents = read_text_files(catalogue, location, names)
    cells_by_column: dict[str, dict[str, object]] = defaultdict(dict)
    numeric_names = _find_numeric_files(contents)
    for name, text in contents.items():
        if get_suffix(name) == "json":
            for column, cell in _parse_json_cells(text):
                cells_by_column[f"json {column}"][name] = cell
        elif get_suffix(name) == "cls":
            cells_by_column["label"][name] = text.strip()
        elif name not in numeric_names:
            cells_by_column["captions"][name] = split_lines(text)
    if numeric_names:
        catalogue.notes.append(
            f"Not read as captions, since they hold numbers: {format_list(numeric_names, 3)}."
        )
    for source_column, cells in cells_by_column.items():
        column = source_column.removeprefix("json ")
        if column != source_column and column in cells_by_column:
            continue  # img2dataset repeats the caption in the JSON file
        matches = _match_files(catalogue.records, list(cells), location)
        for record in catalogue.records:
            if record.name in matches:
                record.cells[column] = cells[matches[record.name]]
        catalogue.used.update(matches.values())
        _check_unjoined(catalogue, location, cells, set(matches.values()))
    if caption_names := catalogue.used.intersection(cells_by_column["captions"]):
        directories = {name.rpartition("/")[0] for name in caption_names}
        catalogue.skipped += [
            Skipped(name, "has no image of the same name")
            for name in location.filter_files("txt", "caption")
            if name not in catalogue.used
            and name not in numeric_names
            and name.rpartition("/")[0] in directories
            and get_stem(name).lower() not in ("readme", "license")
        ]


def read_text_files(
    catalogue: Catalogue, location: Location, names: Sequence[str]
) -> dict[str, str]:
    """Return the text of the readable `names`, and add the others to `catalogue.skipped`."""
    paths = [location.root / name for name in names]
    results, contents = read_texts(paths), {}
    for name, path in zip(names, paths, strict=True):
        if isinstance(result := results[path], GentkError):
            catalogue.used.add(name)
            catalogue.skipped.append(
                Skipped(name, str(result).removeprefix(f"{path} ").rstrip("."))
            )
        else:
            contents[name] = result
    return contents


def _list_stems(name: str) -> list[str]:
    """Return the image stems that `name` may denote: `a.txt`, `a.jpg.txt`, `a_caption.txt`."""
    stem = get_stem(normalize_path(name))
    stripped = (
        get_stem(stem) if get_suffix(stem) in IMAGE_SUFFIXES else _CAPTION_AFFIX.sub("", stem)
    )
    return [stem] if stripped == stem else [stem, stripped]


def _find_numeric_files(contents: dict[str, str]) -> dict[str, None]:
    """Return the files of the directories in which most files hold boxes or other numbers."""

    def is_numeric(text: str) -> bool:
        fields = re.findall(r"[^\s,;\[\]()]+", text[:4096])
        numeric_count = sum(bool(_NUMERIC_FIELD.fullmatch(field)) for field in fields)
        # KITTI's and DOTA's boxes include a class name.
        return numeric_count == len(fields) or numeric_count >= max(4, 0.6 * len(fields))

    texts = {n: text for n, text in contents.items() if get_suffix(n) in ("txt", "caption")}
    votes: Counter[str] = Counter()
    for name, text in texts.items():
        if text.strip():
            votes[name.rpartition("/")[0]] += 1 if is_numeric(text) else -1
    return dict.fromkeys(name for name in texts if votes[name.rpartition("/")[0]] > 0)


def _parse_json_cells(text: str) -> Iterator[tuple[str, object]]:
    with suppress(ValueError, AttributeError, RecursionError):
        for key, cell in json.loads(text).items():
            column = infer_column(key, is_image=False)
            if column == "captions" or (column == "label" and isinstance(cell, str | int)):
                yield column, cell


@lru_cache(maxsize=4096)
def _parse_directory(directory: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the split of `directory`, and its components that name neither split nor role."""
    splits, components = [], []
    for component in filter(None, directory.split("/")):
        split, words = parse_directory_name(component)
        splits.append(split)
        is_role = is_role_directory(component, only_certain=True)
        if words and not is_role and not re.fullmatch(_CAPTION_WORD, "_".join(words)):
            components.append(normalize_path(component))
    return next(filter(None, splits), None), tuple(components)


def _match_files(records: Sequence[Record], names: list[str], location: Location) -> dict[str, str]:
    """Map record names to text files: beside the image, then by ever fewer shared directories."""
    siblings = {
        f"{name.rpartition('/')[0]}/{stem}": name for name in names for stem in _list_stems(name)
    }
    matches = {}
    for record in records:
        file_name = normalize_path(record.name).rpartition("/")[2]
        directory = record.name.rpartition("/")[0]
        name = siblings.get(f"{directory}/{file_name}")
        if name := name or siblings.get(f"{directory}/{get_stem(file_name)}"):
            matches[record.name] = name
    # A file in an image directory never belongs to the equally named image of another class.
    image_directories = {name.rpartition("/")[0] for name in location.images}
    texts = [name for name in names if name.rpartition("/")[0] not in image_directories]
    images = list(dict.fromkeys(record.name for record in records))
    max_depth = max((name.count("/") for name in texts), default=-1)
    for depth in range(max_depth, -1, -1):
        for uses_split in (True, False):
            consumed = set(matches.values())
            candidates: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
            for name in (*images, *texts):
                is_text = get_suffix(name) in _SUFFIXES
                if name not in consumed and name not in matches:
                    split, components = _parse_directory(name.rpartition("/")[0])
                    stems = _list_stems(name) if is_text else [get_stem(normalize_path(name))]
                    for stem in stems:
                        key = (uses_split and split, components[-depth:] if depth else (), stem)
                        candidates[key][is_text].append(name)
            for image_names, text_names in candidates.values():
                is_unique = len(image_names) == len(text_names) == 1
                if is_unique and _are_compatible(image_names[0], text_names[0]):
                    matches[image_names[0]] = text_names[0]
    return matches


def _are_compatible(image: str, text: str) -> bool:
    """Return whether the two paths name neither different splits nor different classes."""
    (image_split, image_path), (text_split, text_path) = (
        _parse_directory(name.rpartition("/")[0]) for name in (image, text)
    )
    if image_split and text_split and image_split != text_split:
        return False
    return min(len(image_path), len(text_path)) < 2 or image_path[-1] == text_path[-1]


def _check_unjoined(
    catalogue: Catalogue, location: Location, names: Collection[str], joined: set[str]
) -> None:
    stems = {get_stem(normalize_path(record.name)) for record in catalogue.records}
    unjoined = [n for n in names if n not in joined and not stems.isdisjoint(_list_stems(n))]
    if len(unjoined) >= max(2, len(joined) // 2, len(stems) // 2):
        raise GentkError(
            f"{len(unjoined):,} text files in {location.spec} have the names of images, but no "
            f"unique match: {format_list(unjoined, 4)}. Select them as in --files "
            "'image=img/{id}.jpg' --files 'captions=text/{id}.txt', or exclude some with "
            "--files 'ignore=PATTERN'."
        )
