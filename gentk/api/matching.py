"""Reading generated captions, and matching generated rows to real ones by file name."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from gentk.data.columns import infer_column, normalize_header
from gentk.data.names import get_stem, get_suffix, normalize_path
from gentk.data.readers.tables import read_table
from gentk.data.text import read_text
from gentk.errors import GentkError

_TABLE_SUFFIXES = ("csv", "tsv", "jsonl", "json")
_NAME_HEADERS = ("input", "image_id", "id")


def read_caption_table(path: Path) -> dict[str, list[str]] | None:
    """Return image name -> captions, or None unless `path` is a table with captions."""
    if not (path.is_file() and get_suffix(path.name) in _TABLE_SUFFIXES):
        return None
    captions: dict[str, list[str]] = {}
    for index, row in enumerate(_read_rows(path), 1):
        name_headers = [*_NAME_HEADERS, *(key for key in row if infer_column(key, True) == "image")]
        name = next((row[key] for key in name_headers if row.get(key) is not None), None)
        cells = [cell for key, cell in row.items() if infer_column(key, False) == "captions"]
        if not (captions or cells):
            return None
        if name is None or not cells:
            raise GentkError(f"{path}, row {index}, needs a file_name or image_id, and a caption.")
        values = (item for cell in cells for item in (cell if isinstance(cell, list) else [cell]))
        captions.setdefault(str(name), []).extend([str(item) for item in values if item] or [""])
    return captions or None


def _read_rows(path: Path) -> Iterable[dict[str, Any]]:
    """A .json file is a list of rows, as COCO's results are."""
    if get_suffix(path.name) != "json":
        return read_table(path)
    try:
        rows = json.loads(read_text(path))
        return [{normalize_header(key): cell for key, cell in row.items()} for row in rows]
    except (ValueError, AttributeError, TypeError, RecursionError) as error:
        raise GentkError(
            f'{path} is not a JSON list of rows such as {{"image_id": 42, "caption": "a dog"}}.'
        ) from error


def match_names(names: Sequence[str], real_names: Sequence[str], real_label: str) -> list[int]:
    """Return the index in `real_names` for every name. Raise for none or several candidates.

    Suffixes and letter case are ignored. The longest common run of trailing path components
    decides, and an integer also matches a stem that ends with it, as COCO's image ids do.
    """
    indices_by_key: dict[tuple[str, ...] | int, list[int]] = defaultdict(list)
    for index, name in enumerate(real_names):
        for key in _list_path_keys(name):
            indices_by_key[key].append(index)
        if digits := re.search(r"(?<!\d)\d{1,30}$", get_stem(name)):
            indices_by_key[int(digits[0])].append(index)
    indices = []
    for name in names:
        image_ids = [int(name)] if re.fullmatch(r"\d{1,30}", name) else []
        keys: list[tuple[str, ...] | int] = [*_list_path_keys(name), *image_ids]
        candidates = next((indices_by_key[key] for key in keys if key in indices_by_key), [])
        if not candidates:
            raise GentkError(
                f"{name} matches no file name in {real_label}. Give the --real and --split that"
                " it was generated from."
            )
        if len(candidates) > 1:
            raise GentkError(
                f"{name} matches both {real_names[candidates[0]]} and {real_names[candidates[1]]}"
                f" in {real_label}. Give one --split, or name it with its directory."
            )
        indices += candidates
    return indices


def _list_path_keys(name: str) -> list[tuple[str, ...]]:
    """Return the trailing components of `name` without its suffix, longest first."""
    path = normalize_path(name)
    parts = (*path.split("/")[:-1], get_stem(path))
    return [parts[start:] for start in range(len(parts))]
