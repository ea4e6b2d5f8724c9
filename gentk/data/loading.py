"""Opening a path, Hub id, built-in name or `datasets` object as a `Source`."""

import difflib
import os
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gentk.data.columns import (
    merge_duplicate_rows,
    normalize_header,
    normalize_text_cells,
    parse_column_flags,
    standardize_columns,
)
from gentk.data.holdout import split_by_class
from gentk.data.indexed_source import IndexedSource
from gentk.data.location import Location, resolve_location
from gentk.data.names import SPLITS, add_name_tags, get_suffix
from gentk.data.nesting import inherit_directory_labels, split_off_remainder
from gentk.data.reader_plugins import list_plugin_readers
from gentk.data.readers.patterns import filter_location, parse_file_patterns
from gentk.data.readers.unused_annotations import check_unused_annotations
from gentk.data.reading import Reading
from gentk.data.records import IMAGE_COLUMNS, Catalogue, Skipped, format_list, format_skipped
from gentk.data.source import Source
from gentk.data.text import TextDecoder, use_text_decoder
from gentk.data.unused_options import check_reader_options, reject_option
from gentk.data.value_ranges import resolve_value_ranges
from gentk.errors import GentkError

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

_CAMERA_RAW = {"cr2", "cr3", "nef", "arw", "dng", "raf", "orf", "rw2"}
_UNSUPPORTED_IMAGE_SUFFIXES = _CAMERA_RAW | {"psd", "svg", "exr", "jxl"}


def open_source(
    source: "str | Path | Dataset | DatasetDict",
    reading: Reading = Reading(),  # noqa: B008 (it is frozen)
    *,
    required_split: str | None = "all",
) -> Source:
    """Detect the layout of `source` and index its rows, without decoding them.

    `reading` holds the reading options. A reader that downloads may omit all splits but
    `required_split` and the held-out one.
    """
    if not isinstance(source, str | os.PathLike):
        from gentk.data.readers.hub import cache_dataset

        source = cache_dataset(source)
    location = resolve_location(
        os.fspath(source.absolute() if isinstance(source, Path) else source), reading
    )
    location = replace(location, required_split=required_split)
    location = filter_location(location, parse_file_patterns(reading.files))
    decoder = TextDecoder(reading.encoding, reading.reader_version)
    with use_text_decoder(decoder):
        result = _read_location(location, reading)
        if result is None:
            raise GentkError(_format_unrecognized_error(location))
        if reading.reader_version > 1:
            check_reader_options(result, location, reading, _read_location)
        if isinstance(result, Catalogue):
            indexed_source = _build_source(result, location, reading)
            indexed_source.notes += _format_encoding_notes(decoder, indexed_source, location)
            return indexed_source
    if reading.test_classes:
        raise GentkError(f"--test-classes cannot divide {result.name}. Leave it out.")
    return result


def _format_encoding_notes(
    decoder: TextDecoder, source: Source, location: Location
) -> tuple[str, ...]:
    """Name every encoding besides UTF-8 that `decoder` detected in the files that `source` uses."""
    if decoder.encoding:
        if not decoder.encodings:
            reject_option("encoding", location.spec)
        return ()
    ignored_paths = {location.root / name for name in source.ignored}
    names_by_encoding = defaultdict(list)
    for path, encoding in decoder.encodings.items():
        if encoding not in ("utf-8", "utf-8-sig", "ascii") and path not in ignored_paths:
            names_by_encoding[encoding].append(path.name)
    return tuple(
        f"Decoded as {encoding}: {format_list(names, 3)}. --encoding overrides this."
        for encoding, names in names_by_encoding.items()
    )


def _read_location(location: Location, reading: Reading) -> Catalogue | Source | None:
    """Return the result of the first reader that accepts `location`."""
    from gentk.data.readers import gentk_datasets

    readers = [*list_plugin_readers(), *gentk_datasets()]
    results = (reader.read(location, reading) for reader in readers)
    return next((result for result in results if result is not None), None)


def _read_remainders(catalogue: Catalogue, location: Location, reading: Reading) -> list[Catalogue]:
    """Read the images that nested tables would displace, in whatever layout they have."""
    remainder = split_off_remainder(catalogue, location) if reading.reader_version > 1 else None
    if not remainder or not isinstance(result := _read_location(remainder, reading), Catalogue):
        return []
    inherit_directory_labels(result, location, reading)
    return [result, *_read_remainders(result, remainder, reading)]


def _merge_parts(parts: list[Catalogue], reading: Reading, source_name: str) -> tuple[str, ...]:
    """Map the columns of each of `parts`, append all to the first, and return the columns."""
    headers = [
        {normalize_header(h) for record in part.records for h in record.cells} for part in parts
    ]
    parse_column_flags(reading.column)  # validates the flags as a set
    flags = {flag: normalize_header(flag.partition("=")[2]) for flag in reading.column}
    unmatched_headers = set(flags.values()).difference(*headers)
    columns: dict[str, None] = {}
    for part, part_headers in zip(parts, headers, strict=True):
        if part.records:
            part_flags = [f for f in flags if flags[f] in part_headers | unmatched_headers]
            part_columns = standardize_columns(
                part, part_flags, source_name, reading.reader_version
            )
            if reading.reader_version > 1:
                normalize_text_cells(part.records)
            merge_duplicate_rows(part, part_columns)
            columns |= dict.fromkeys(part_columns)
    merged = parts[0]
    for part in parts[1:]:
        merged.layout += f" + {part.layout}"
        merged.records += part.records
        merged.notes += [note for note in part.notes if note not in merged.notes]
        merged.used |= part.used
        merged.split_errors |= part.split_errors
    for record in merged.records if len(parts) > 1 else ():
        record.cells = {c: record.cells.get(c, [] if c == "captions" else None) for c in columns}
    return tuple(columns)


