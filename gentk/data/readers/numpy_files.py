"""Stacks of images and their labels in `.npz` and `.npy` files. Nothing is unpickled."""

from collections import defaultdict
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np

from gentk.data.archives import extract_zip
from gentk.data.columns import infer_column
from gentk.data.location import Location
from gentk.data.names import get_stem, get_suffix, parse_split_name
from gentk.data.pixels import Array, move_channels_last
from gentk.data.readers.roles import parse_directory_name
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, File, Picture, Record, Skipped, format_list
from gentk.errors import GentkError

_MIN_EXTENT = 5  # a shorter axis holds channels


@dataclass(frozen=True, slots=True)
class ArrayImage:
    """The image `index` of a memory-mapped stack."""

    stack_name: str
    index: int
    stack: Array = field(compare=False)
    file_stamp: object = field(compare=False)

    @property
    def name(self) -> str:
        return f"{self.stack_name}/{self.index:06}"

    def stamp(self) -> object:
        return self.file_stamp, self.stack_name, self.index

    def fetch(self) -> bytes:
        file = BytesIO()
        np.save(file, move_channels_last(self.stack[self.index]))
        return file.getvalue()


@dataclass(frozen=True)
class _Column:
    name: str  # the file, and the key within an `.npz`
    array: Array
    file_stamp: object


def read_numpy_files(location: Location, reading: Reading) -> Catalogue | None:
    """Read arrays whose first axis is the row. Arrays of one file or split join by position."""
    names = location.filter_files("npz", "npy")
    if not names or location.images or reading.reader_version == 1:
        return None
    catalogue = Catalogue("NumPy arrays", [], used=set(names))
    tables: dict[tuple[str, str | None], dict[str, _Column]] = defaultdict(dict)
    for name in names:
        file = File(location.root, name)
        is_archive = get_suffix(name) == "npz"
        paths = sorted(extract_zip(file.fetch()).glob("*.npy")) if is_archive else [file.fetch()]
        directory = name.rpartition("/")[0]
        outer_splits = [parse_directory_name(get_stem(name))[0]]
        outer_splits += map(parse_split_name, directory.split("/"))
        for path in paths:
            array_name = f"{name}/{path.stem}" if is_archive else name
            split, words = parse_directory_name(path.stem)
            split = next(filter(None, [split, *outer_splits]), None)
            if (array := _load_array(path, array_name, catalogue)) is not None and array.ndim:
                table = tables[name if is_archive else directory, split]
                table["_".join(words) or "image"] = _Column(array_name, array, file.stamp())
    for (_, split), table in tables.items():
        _add_table(catalogue, table, split)
    if not catalogue.records and not catalogue.skipped:
        shapes = [f"{c.name} {c.array.shape}" for table in tables.values() for c in table.values()]
        raise GentkError(
            f"{location.spec} has no array of shape (N, H, W), (N, H, W, C) or (N, C, H, W). "
            f"Its arrays are: {format_list(shapes)}."
        )
    return catalogue


def _load_array(path: Path, name: str, catalogue: Catalogue) -> Array | None:
    try:
        return np.lib.format.open_memmap(path, mode="r")  # which rejects Python objects
    except (ValueError, OSError, EOFError, OverflowError) as error:
        catalogue.skipped.append(Skipped(name, f"is pickled or corrupt ({str(error).rstrip('.')})"))
        return None


def _is_image_stack(array: Array) -> bool:
    if array.ndim not in (3, 4) or array.dtype.kind not in "buif" or not array.size:
        return False
    shape = move_channels_last(array[0]).shape
    return min(shape[:2]) >= _MIN_EXTENT and shape[2:] in ((), (1,), (3,), (4,))


def _add_table(catalogue: Catalogue, table: dict[str, _Column], split: str | None) -> None:
    stacks = {header: column for header, column in table.items() if _is_image_stack(column.array)}
    if not stacks:
        return
    row_count = len(next(iter(stacks.values())).array)
    cells: dict[str, list[object]] = {}
    for header, column in table.items():
        array, is_stack = column.array, header in stacks
        standard = infer_column(header, is_stack) or infer_column(header.split("_")[-1], is_stack)
        if header in ("x", "y", "arr_0", "arr_1"):
            is_first = header in ("x", "arr_0")
            standard = ("image" if is_first else None) if is_stack else "label"
        if len(array) != row_count and (is_stack or standard):
            raise GentkError(
                f"{column.name} has {len(array):,} rows, but the images beside it have "
                f"{row_count:,}. Pass one file as the source, or use --files 'ignore=PATTERN'."
            )
        header = standard if standard and standard not in cells else header
        if is_stack:
            images = (
                ArrayImage(column.name, i, array, column.file_stamp) for i in range(row_count)
            )
            cells[header] = [Picture(image) for image in images]
        elif len(array) == row_count and array.size == row_count:
            cells[header] = (
                (array.astype(str) if array.dtype.kind == "S" else array).ravel().tolist()
            )
        elif standard == "label" and array.ndim == 2 and (array.sum(1) == 1).all():  # one-hot
            cells[header] = array.argmax(1).tolist()
        elif standard == "captions" and array.dtype.kind == "U":
            cells[header] = array.tolist()
        else:
            catalogue.notes.append(f"Unused array: {column.name} {array.shape}.")
    prefix = next(iter(stacks.values())).name
    for index, row in enumerate(zip(*cells.values(), strict=True)):
        record = Record(f"{prefix}/{index:06}", dict(zip(cells, row, strict=True)), split)
        catalogue.records.append(record)
