"""A single image, or a directory of them: flat, by class, by split, or side-by-side pairs."""

from dataclasses import replace

from gentk.data.decoding import read_image_size
from gentk.data.location import Location
from gentk.data.names import add_name_tags, compile_pattern, match_name_tags
from gentk.data.readers.joining import AnnotationJoin
from gentk.data.readers.sidecars import attach_text_sidecars, list_sidecar_files
from gentk.data.readers.split_lists import apply_split_lists, list_split_files
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, File, Picture, Record
from gentk.errors import GentkError

_NAME_PATTERNS = {
    "COIL-100": r"(?P<identity>obj\d+)__(?P<view>\d+)",
    "ETH-80": r"(?P<identity>(?P<label>[a-z]+)\d+)-(?P<view>(?P<polar>\d{3})-(?P<azimuth>\d{3}))",
}
_SIZE_SAMPLE_COUNT = 32  # evenly spaced images that determine whether the source holds pairs


def read_image_directory(location: Location, reading: Reading) -> Catalogue | None:
    if location.is_single_file:
        name = location.files[0]
        image_ref = Picture(File(location.root, name))
        if name not in location.images and not read_image_size(image_ref):
            return None
        return Catalogue("image file", [Record(name, {"image": image_ref})], used={name})
    if not location.images:
        return None
    join = AnnotationJoin(location, reading, "image folder")
    if join.grouping_error:
        raise GentkError(join.grouping_error)
    catalogue = join.catalogue
    catalogue.records = list(join.tree_records.values())
    if reading.reader_version > 1:
        apply_split_lists(join, list_split_files(location, set(list_sidecar_files(location))))
    attach_text_sidecars(catalogue, location)
    for layout, pattern in _NAME_PATTERNS.items() if not reading.name_pattern else ():
        compiled = compile_pattern(pattern)
        if all(match_name_tags(record.name, compiled) for record in catalogue.records):
            catalogue.layout = layout
            add_name_tags(catalogue.records, pattern)
    if reading.pairs == "auto" and _has_two_to_one_aspect(catalogue.records):
        _split_into_halves(catalogue)
    return catalogue


def _has_two_to_one_aspect(records: list[Record]) -> bool:
    if any(record.cells.keys() != {"image"} for record in records):
        return False
    sizes = (
        read_image_size(record.cells["image"])
        for record in records[:: 1 + len(records) // _SIZE_SAMPLE_COUNT]
    )
    doubles = (width == 2 * height for width, height in filter(None, sizes))
    return next(doubles, False) and all(doubles)


def _split_into_halves(catalogue: Catalogue) -> None:
    """Add `source` and `target`. Without splits `image` remains, since it may be a panorama."""
    has_splits = all(record.split for record in catalogue.records)
    for cells in (record.cells for record in catalogue.records):
        image = cells.pop("image") if has_splits else cells["image"]
        cells.update(source=replace(image, half="left"), target=replace(image, half="right"))
    catalogue.layout = "side-by-side pairs"
    catalogue.notes.append(
        "The images are twice as wide as high, so they are read as pairs: A on the left, B on "
        "the right. --direction chooses the source; --pairs none disables this."
    )