def _build_source(catalogue: Catalogue, location: Location, reading: Reading) -> Source:
    """Apply the steps that all layouts share: column mapping, name tags, pairs and splits."""
    parts = [catalogue, *_read_remainders(catalogue, location, reading)]
    skipped = [*location.unlistable, *(entry for part in parts for entry in part.skipped)]
    records, notes = [record for part in parts for record in part.records], catalogue.notes
    if not records:
        detail = f": {format_skipped(skipped)}" if skipped else ""
        raise GentkError(f"{location.spec} ({catalogue.layout}) has no rows{detail}.")
    if location.outputs and not location.is_single_file:
        notes.append(_format_outputs_note(location))
    if reading.name_pattern and (unmatched := add_name_tags(records, reading.name_pattern)):
        notes.append(
            f"--name-pattern does not fit {format_list(unmatched, 3)}: their tags are unknown."
        )
    columns = _merge_parts(parts, reading, location.spec)
    columns = _apply_pair_options(catalogue, columns, reading, location.spec)

    records = catalogue.records
    if reading.test_classes:
        split_by_class(records, reading.test_classes)
    has_splits = any(record.split for record in records)
    if has_splits and (unsplit_names := [record.name for record in records if not record.split]):
        notes.append(f"In no split, so counted as train: {format_list(unsplit_names, 3)}.")
    for record in records:
        record.split = record.split or "train"
    counts = Counter(str(record.split) for record in records)

    consumed = catalogue.used | {entry.file for entry in skipped}
    consumed.update(location.images)
    unused_files = [name for name in location.files if name not in consumed]
    value_ranges = {}
    if reading.reader_version > 1:
        if not any(pattern.column == "table" for pattern in parse_file_patterns(reading.files)):
            check_unused_annotations(catalogue, location, unused_files)
        value_ranges = resolve_value_ranges(records, reading, location.spec, notes)
    reason = "is in a format that gentk cannot read; export it as PNG or JPEG"
    skipped += [
        Skipped(name, reason)
        for name in unused_files
        if get_suffix(name) in _UNSUPPORTED_IMAGE_SUFFIXES
    ]
    return IndexedSource(
        name=location.spec,
        layout=catalogue.layout,
        splits={split: counts[split] for split in (*SPLITS, *counts) if split in counts},
        has_splits=has_splits,
        columns=columns,
        skipped=tuple(dict.fromkeys(skipped)),
        ignored=tuple(
            name for name in unused_files if get_suffix(name) not in _UNSUPPORTED_IMAGE_SUFFIXES
        ),
        notes=tuple(notes),
        split_errors=catalogue.split_errors,
        records=records,
        variant=repr(replace(reading, hub_pin=catalogue.hub_pin, stored_value_range=())),
        value_ranges=value_ranges,
        hub_pin=catalogue.hub_pin,
        apply_profiles=reading.reader_version > 1,
    )


def _apply_pair_options(
    catalogue: Catalogue, columns: tuple[str, ...], reading: Reading, name: str
) -> tuple[str, ...]:
    """Apply --pairs side-by-side and --direction."""
    if reading.pairs == "side-by-side" and "image" in columns:
        for record in catalogue.records:
            image = record.cells.pop("image")
            record.cells["source"] = image and replace(image, half="left")
            record.cells["target"] = image and replace(image, half="right")
        columns = ("source", "target", *(c for c in columns if c not in IMAGE_COLUMNS[:3]))
    elif reading.pairs == "side-by-side" and reading.reader_version > 1:
        reject_option("pairs", name)
    if reading.direction == "b-to-a":
        if not {"source", "target"} <= set(columns):
            if reading.reader_version > 1:
                reject_option("direction", name)
            return columns
        for cells in (record.cells for record in catalogue.records):
            cells["source"], cells["target"] = cells["target"], cells["source"]
    return columns


def _format_outputs_note(location: Location) -> str:
    return (
        f"Excluded gentk's own outputs: {format_list(location.outputs, 3)}. "
        "To read one, name it as the source."
    )


def _format_unrecognized_error(location: Location) -> str:
    if location.spec.startswith("builtin:"):
        return (
            f"There is no source {location.spec}. The built-in scenes are builtin:scenes, "
            "builtin:textures, builtin:mirror, builtin:towers, builtin:portraits and "
            "builtin:turntable; a model's page names any that it adds."
        )
    if location.spec.lower().startswith(("http://", "https://")):
        return (
            f"{location.spec} is a URL, but not that of a Hub dataset"
            " (https://huggingface.co/datasets/OWNER/NAME). Download it and give the path."
        )
    if location.root == Path():
        path, close_matches = Path(location.spec), []
        with suppress(OSError, ValueError):
            close_matches = difflib.get_close_matches(
                path.name, [p.name for p in path.parent.iterdir()], 1
            )
        hint = (
            f"Did you mean {path.with_name(close_matches[0])}?"
            if close_matches
            else "Check the path."
        )
        return f"{location.spec} does not exist. {hint}"
    if location.outputs and not location.is_single_file:
        return f"Found no data in {location.spec}. {_format_outputs_note(location)}"
    listing = (
        format_skipped(location.unlistable)
        if location.unlistable
        else format_list(location.files, 5)
    )
    return (
        f"Found no data in {location.spec} (files: {listing}). Name images, Parquet files, "
        "NumPy arrays, a saved dataset, or a zip or tar archive; unpack other archives first."
    )
