"""Flickr8k and Flickr30k: lines of `name#n<TAB>caption`."""

import re

from gentk.data.location import Location
from gentk.data.names import get_stem
from gentk.data.readers.joining import AnnotationJoin
from gentk.data.readers.split_lists import apply_split_lists, list_split_files
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, Skipped
from gentk.data.text import read_lines

_LINE = re.compile(r'"?(?P<name>[^\t]+?)#\d+"?(?:[\s,;]+(?P<caption>.*))?')


def read_flickr(location: Location, reading: Reading) -> Catalogue | None:
    tokens = [
        name
        for name in location.filter_files("txt", "token")
        if re.search(r"\.token(\.txt)?$", name.lower()) and "lemma" not in get_stem(name).lower()
    ]
    if not tokens:
        return None
    join = AnnotationJoin(location, reading, "Flickr8k")
    for token_file in tokens:
        for line in read_lines(location.root / token_file):
            if match := _LINE.fullmatch(line):
                join.add_record(
                    match["name"], token_file, {"captions": _unquote_cell(match["caption"] or "")}
                )
            else:
                reason = f"has a line that is not name#n and a caption: {line[:60]!r}"
                join.catalogue.skipped.append(Skipped(token_file, reason))
    catalogue = join.build_catalogue(tokens)
    apply_split_lists(join, list_split_files(location))
    return catalogue


def _unquote_cell(caption: str) -> str:
    """Remove the quotes that Excel adds to a cell that contains a comma or a quote."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', caption)
    return quoted[1].replace('""', '"') if quoted else caption
