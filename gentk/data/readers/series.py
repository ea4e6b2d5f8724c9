"""Candidate decompositions of file paths into a row key and a series.

A series is the set of files with one role, such as `masks/*.png` or `*_depth.png`. What a path
has besides its series' directories and affix is its key, which the files of a row share.
"""

import random
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, takewhile

from gentk.data.location import IMAGE_SUFFIXES
from gentk.data.names import get_stem, get_suffix, parse_split_name
from gentk.data.readers.roles import (
    get_word_role,
    is_role_directory,
    parse_directory_name,
    split_tokens,
)

Words = tuple[str, ...]
_MAX_SERIES_COUNT = 32
_MAX_AFFIX_WORD_COUNT = 6
_SAMPLE_SIZE = 2048


@dataclass(eq=False)
class Series:
    """`files` maps row keys to file names."""

    directory_words: Words
    affix_words: Words
    files: dict[Hashable, str]


def iterate_decompositions(names: Sequence[str]) -> Iterator[list[Series]]:
    """Yield the ways to divide `names` into series that share keys, the most literal first."""
    directories = [name.rpartition("/")[0] for name in names]
    stems = [unicodedata.normalize("NFC", get_stem(name)) for name in names]
    directory_parses = list(_iterate_directory_parses(set(directories)))
    for identifiers, affixes in _iterate_stem_parses(stems):
        if len(set(identifiers)) == len(names):
            continue
        for directory_parse in directory_parses:
            parsed = [directory_parse[directory] for directory in directories]
            keys = list(zip((context for context, _ in parsed), identifiers, strict=True))
            if len(set(keys)) == len(names):
                continue
            members = defaultdict(list)
            for index, (_, directory_words) in enumerate(parsed):
                members[directory_words, affixes[index]].append(index)
            series = [
                Series(*signature, files)
                for signature, indices in members.items()
                for files in _index_files([(keys[index], names[index]) for index in indices])
            ]
            if 1 < len(series) <= _MAX_SERIES_COUNT:
                yield series


def _index_files(entries: list[tuple[Hashable, str]]) -> list[dict[Hashable, str]]:
    """Return one mapping of `entries`, or one per file format if the keys repeat."""
    if 4 * len(files := dict(reversed(entries))) > 3 * len(entries):
        return [dict(reversed(files.items()))]
    files_by_format: dict[str, dict[Hashable, str]] = defaultdict(dict)
    for key, name in entries:
        files_by_format[get_suffix(name).replace("jpeg", "jpg")].setdefault(key, name)
    return list(files_by_format.values())


def _iterate_stem_parses(stems: Sequence[str]) -> Iterator[tuple[Sequence[Hashable], list[Words]]]:
    """Yield the identifiers and the affixes of `stems`, for every distinct way to remove affixes.

    A sample determines the frequent affixes, and which ways cannot distinguish any series.
    """
    yield [stem.casefold() for stem in stems], [()] * len(stems)
    sample_size = min(len(stems), _SAMPLE_SIZE)
    sample = [tuple(split_tokens(stem)) for stem in random.Random(0).sample(stems, sample_size)]
    min_count = max(2, sample_size // (2 * _MAX_SERIES_COUNT))
    suffixes, prefixes = (
        {a for a, count in Counter(chain(*map(function, sample))).items() if count >= min_count}
        for function in (_list_suffixes, _list_prefixes)
    )
    parsers = [
        partial(_remove_role_words, includes_image=False),
        partial(_remove_role_words, includes_image=True),
        partial(_remove_affixes, suffixes=suffixes, prefixes=set()),
        partial(_remove_affixes, suffixes=suffixes, prefixes=prefixes),
    ]
    previous_results = []
    words: dict[str, Words] = {}
    for parse_stem in parsers:
        result = list(map(parse_stem, sample))
        affix_count = len({affix for _, affix in result})
        has_suffixes = any(word in IMAGE_SUFFIXES for stem in sample for word in stem[1:])
        if result in previous_results or not (affix_count > 1 or has_suffixes):
            continue
        previous_results.append(result)
        words = words or {stem: tuple(split_tokens(stem)) for stem in set(stems)}
        parsed = {stem: parse_stem(stem_words) for stem, stem_words in words.items()}
        yield [parsed[stem][0] for stem in stems], [parsed[stem][1] for stem in stems]


def _remove_role_words(stem: Words, *, includes_image: bool) -> tuple[Words, Words]:
    identifier: list[str] = []
    affix: list[str] = []
    for index, word in enumerate(stem):
        if index and word in IMAGE_SUFFIXES:  # `1.jpg.png`
            continue
        role = get_word_role(word)
        is_role = role and len(word) > 1 and (includes_image or role != "image")
        (affix if is_role else identifier).append(word)
    return tuple(identifier), tuple(affix)


def _remove_affixes(
    stem: Words, *, suffixes: set[Words], prefixes: set[Words]
) -> tuple[Words, Words]:
    """Return `stem` without the longest of `suffixes` and of `prefixes`, and the removed words."""
    stop = len(stem) - len(next(filter(suffixes.__contains__, _list_suffixes(stem)), ()))
    start = len(next(filter(prefixes.__contains__, _list_prefixes(stem[:stop])), ()))
    return stem[start:stop], stem[:start] + stem[stop:]


def _list_suffixes(stem: Words) -> list[Words]:
    """Return the proper suffixes of `stem` that begin with a word, longest first."""
    starts = range(max(1, len(stem) - _MAX_AFFIX_WORD_COUNT), len(stem))
    return [stem[start:] for start in starts if not stem[start].isdigit()]


def _list_prefixes(stem: Words) -> list[Words]:
    """Return the proper prefixes of `stem` that have no digits, longest first."""
    length = len(list(takewhile(str.isalpha, stem[:-1][:_MAX_AFFIX_WORD_COUNT])))
    return [stem[:stop] for stop in range(length, 0, -1)]


def _iterate_directory_parses(directories: set[str]) -> Iterator[dict[str, tuple[Words, Words]]]:
    """Yield distinct mappings from a directory to its part of the key and its series' words."""
    paths = {name: name.split("/") if name else [] for name in directories}
    common_depth = 0
    for level in zip(*paths.values(), strict=False):
        if len(set(level)) > 1:
            break
        common_depth += 1

    def parse_path(
        components: list[str], depth: int | None, only_certain: bool
    ) -> tuple[Words, Words]:
        splits: list[str] = []
        context: list[str] = []
        words: list[str] = []
        for index, component in enumerate(components[common_depth:]):
            if index == depth or is_role_directory(component, only_certain=only_certain):
                split, component_words = parse_directory_name(component)
                words += component_words
            elif not (split := parse_split_name(component)):
                context.append(unicodedata.normalize("NFC", component).casefold())
            splits += [split] if split else []
        return (*splits[:1], *context), tuple(words)

    max_depth = max(map(len, paths.values()), default=0) - common_depth
    previous_parses = []
    for depth, only_certain in [
        (None, True),
        (None, False),
        *((d, True) for d in range(max_depth)),
    ]:
        parse = {name: parse_path(path, depth, only_certain) for name, path in paths.items()}
        series_count = len({words for _, words in parse.values()})
        if series_count <= _MAX_SERIES_COUNT and parse not in previous_parses:
            previous_parses.append(parse)
            yield parse
