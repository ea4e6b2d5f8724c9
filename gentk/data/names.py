"""Parsing of file and directory names: sort order, splits and tags."""

import re
import unicodedata
from collections.abc import Sequence

from gentk.data.records import Record
from gentk.errors import GentkError

SPLITS = ("train", "validation", "test")
_SPLIT = re.compile(
    r"(?:(?P<train>train|training|restval)|(?P<validation>val|valid|validation|dev)"
    r"|(?P<test>test|testing))(?:[-_ ]?(?:\d{4}|set|data|images))?",
    re.IGNORECASE,
)


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a case-insensitive sort key that orders `2.png` before `10.png`."""
    pieces = re.split(r"(\d{1,99})", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def normalize_path(name: str) -> str:
    """Return `name` in NFC, case-folded and with forward slashes."""
    return unicodedata.normalize("NFC", name).casefold().replace("\\", "/")


def get_stem(name: str) -> str:
    """Return the last component of the path `name`, without its suffix."""
    last = name.rpartition("/")[2]
    return last.rpartition(".")[0] or last


def get_suffix(name: str) -> str:
    """Return the lowercase suffix of `name`, without the dot."""
    _, dot, suffix = name.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def parse_split_name(word: str) -> str | None:
    """Return the standard split name for `word`: `val2017` has one, `train_station` has none."""
    match = _SPLIT.fullmatch(word.strip())
    return match.lastgroup if match else None


def parse_file_split(name: str) -> str | None:
    """Return the split of a file such as `birds_train.csv` or `test-00000-of-00002.parquet`."""
    suffix_pattern = (
        r"([-_.](data|set|images|labels|captions|annotations|metadata))?([-_]?\d+(-of-.*)?)?$"
    )
    return parse_split_name(
        re.split(r"[-_. ]", re.sub(suffix_pattern, "", get_stem(name).lower()))[-1]
    )


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """Compile a template such as `obj{identity}__{view}`, or a regex with named groups."""
    expression = pattern
    if "(?P<" not in pattern:
        pieces = re.split(r"\{(\w*)\}", pattern)
        pieces[::2] = [re.escape(text).replace(r"\*", "[^/]*") for text in pieces[::2]]
        pieces[1::2] = [f"(?P<{tag}>[^/]+?)" if tag else "[^/]+?" for tag in pieces[1::2]]
        expression = "".join(pieces)
    try:
        compiled = re.compile(expression, re.IGNORECASE)
    except re.error as error:
        raise GentkError(f"--name-pattern {pattern} is not valid: {error.msg}.") from error
    if not compiled.groupindex:
        raise GentkError(f"--name-pattern {pattern} names no tag. Write one as {{view}}.")
    return compiled


def match_name_tags(name: str, pattern: re.Pattern[str]) -> dict[str, str] | None:
    """Match `pattern` against the trailing components of `name`, with or without the suffix."""
    parts = name.split("/")
    for start in reversed(range(len(parts))):
        for last in (get_stem(name), parts[-1]):
            if match := pattern.fullmatch("/".join([*parts[start:-1], last])):
                return match.groupdict()
    return None


def add_name_tags(records: Sequence[Record], pattern: str) -> list[str]:
    """Add the tags that `pattern` extracts from record names, and return the unmatched names."""
    compiled, unmatched = compile_pattern(pattern), []
    for record in records:
        if tags := match_name_tags(record.name, compiled):
            record.cells.update(tags)
        else:
            unmatched.append(record.name)
    if len(unmatched) == len(records):
        raise GentkError(f"--name-pattern {pattern} fits no file. Names look like {unmatched[0]}.")
    return unmatched
