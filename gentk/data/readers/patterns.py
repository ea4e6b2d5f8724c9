"""The `--files` option: explicit patterns for the files of every column."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from gentk.data.location import Location
from gentk.data.names import normalize_path, parse_split_name
from gentk.data.readers.grouping import FileGroup, Grouping
from gentk.data.readers.roles import parse_directory_name
from gentk.data.records import IMAGE_COLUMNS, Skipped, format_list
from gentk.errors import GentkError

_KEYS = (*IMAGE_COLUMNS, "captions", "table", "ignore")
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "{}": "[^/]+?"}


@dataclass(frozen=True)
class FilePattern:
    """A `--files` value. It matches the trailing components of a path."""

    flag: str
    column: str
    expressions: tuple[re.Pattern[str], ...]  # `{id}` within one component, then across several
    split: str | None  # from a literal directory such as `train_img/`
    literal_length: int

    def match_name(self, name: str) -> dict[str, str] | None:
        matches = (expression.fullmatch(name) for expression in self.expressions)
        return next((match.groupdict("") for match in matches if match), None)


def parse_file_patterns(flags: Sequence[str]) -> list[FilePattern]:
    """Parse values of the form `COLUMN=PATTERN`, the most specific pattern first."""
    return sorted(map(_parse_flag, flags), key=lambda pattern: -pattern.literal_length)


def filter_location(location: Location, patterns: Sequence[FilePattern]) -> Location:
    """Return `location` without the files of `ignore` patterns. Every pattern must match."""
    for pattern in patterns:
        if not any(pattern.match_name(name) is not None for name in location.files):
            raise GentkError(
                f"--files {pattern.flag} matches no file of {location.spec}. "
                f"Its files are: {format_list(location.files, 5)}."
            )
    if not (ignored := set(match_files(location.files, patterns, "ignore"))):
        return location
    return replace(location, files=[name for name in location.files if name not in ignored])


def match_files(names: Sequence[str], patterns: Sequence[FilePattern], column: str) -> list[str]:
    """Return those of `names` that a pattern for `column` matches."""
    selected = [pattern for pattern in patterns if pattern.column == column]
    return [name for name in names if any(p.match_name(name) is not None for p in selected)]


def group_by_patterns(location: Location, patterns: Sequence[FilePattern]) -> Grouping | None:
    """Return one row per file of the primary column, or None if no pattern names a column."""
    patterns = [pattern for pattern in patterns if pattern.column not in ("table", "ignore")]
    if not patterns:
        return None
    columns = [c for c in _KEYS if any(pattern.column == c for pattern in patterns)]
    if columns == ["captions"]:
        raise GentkError("--files captions=PATTERN also needs --files image=PATTERN.")
    grouping, images = Grouping([]), set(location.images)
    matches: dict[str, list[tuple[str, dict[str, str]]]] = {column: [] for column in columns}
    for name in location.files:
        for pattern in patterns:
            is_eligible = (pattern.column == "captions") != (name in images)
            if is_eligible and (fields := pattern.match_name(name)) is not None:
                if split := parse_split_name(fields.get("split", "")) or pattern.split:
                    fields["split"] = split
                matches[pattern.column].append((name, fields))
                break
        else:
            if name in images:
                grouping.skipped.append(Skipped(name, "matches no --files pattern"))
    for name, fields in matches[columns[0]]:
        path = fields["_prefix"] + fields.get("id", "")
        tags = {tag: value for tag, value in fields.items() if tag not in ("_prefix", "id")}
        grouping.groups.append(FileGroup({columns[0]: name}, path.rpartition("/")[0], tags))
    for column in columns[1:]:
        _join_column(grouping, matches[columns[0]], column, matches[column])
    return grouping


def _join_column(
    grouping: Grouping,
    primaries: list[tuple[str, dict[str, str]]],
    column: str,
    matches: list[tuple[str, dict[str, str]]],
) -> None:
    """Add `matches` to the rows with equal values in the placeholders that both patterns have."""
    shared = set.intersection(*(set(fields) for _, fields in (*primaries, *matches))) - {"_prefix"}

    def get_keys(fields: dict[str, str]) -> list[tuple[str, ...]]:
        """Return keys from exact to loose: without the leading directories, then zero padding."""
        values = tuple(normalize_path(fields[name]) for name in sorted(shared - {"id"}))
        identifier = normalize_path(fields.get("id", "") if "id" in shared else "")
        path = normalize_path(fields["_prefix"]) + identifier
        return [("path", path, *values), ("id", identifier.lstrip("0"), *values)]

    index = defaultdict(list)
    for name, fields in matches:
        for key in get_keys(fields):
            index[key].append(name)
    primary_keys = [get_keys(fields) for _, fields in primaries]
    level = 0 if any(keys[0] in index for keys in primary_keys) else 1
    unjoined = dict.fromkeys(name for name, _ in matches)
    for group, (primary, _), keys in zip(grouping.groups, primaries, primary_keys, strict=True):
        names = index.get(keys[level], [])
        if len(names) > 1:
            raise GentkError(
                f"--files gives {primary} several files as {column}: {format_list(names, 3)}. "
                "Make the pattern more specific."
            )
        for name in names:
            group.files[column] = name
            unjoined.pop(name, None)
    if len(unjoined) == len(matches):
        examples = format_list([name for name, _ in (*primaries[:1], *matches[:1])])
        raise GentkError(
            f"--files joins no {column} file: the values of {{id}} differ ({examples})."
        )
    grouping.skipped += [Skipped(name, f"is a {column} file of no row") for name in unjoined]


def _parse_flag(flag: str) -> FilePattern:
    column, _, template = flag.partition("=")
    column = {"caption": "captions"}.get(column.strip().lower(), column.strip().lower())
    template = template.strip().replace("\\", "/").removeprefix("./")
    if column not in _KEYS or not template:
        raise GentkError(
            f"--files {flag} must be COLUMN=PATTERN, where COLUMN is one of {format_list(_KEYS)}."
        )
    pieces = re.split(r"(\{(?:[A-Za-z]\w*)?\}|\*\*/?|\*)", template + "**" * template.endswith("/"))
    expression = ""
    for index, piece in enumerate(pieces):
        if index % 2 == 0:
            expression += re.escape(piece)
        elif piece in _WILDCARDS:
            expression += _WILDCARDS[piece]
        elif piece in pieces[1:index:2]:
            expression += f"(?P={piece[1:-1]})"
        else:
            expression += f"(?P<{piece[1:-1]}>[^/]+?)"
    variants = (expression, expression.replace("(?P<id>[^/]+?)", "(?P<id>.+?)"))
    literal_directories = [part for part in template.split("/")[:-1] if "{" not in part]
    splits = (parse_directory_name(part)[0] for part in literal_directories)
    return FilePattern(
        flag,
        column,
        tuple(re.compile(f"(?P<_prefix>.*/)?{e}", re.IGNORECASE) for e in dict.fromkeys(variants)),
        next(filter(None, splits), None),
        sum(map(len, pieces[::2])),
    )
