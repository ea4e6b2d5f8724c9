"""Parquet and Arrow files, read in batches without importing `datasets`."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gentk.data.cache import get_or_build_directory
from gentk.data.names import get_suffix
from gentk.data.records import File
from gentk.data.text import get_lfs_pointer_error
from gentk.errors import GentkError

_IMAGE_BATCH_SIZE = 32


class Shard:
    """One file of a table."""

    def __init__(self, file: File) -> None:
        self.file, self.stamp = file, file.stamp()
        self._is_parquet = get_suffix(file.name) != "arrow"
        self._cursors: dict[str, tuple[int, Iterator[Any]]] = {}
        with self._open_file() as reader:
            self.schema = reader.schema_arrow if self._is_parquet else reader.schema

    @cached_property
    def features(self) -> dict[str, Any]:
        """The `datasets` feature of every column, including class names."""
        stored = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}"))
        return dict(stored.get("info", {}).get("features", {}))

    def iterate_cells(
        self, column: str, field_name: str | None = None, batch_size: int = 4096
    ) -> Iterator[Any]:
        """Yield the cells of `column`, or their struct field `field_name`."""
        with self._open_file() as reader:
            if self._is_parquet:
                columns = [f"{column}.{field_name}" if field_name else column]
                reader = reader.iter_batches(batch_size, columns=columns, use_threads=False)
            for batch in reader:
                array = batch.column(column)
                if field_name:  # unlike `field`, `flatten` keeps a missing row missing
                    array = array.flatten()[array.type.get_field_index(field_name)]
                for start in range(0, len(array), batch_size):
                    yield from array.slice(start, batch_size).to_pylist()

    def count_rows(self) -> int:
        """Return the row count."""
        with self._open_file() as reader:
            return int(reader.metadata.num_rows if self._is_parquet else sum(map(len, reader)))

    def read_content(self, column: str, row: int) -> bytes | None:
        """Return the encoded image in `row`. Ascending rows need only one pass over the file."""
        position, cells = self._cursors.get(column, (row + 1, iter(())))
        if position > row:
            position, cells = 0, self._iterate_contents(column)
        for _ in range(row - position):
            next(cells)
        self._cursors[column] = (row + 1, cells)
        content: bytes | None = next(cells)
        return content

    def close_cursors(self) -> None:
        """Close the file handles that `read_content` leaves open."""
        self._cursors.clear()

    def load_digests(self, column: str) -> list[str | None]:
        """Return the content digest of every cell of `column`, or None for a null cell."""

        def write_digests(directory: Path) -> None:
            digests = [
                None if cell is None else hashlib.sha256(cell).hexdigest()[:24]
                for cell in self._iterate_contents(column)
            ]
            (directory / "digests.json").write_text(json.dumps(digests), encoding="ascii")

        directory = get_or_build_directory(
            ("digests", self.file.fetch(), column), [self.stamp], write_digests
        )
        return list(json.loads((directory / "digests.json").read_bytes()))

    def _iterate_contents(self, column: str) -> Iterator[Any]:
        is_struct = pa.types.is_struct(self.schema.field(column).type)
        return self.iterate_cells(column, "bytes" if is_struct else None, _IMAGE_BATCH_SIZE)

    @contextmanager
    def _open_file(self) -> Iterator[Any]:
        path, start = self.file.fetch(), b""
        try:
            with path.open("rb") as file:
                start = file.read(32)
                file.seek(0)
                if self._is_parquet:  # with a buffer, a large row group is not read in one piece
                    yield pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
                else:
                    with pa.memory_map(str(path)) as mapped:
                        yield pa.ipc.open_stream(mapped)
        except (pa.ArrowException, OSError) as error:
            problem = get_lfs_pointer_error(start) or f"cannot be read ({error}). Get a fresh copy"
            raise GentkError(f"{path} {problem}.") from error


@dataclass(frozen=True, slots=True)
class EmbeddedImage:
    """An image inside a table. Two are equal if they have the same `identity`."""

    shard: Shard = field(compare=False)
    column: str
    row: int = field(compare=False)
    path: str | None = field(compare=False)
    identity: object
    open_shards: list[Shard] = field(compare=False)  # shared by a source's images

    @property
    def name(self) -> str:
        return f"{self.shard.file.name} row {self.row}" + (f" ({self.path})" if self.path else "")

    def stamp(self) -> object:
        return self.shard.stamp, self.column, self.row

    def fetch(self) -> bytes:
        if self.shard not in self.open_shards:  # or a thousand shards would all stay open
            while self.open_shards:
                self.open_shards.pop().close_cursors()
            self.open_shards.append(self.shard)
        return self.shard.read_content(self.column, self.row) or b""
