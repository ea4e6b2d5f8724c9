"""Rejection of reading options that have no effect on a source."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from gentk.data.location import Location
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, Picture
from gentk.data.source import Source
from gentk.errors import GentkError

_FLAGS_AND_REASONS = {
    "hub_config": ("--hub-config", "it is not a Hub dataset with that configuration"),
    "hub_revision": ("--hub-revision", "it is not a Hub dataset"),
    "boxes": ("--no-boxes", "it has no bounding boxes"),
    "pairs": ("--pairs", "its rows are the same without that flag"),
    "direction": ("--direction", "it has no source and target columns"),
    "column": ("--column", "its columns are fixed"),
    "encoding": ("--encoding", "it has no text files"),
    "value_range": ("--value-range", "its images have 8 bits"),
    "name_pattern": ("--name-pattern", "it has no file names"),
}


def reject_option(name: str, source_name: str) -> NoReturn:
    flag, reason = _FLAGS_AND_REASONS[name]
    raise GentkError(f"{flag} has no effect on {source_name}: {reason}. Leave it out.")


def check_reader_options(
    result: Catalogue | Source,
    location: Location,
    reading: Reading,
    read: Callable[[Location, Reading], Catalogue | Source | None],
) -> None:
    """Raise for an option without which `read` gives the same `result`.

    Comparing results covers the readers of plugins, which do not declare their options.
    """
    defaults, is_built_in = Reading(), location.spec.startswith("builtin:")
    names = [n for n in _FLAGS_AND_REASONS if getattr(reading, n) != getattr(defaults, n)]
    if not isinstance(result, Catalogue):
        if is_built_in and names:
            reject_option(names[0], location.spec)
        return
    reader_options = {"boxes"} | ({"pairs"} if reading.pairs == "none" else set())
    if is_built_in or location.root != Path():
        reader_options.add("hub_revision")
        if not any(reading.hub_config in table.split("/") for table in result.tables):
            reader_options.add("hub_config")
    for name in filter(reader_options.__contains__, names):
        try:
            default_result = read(location, replace(reading, **{name: getattr(defaults, name)}))
        except GentkError:
            continue  # the option makes the source readable
        if isinstance(default_result, Catalogue) and (
            _summarize_rows(default_result) == _summarize_rows(result)
        ):
            reject_option(name, location.spec)


def _summarize_rows(catalogue: Catalogue) -> list[object]:
    return [
        (record.name, record.split, column)
        + ((cell.stored.name, cell.half, cell.box) if isinstance(cell, Picture) else (repr(cell),))
        for record in catalogue.records
        for column, cell in record.cells.items()
    ]
