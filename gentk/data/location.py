"""The file listing of a source. Glob-based loaders silently omit some names, so it uses scandir."""

import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gentk.data.archives import extract_tars, extract_zip, is_shard_name, is_tar_name
from gentk.data.names import get_natural_sort_key, get_suffix
from gentk.data.outputs import (
    get_file_marker_name,
    is_converted_file,
    is_output_directory,
    is_run_directory,
)
from gentk.data.pixels import is_single_image_array
from gentk.data.reading import Reading
from gentk.data.records import Skipped
from gentk.errors import GentkError

IMAGE_SUFFIXES = frozenset(
    {"jpg", "jpeg", "jpe", "jfif", "mpo", "png", "apng", "webp", "avif", "heic", "heif", "hif"}
    | {"gif", "bmp", "tif", "tiff", "jp2", "tga", "ppm", "pgm", "pbm", "pnm"}
)
ANNOTATION_SUFFIXES = frozenset({"csv", "tsv", "jsonl", "json", "txt"})
_ARRAY_ROLE = re.compile("depth|disp|mask|seg|normal|label", re.IGNORECASE)
_MAX_PREVIEW_COUNT = 8  # loose images beside tar shards


@dataclass(frozen=True)
class Location:
    """A source and its files. A `spec` that is not a path, such as `builtin:scenes`, has none."""

    spec: str
    root: Path = Path()
    files: list[str] = field(default_factory=list)  # relative, with `/`, in natural order
    is_single_file: bool = False  # the user named one file, not a directory or an archive
    unlistable: list[Skipped] = field(default_factory=list)
    #: A reader that downloads may omit all but this split and the held-out one (None: only that).
    required_split: str | None = "all"
    outputs: list[str] = field(default_factory=list)  # gentk's own, which `files` excludes
    reader_version: int = 2
    array_images: frozenset[str] = frozenset()  # `.npy` files that count as images
    #: Results that several readers share. `dataclasses.replace` does not copy it.
    cache: dict[object, object] = field(default_factory=dict, init=False, compare=False, repr=False)

    @cached_property
    def images(self) -> list[str]:
        """The files with an image suffix."""
        return [
            name
            for name in self.files
            if get_suffix(name) in IMAGE_SUFFIXES or name in self.array_images
        ]

    def filter_files(self, *suffixes: str) -> list[str]:
        """Return the files with one of the lowercase `suffixes`."""
        return [name for name in self.files if get_suffix(name) in suffixes]


def resolve_location(spec: str, reading: Reading = Reading()) -> Location:  # noqa: B008 (it is frozen)
    """List the directory, archive or file that `spec` names, if it is an existing path."""
    if not spec.strip():
        raise GentkError("The source is empty. Name a directory, a file or a Hub dataset.")
    # Not `resolve`: a link's own name and neighbors are the ones that the user sees.
    path = Path(os.path.abspath(os.path.expanduser(spec)))  # noqa: PTH100, PTH111
    if not os.path.exists(path):  # noqa: PTH110 (unlike `Path.exists`, it never raises)
        return Location(spec)
    if path.is_dir():
        return _extract_tar_files(_list_directory(path, path, reading), reading)
    if get_suffix(path.name) == "zip":
        return _list_directory(path, extract_zip(path), reading, is_archive=True)
    if is_tar_name(path.name):
        root = extract_tars(path.parent, [path.name])
        return _list_directory(path, root, reading, is_archive=True)
    if get_suffix(path.name) not in ANNOTATION_SUFFIXES:
        return Location(str(path), path.parent, [path.name], is_single_file=True)
    # An annotation file selects itself and the images of its directory.
    is_annotation_directory = path.parent.name.lower() in ("annotations", "flickr8k_text")
    location = _list_directory(
        path, path.parent.parent if is_annotation_directory else path.parent, reading
    )
    files = [path.relative_to(location.root).as_posix(), *location.images]
    return replace(location, files=files, is_single_file=True, unlistable=[])


def _list_directory(
    source_path: Path, root: Path, reading: Reading, *, is_archive: bool = False
) -> Location:
    unlistable: list[Skipped] = []
    outputs: list[str] = []
    cutoff_time = reading.output_cutoff_time or -math.inf
    if is_archive and reading.reader_version == 1:
        cutoff_time = math.inf  # unpacking resets the modification times

    def walk_directory(prefix: str, ancestors: frozenset[Path], is_root: bool) -> Iterator[str]:
        directory = (root / prefix).resolve()
        if directory in ancestors:  # a symlink cycle
            return
        try:
            with os.scandir(directory) as entries:
                names = {entry.name + "/" * entry.is_dir() for entry in entries}
        except OSError as error:
            unlistable.append(Skipped(prefix or ".", f"cannot be listed: {error.strerror}"))
            return
        if not is_root and is_output_directory(directory, names, cutoff_time):
            outputs.append(prefix)
            return
        visible = [name for name in names if not name.startswith(".") and name != "__MACOSX/"]
        if reading.reader_version > 1 and is_run_directory(directory, names):
            visible = [name for name in visible if name != "previews/"]
        # An archive of one directory stands for that directory.
        is_wrapper = is_root and is_archive and len(visible) == 1
        for name in sorted(visible, key=get_natural_sort_key):
            if name.endswith("/"):
                yield from walk_directory(prefix + name, ancestors | {directory}, is_wrapper)
            elif get_file_marker_name(name) in names:
                outputs.append(prefix + name)
            else:
                yield prefix + name

    files = list(walk_directory("", frozenset(), True))
    tables = [name for name in files if get_suffix(name) == "parquet"]
    converted = [n for n in tables if "/" in n and is_converted_file(root / n, cutoff_time)]
    # Without other data, `data/train.parquet` is the source's own table.
    data_suffixes = IMAGE_SUFFIXES | {"parquet", "pq", "arrow"}
    if converted and any(get_suffix(n) in data_suffixes and n not in converted for n in files):
        outputs += converted
        files = [name for name in files if name not in converted]
    return Location(
        str(source_path),
        root,
        files,
        unlistable=unlistable,
        outputs=outputs,
        reader_version=reading.reader_version,
        array_images=_list_array_images(root, files if reading.reader_version > 1 else []),
    )


def _extract_tar_files(location: Location, reading: Reading) -> Location:
    """Return the members of the tar files in `location`, if those are its data."""
    names = [name for name in location.files if is_tar_name(name)]
    if not names or reading.reader_version == 1:
        return location
    # Beside other data, only numbered shards are data: `backup.tar` is not.
    if location.images or location.filter_files("parquet", "pq", "arrow", "npz"):
        names = list(filter(is_shard_name, names))
        if not names or len(location.images) > _MAX_PREVIEW_COUNT:
            return location
    root = extract_tars(location.root, names, location.filter_files(*ANNOTATION_SUFFIXES))
    members = _list_directory(Path(location.spec), root, reading, is_archive=True)
    previews = [Skipped(name, "is outside the tar shards") for name in location.images]
    return replace(members, unlistable=[*location.unlistable, *previews])


def _list_array_images(root: Path, files: list[str]) -> frozenset[str]:
    """Return the `.npy` files that hold one image each, such as `depth/1.npy`."""
    names = [name for name in files if get_suffix(name) == "npy"]
    if names and any(get_suffix(name) in IMAGE_SUFFIXES for name in files):
        names = [name for name in names if _ARRAY_ROLE.search(name)]  # the others are features
    probes = names[:: 1 + len(names) // 8]
    are_images = len(names) > 1 and all(is_single_image_array(root / name) for name in probes)
    return frozenset(names if are_images else ())
