"""Images with tables: `metadata.csv`, Kaggle's `captions.txt`, label lists and the like."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from gentk.data.columns import infer_column, parse_column_flags
from gentk.data.location import Location
from gentk.data.names import get_stem, get_suffix, parse_file_split
from gentk.data.readers.joining import AnnotationJoin
from gentk.data.readers.lists import ListParser, Row
from gentk.data.readers.patterns import match_files, parse_file_patterns
from gentk.data.readers.sidecars import attach_text_sidecars, list_sidecar_files
from gentk.data.readers.split_lists import apply_split_lists, is_voc_list, list_split_files
from gentk.data.readers.tables import MissingHeaderError, is_image_name, read_table
from gentk.data.readers.unused_annotations import is_auxiliary_file, list_mentioned_images
from gentk.data.reading import Reading
from gentk.data.records import IMAGE_COLUMNS, Catalogue, File, Picture, Record, Skipped, format_list
from gentk.data.text import read_text
from gentk.errors import GentkError

_LAYOUT = "pictures with a table"
_SAMPLE_ROW_COUNT = 200  # rows that determine which columns name images
_MAX_LISTS_PER_DIRECTORY = 32  # more text files are sidecars


@dataclass
class _Table:
    name: str
    headers: list[str]
    image_headers: list[str]  # the primary image first
    first_reference: str
    rows: Iterator[Row]


def read_tables(location: Location, reading: Reading) -> Catalogue | None:
    explicit_names, other_names = _list_candidates(location, reading)
    if not explicit_names and not other_names:
        return None
    join = AnnotationJoin(location, reading, _LAYOUT)
    explicit = [t for name in explicit_names if (t := _open_table(join, name, is_explicit=True))]
    others = [t for name in other_names if (t := _open_table(join, name, is_explicit=False))]
    tables = explicit + [table for table in others if _is_supplement(join, table, explicit)]
    if not tables:
        return None
    for table in tables:
        for row_index, row in enumerate(table.rows, 1):
            _add_row(join, table, row_index, row)
    if reading.reader_version > 1 and len(tables) > 1:
        _align_tables(join.catalogue.records, tables)
    headers = _inherit_tree_cells(join)
    catalogue = join.build_catalogue([table.name for table in tables], in_file_order=False)
    apply_split_lists(join, list_split_files(location))
    if not any(infer_column(header, is_image=False) == "captions" for header in headers):
        attach_text_sidecars(catalogue, location)
    return catalogue


def _is_supplement(join: AnnotationJoin, table: _Table, explicit: Sequence[_Table]) -> bool:
    """Return whether `table` adds columns to the images of the `explicit` tables, if any.

    A table that repeats their columns is a copy, and one for other images is read separately.
    """
    if not explicit:
        return True
    if {header for other in explicit for header in other.headers}.issuperset(table.headers):
        return False
    image = join.find_image(table.first_reference, table.name) or ""
    return any(
        image.startswith(other.name.removesuffix(posixpath.basename(other.name)))
        for other in explicit
    )


def _list_candidates(location: Location, reading: Reading) -> tuple[list[str], list[str]]:
    """Return the files that must be tables of the images, and those that may be."""
    if requested := match_files(location.files, parse_file_patterns(reading.files), "table"):
        return requested, []
    names = location.filter_files("csv", "tsv", "jsonl")
    texts = location.filter_files("txt")
    if location.is_single_file:
        return names + texts + location.filter_files("json")[: reading.reader_version - 1], []
    names += [name for name in texts if get_stem(name).lower() == "captions"]
    explicit = [name for name in names if get_stem(name).lower() in ("metadata", "captions")]
    if reading.reader_version == 1:
        return explicit, [] if explicit else names
    if not location.images:
        return explicit, [] if explicit else names
    excluded = {*names, *list_sidecar_files(location)}
    lists = [n for n in location.filter_files("txt", "json", "lst", "list") if n not in excluded]
    counts = Counter(map(posixpath.dirname, lists))
    names += [n for n in lists if counts[posixpath.dirname(n)] <= _MAX_LISTS_PER_DIRECTORY]
    excluded = set(explicit)
    return explicit, [
        n for n in names if not (n in excluded or is_voc_list(n) or is_auxiliary_file(n))
    ]


def _open_table(join: AnnotationJoin, name: str, *, is_explicit: bool) -> _Table | None:
    """Return None for a file that does not annotate the images, unless `is_explicit`."""
    location = join.location
    sample: list[Row] = []
    try:
        if get_suffix(name) == "json":
            raise MissingHeaderError(f"{location.root / name} does not list the images.")
        rows = read_table(location.root / name, location.reader_version)
        sample.extend(islice(rows, _SAMPLE_ROW_COUNT))
        return _build_table(join, name, sample, rows)
    except GentkError as error:
        if location.reader_version > 1 and (parsed := _parse_list(join, name, error)):
            is_plain_list = get_suffix(name) not in ("csv", "tsv") and set(parsed[0]) == {
                "file_name"
            }
            if is_plain_list and not is_explicit and get_suffix(name) != "json":
                if not parse_file_split(name):  # `trainval.txt` adds nothing to the images
                    join.catalogue.used.add(name)
                return None
            rows = iter(parsed)
            return _build_table(join, name, list(islice(rows, _SAMPLE_ROW_COUNT)), rows)
        if is_explicit or any(is_image_name(cell) for row in sample for cell in row.values()):
            raise
        is_table = location.reader_version > 1 and get_suffix(name) in ("csv", "tsv", "jsonl")
        if is_table and not sample and list_mentioned_images(location, name):
            raise
        return None


def _parse_list(join: AnnotationJoin, name: str, error: GentkError) -> list[Row] | None:
    """Parse `name`, which failed with `error` as a table with a header row."""
    try:
        text = read_text(join.location.root / name)
        parser = ListParser(join, name)
        if get_suffix(name) == "json":
            return parser.parse_json(text)
        # A malformed row below a valid header must not be reinterpreted.
        return parser.parse_text(text, allows_header=isinstance(error, MissingHeaderError))
    except GentkError:
        return None  # the caller reports `error`


def _build_table(join: AnnotationJoin, name: str, sample: list[Row], rows: Iterator[Row]) -> _Table:
    if not sample:
        raise MissingHeaderError(
            f"{join.location.root / name} has no rows. Fill it in, or remove it."
        )
    headers = list(dict.fromkeys(header for row in sample for header in row))
    image_headers = _find_image_headers(join, name, headers, sample)
    first_reference = str(sample[0].get(image_headers[0])) if image_headers else ""
    return _Table(name, headers, image_headers, first_reference, chain(sample, rows))


def _find_image_headers(
    join: AnnotationJoin, table: str, headers: list[str], sample: Sequence[Row]
) -> list[str]:
    """Return the headers whose cells are file names, the primary image first."""
    flags = parse_column_flags(join.reading.column)
    requested_headers = [header for column in IMAGE_COLUMNS for header in flags.get(column, ())]

    def has_file_names(header: str) -> bool:
        cells = [str(row[header]) for row in sample if row.get(header) is not None]
        if header in requested_headers or header.endswith("file_name"):
            return True
        if infer_column(header, is_image=False) or not any(map(is_image_name, cells)):
            return header == "label" and bool(cells) and all(map(is_image_name, cells))
        if infer_column(header, is_image=True) == "image":
            return True
        return any(join.find_image(cell, table) for cell in cells)

    def has_stems(header: str) -> bool:
        is_identifier = infer_column(header.removesuffix("_id"), True) == "image" or header == "id"
        return is_identifier and any(join.find_image(str(row.get(header)), table) for row in sample)

    # `gentk sample` records the origin of a result as `input`, which pairs also use.
    candidates = [h for h in headers if not (h == "input" and "file_name" in headers)]
    image_headers = list(filter(has_file_names, candidates)) or list(filter(has_stems, headers))[:1]
    if not image_headers and "point" not in headers:
        raise MissingHeaderError(
            f"No column of {join.location.root / table} names the images. Its columns are: "
            f"{format_list(headers, 40)}. Call one file_name, or pass --column image=NAME."
        )
    return sorted(image_headers, key=lambda h: infer_column(h, True) not in ("image", "source"))


def _add_row(join: AnnotationJoin, table: _Table, row_index: int, row: Row) -> None:
    names = []
    for header in table.image_headers:
        reference = "" if row.get(header) is None else str(row[header]).strip()
        name = join.find_image(reference, table.name) if reference else None
        row[header] = Picture(File(join.location.root, name)) if name else None
        names.append(name)
        if reference and not name:
            join.report_missing(reference, table.name)
        elif not reference and header == table.image_headers[0]:
            reason = f"has no {header} in its row {row_index}"
            join.catalogue.skipped.append(Skipped(table.name, reason))
    if name := names[0] if names else f"{get_stem(table.name)}-{row_index:06}":
        for referenced_name in filter(None, names):
            join.unreferenced.pop(referenced_name, None)
        directory_split = join.tree_records[name].split if name in join.tree_records else None
        join.catalogue.records.append(
            Record(name, row, parse_file_split(table.name) or directory_split)
        )


def _align_tables(records: Sequence[Record], tables: Sequence[_Table]) -> None:
    """Give an image's records from all `tables` equal images and splits, so that they merge."""
    primary_headers = [table.image_headers[0] for table in tables if table.image_headers]
    records_by_name = defaultdict(list)
    for record in records:
        header = next(
            (h for h in primary_headers if isinstance(record.cells.get(h), Picture)), None
        )
        if header and header != primary_headers[0] and primary_headers[0] not in record.cells:
            record.cells[primary_headers[0]] = record.cells.pop(header)
        records_by_name[record.name].append(record)
    for siblings in records_by_name.values():
        splits = {record.split for record in siblings} - {None}
        shared_cells = {
            header: cell
            for record in siblings
            for header, cell in record.cells.items()
            if isinstance(cell, Picture) or re.fullmatch("split|partition|subset|set", header)
        }
        for record in siblings:
            record.cells |= {h: cell for h, cell in shared_cells.items() if h not in record.cells}
            record.split = next(iter(splits)) if len(splits) == 1 else record.split


