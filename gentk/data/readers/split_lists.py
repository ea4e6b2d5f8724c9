"""Splits from files that list image names, such as `train.txt` or `Flickr_8k.devImages.txt`."""

import re
from collections.abc import Collection

from gentk.data.location import Location
from gentk.data.names import get_stem, parse_file_split, parse_split_name
from gentk.data.readers.joining import AnnotationJoin
from gentk.data.records import Skipped
from gentk.data.text import read_lines
from gentk.errors import GentkError


def list_split_files(location: Location, excluded: Collection[str] = ()) -> list[str]:
    """Return the text files that are named after a split."""
    suffixes = ("txt",) if location.reader_version == 1 else ("txt", "lst", "list")
    names = location.filter_files(*suffixes)
    names = [name for name in names if name not in excluded and parse_file_split(name)]
    if location.reader_version == 1:
        return names
    # PASCAL VOC has lists per task, and per class within `Main/`.
    voc_names = [n for n in names if is_voc_list(n) and parse_split_name(get_stem(n))]
    tasks = (
        [n for n in voc_names if f"/{task}/" in n.lower()] for task in ("segmentation", "main")
    )
    return [name for name in names if not is_voc_list(name)] + next(filter(None, tasks), voc_names)


def is_voc_list(name: str) -> bool:
    return bool(re.search(r"(^|/)imagesets/", name, re.IGNORECASE))


def apply_split_lists(join: AnnotationJoin, listings: Collection[str]) -> None:
    """Set the split of the records that `listings` name. With a train list, skip the others."""
    splits: dict[str, str] = {}
    for listing in listings:
        split = parse_file_split(listing)
        if not split or listing in join.catalogue.used:
            continue
        lines = read_lines(join.location.root / listing)
        names = [join.find_image(line, listing) for line in lines]
        if not any(names):
            continue
        join.catalogue.used.add(listing)
        for line, name in zip(lines, names, strict=True):
            if name is None:
                join.report_missing(line, listing)
            elif splits.setdefault(name, split) != split:
                raise GentkError(
                    f"{name} is listed for both {splits[name]} and {split}. "
                    f"Remove it from one of them, such as {join.location.root / listing}."
                )
    records = join.catalogue.records
    for record in records:
        record.split = splits.get(record.name, record.split)
    if "train" in splits.values():
        unlisted = (record.name for record in records if not record.split)
        join.catalogue.skipped += [Skipped(name, "is in no split's list") for name in unlisted]
        join.catalogue.records = [record for record in records if record.split]
