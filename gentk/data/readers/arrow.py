"""Parquet files and directories, and directories written by `datasets`' `save_to_disk`."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from gentk.data.columns import infer_column, normalize_header, parse_column_flags
from gentk.data.location import Location
from gentk.data.names import get_stem, parse_file_split, parse_split_name
from gentk.data.readers.tables import is_image_name
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, File, Picture, Record, Skipped, format_list
from gentk.errors import GentkError

if TYPE_CHECKING:
    from gentk.data.readers.shards import Shard


def read_saved(location: Location, reading: Reading) -> Catalogue | None:
    files = set(location.files)
    shards = [
        name
        for name in location.filter_files("arrow")
        if posixpath.join(posixpath.dirname(name), "state.json") in files
        and get_stem(name).startswith("data-")  # `map` leaves its cache-*.arrow files beside them
    ]
    if not shards:
        return None
    splits: dict[str, str | None] = dict.fromkeys(shards)
    for name in shards:
        parent, directory = posixpath.split(posixpath.dirname(name))
        if posixpath.join(parent, "dataset_dict.json") in files:
            splits[name] = parse_split_name(directory) or directory or None
    catalogue = _read_shards("saved dataset", location, splits, reading)
    catalogue.used.update(location.filter_files("json"))
    return catalogue


def read_parquet(location: Location, reading: Reading) -> Catalogue | None:
    shards = location.filter_files("parquet", "pq")
    if reading.hub_config:  # a clone of a Hub dataset has a directory for each configuration
        shards = [name for name in shards if reading.hub_config in name.split("/")] or shards
    if not shards:
        return None
    splits: dict[str, str | None] = {}
    tables = set()
    for name in shards:
        directories = name.split("/")[:-1]
        splits[name] = next(
            filter(None, [parse_file_split(name), *map(parse_split_name, directories)]), None
        )
        tables.add(
            "/".join(directory for directory in directories if not parse_split_name(directory))
            or "."
        )
    if len(tables) > 1 and not all(get_stem(name) == "metadata" for name in shards):
        raise GentkError(
            f"{location.spec} has Parquet files in several directories: "
            f"{format_list(sorted(tables))}. Pass one of them as the source."
        )
    if location.is_single_file:
        splits = dict.fromkeys(shards)
    elif any(splits.values()):  # `extra.parquet` beside `train.parquet` is a split as well
        for name in shards:
            splits[name] = splits[name] or re.sub(r"-\d+-of-\d+.*", "", get_stem(name))
    catalogue = _read_shards("Parquet", location, splits, reading)
    cells = (cell for record in catalogue.records for cell in record.cells.values())
    is_unrelated = location.images and not any(isinstance(cell, Picture) for cell in cells)
    return None if is_unrelated else catalogue  # some other table, in a directory of images


def _read_shards(
    layout: str, location: Location, splits: Mapping[str, str | None], reading: Reading
) -> Catalogue:
    from gentk.data.readers.shards import Shard

    catalogue = Catalogue(layout, [], used=set(splits), tables=list(splits))
    open_shards: list[Shard] = []
    referenced_files: set[str] = set()
    for name, split in splits.items():
        columns = dict(_read_columns(Shard(File(location.root, name)), reading, open_shards))
        for cells in zip(*columns.values(), strict=True):
            stored: list[Any] = [cell.stored for cell in cells if isinstance(cell, Picture)]
            referenced_files.update(item.name for item in stored if isinstance(item, File))
            paths = (item.name if isinstance(item, File) else item.path for item in stored)
            path = next(filter(None, paths), f"{get_stem(name)}-{len(catalogue.records):06}")
            row = dict(zip(columns, cells, strict=True))
            catalogue.records.append(Record(path.replace("\\", "/"), row, split))
    catalogue.skipped += [
        Skipped(name, f"is not in the {layout} table")
        for name in location.images
        if name not in referenced_files
    ]
    return catalogue


def _read_columns(
    shard: "Shard", reading: Reading, open_shards: list["Shard"]
) -> Iterator[tuple[str, list[Any]]]:
    import pyarrow as pa

    from gentk.data.readers.shards import EmbeddedImage

    def list_fields(data_type: Any) -> list[str]:
        return [field.name for field in data_type] if pa.types.is_struct(data_type) else []

    # Only a table with one caption per row repeats images, which their digests identify.
    caption_names = parse_column_flags(reading.column).get("captions", [])
    may_repeat = any(
        (
            infer_column(column.name, False) == "captions"
            or normalize_header(column.name) in caption_names
        )
        and "list" not in str(column.type).partition("<")[0]
        for column in shard.schema
    )
    for column in shard.schema:
        name, data_type = column.name, column.type
        if (
            "bytes" not in list_fields(data_type)
            and "binary" not in str(data_type).partition("<")[0]
        ):
            yield name, _read_values(shard, name)
            continue
        digests = shard.load_digests(name)
        paths = (
            shard.iterate_cells(name, "path")
            if "path" in list_fields(data_type)
            else [None] * len(digests)
        )
        images: list[Picture | None] = []
        for row, (digest, path) in enumerate(zip(digests, paths, strict=True)):
            if digest:
                identity = (digest, path) if may_repeat else (shard, row)
                images.append(Picture(EmbeddedImage(shard, name, row, path, identity, open_shards)))
            else:
                images.append(_get_linked_image(shard, path))
        yield name, images


def _read_values(shard: "Shard", column: str) -> list[Any]:
    feature = shard.features.get(column)
    names = feature.get("names") if isinstance(feature, dict) else None
    if names:  # a class label, where -1 is unknown
        return [
            names[n] if n is not None and 0 <= n < len(names) else None
            for n in shard.iterate_cells(column)
        ]
    first = next(filter(None, islice(shard.iterate_cells(column, batch_size=8), 8)), None)
    if isinstance(first, list) and len(first) > 2 and not isinstance(first[0], str | dict):
        return [()] * shard.count_rows()  # an embedding, which is not loaded
    cells = list(shard.iterate_cells(column))
    linked_image = _get_linked_image(shard, first) if is_image_name(first) else None
    if linked_image and (column == "image" or os.path.isfile(linked_image.stored.fetch())):  # noqa: PTH113
        return [_get_linked_image(shard, cell) for cell in cells]
    return cells


def _get_linked_image(shard: "Shard", path: str | None) -> Picture | None:
    """Return the image at `path`, relative to the directory of `shard`."""
    if not path:
        return None
    name = posixpath.join(posixpath.dirname(shard.file.name), path.replace("\\", "/"))
    return Picture(File(shard.file.root, posixpath.normpath(name)))