def _inherit_tree_cells(join: AnnotationJoin) -> dict[str, bool]:
    """Add the cells that only the directories provide. Return whether a header holds images."""
    records = join.catalogue.records
    headers: dict[str, bool] = {}
    for record in records:
        for header, cell in record.cells.items():
            headers[header] = headers.get(header) or isinstance(cell, Picture)
    image_headers = [header for header in headers if headers[header]]
    if len(image_headers) != 1:
        return headers  # the directories then distinguish columns, not classes
    if join.location.reader_version > 1 and any(r.name not in join.tree_records for r in records):
        join.discard_grouping(records)
    # An image that the table omits is a row without tags, if its directory has listed images.
    directories = {posixpath.dirname(record.name) for record in records}
    unlisted = [name for name in join.unreferenced if posixpath.dirname(name) in directories]
    if unlisted and join.grouping_error:
        raise GentkError(join.grouping_error)
    for name in unlisted:
        image = Picture(File(join.location.root, name))
        records.append(Record(name, {image_headers[0]: image}, join.unreferenced.pop(name).split))
    if unlisted:
        join.catalogue.notes.append(
            f"Not in the table, so without its columns: {format_list(unlisted, 3)}."
        )
    present = {"image", *headers, *(infer_column(*item) for item in headers.items())}
    for record in records:
        if tree_record := join.tree_records.get(record.name):
            record.cells |= {c: cell for c, cell in tree_record.cells.items() if c not in present}
    return headers
