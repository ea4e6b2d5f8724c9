"""A data reader: directories of IDX files, such as MNIST's train-images-idx3-ubyte.gz."""

from __future__ import annotations

import gzip
import io
import math
import re
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gentk.plugin import GentkError, hookimpl

if TYPE_CHECKING:
    from gentk.data import Catalogue, Location, Reader, Reading


@dataclass(frozen=True)
class GrayImage:
    """An image that is no file. gentk fetches it once, and again only when its stamp changes."""

    name: str
    size: tuple[int, int]
    pixels: bytes

    def stamp(self) -> object:
        return self.size, zlib.crc32(self.pixels)

    def fetch(self) -> bytes:
        return b"P5 %d %d 255\n" % self.size + self.pixels  # a PGM file


def read_idx(location: Location, reading: Reading) -> Catalogue | None:
    from gentk.data import Catalogue, Picture, Record

    image_files = [name for name in location.files if re.search(r"images.idx3-ubyte(\.gz)?$", name)]
    if not image_files:
        return None
    catalogue = Catalogue("IDX files", [], used=set(image_files))
    for name in image_files:
        if name.endswith(".gz") and name.removesuffix(".gz") in image_files:
            continue  # it has been unpacked beside itself
        (count, height, width), pixels = _read_array(location.root / name, 3)
        labels = re.sub(r"images(.)idx3", r"labels\1idx1", name)
        classes = (
            _read_array(location.root / labels, 1)[1] if labels in location.files else io.BytesIO()
        )
        catalogue.used.add(labels)
        split = "test" if re.search("t10k|test", Path(name).name) else "train"
        for row in range(count):
            image = GrayImage(f"{name}/{row}", (width, height), pixels.read(width * height))
            cells = {"image": Picture(image), "label": next(iter(classes.read(1)), None)}
            catalogue.records.append(Record(image.name, cells, split))
    return catalogue


def _read_array(path: Path, axes: int) -> tuple[Sequence[int], io.BytesIO]:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack_from(f">{axes + 1}I", content)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise GentkError(f"{path} is corrupt ({error}). Download it again.") from error
    values = content[4 * (axes + 1) :]
    if magic != 0x800 + axes or len(values) != math.prod(shape) or not values:
        raise GentkError(f"{path} is not a whole IDX file of bytes. Download it again.")
    return shape, io.BytesIO(values)


@hookimpl
def gentk_datasets() -> list[Reader]:
    from gentk.data import Reader

    return [Reader("IDX", read_idx)]
