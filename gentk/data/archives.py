"""Extraction of zip archives and tar shards into the cache, within an expansion limit."""

import lzma
import posixpath
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gentk.data.cache import get_or_build_directory
from gentk.data.names import parse_file_split
from gentk.data.records import File
from gentk.errors import GentkError
from gentk.progress import track_progress

MAX_EXPANSION_RATIO = 200  # encoded images hardly compress
_MIN_EXPANSION_LIMIT = 2**28  # bytes that any archive may expand to
_MEMBER_OVERHEAD = 4096  # bytes of disk that even an empty file occupies
_TAR_SUFFIX = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_SHARD_INDEX = re.compile(r"(^|[-_.]|(?<=shard)|(?<=part))\d+(-of-\d+)?$", re.IGNORECASE)


def is_tar_name(name: str) -> bool:
    return bool(_TAR_SUFFIX.search(name))


def is_shard_name(name: str) -> bool:
    """Return whether `name` is a numbered tar file, such as `train-000012.tar`."""
    return bool(re.search(r"(^|[-_/])\d{3,6}(-of-\d+)?\.tar$", name))


def extract_zip(archive: Path) -> Path:
    """Return the cache directory that holds the members of `archive`."""

    def extract_members(directory: Path) -> None:
        with _report_errors(archive), zipfile.ZipFile(archive) as zip_file:
            members = zip_file.infolist()
            byte_count = sum(member.file_size + _MEMBER_OVERHEAD for member in members)
            _check_expansion(archive, byte_count, archive.stat().st_size)
            for member in members:
                member.filename = member.filename.replace("\\", "/")  # PowerShell's zips
            zip_file.extractall(directory, members)  # which confines paths to the directory

    stamp = File(archive.parent, archive.name).stamp()
    return get_or_build_directory(("zip", archive), [stamp], extract_members)


def extract_tars(root: Path, names: Sequence[str], annotation_names: Sequence[str] = ()) -> Path:
    """Return a cache directory with the tar files `names` and copies of `annotation_names`.

    Numbered shards share a subdirectory, so that they do not become classes.
    """

    def extract_members(directory: Path) -> None:
        archive_size = sum((root / name).stat().st_size for name in names)
        byte_count = 0
        for name in track_progress("extracting shards", iter(names), len(names)):
            stem = _TAR_SUFFIX.sub("", posixpath.basename(name))
            group = parse_file_split(f"{stem}.tar") or _SHARD_INDEX.sub("", stem).lstrip(".")
            base = directory / posixpath.dirname(name) / (group if len(names) > 1 else "")
            # Keys may repeat across shards, and a sample's files all lie in one shard.
            prefix = f"{stem}-" if len(names) > 1 and _SHARD_INDEX.search(stem) else ""
            with _report_errors(root / name), tarfile.open(root / name, "r|*") as tar_file:
                for member in tar_file:
                    byte_count += member.size + _MEMBER_OVERHEAD
                    _check_expansion(root / name, byte_count, archive_size)
                    _write_member(tar_file, member, base, prefix)
        for name in annotation_names:
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(root / name, directory / name)

    stamps = [File(root, name).stamp() for name in (*names, *annotation_names)]
    key = ("tar", root, names[0], len(names) > 1)
    return get_or_build_directory(key, stamps, extract_members)


def _write_member(
    tar_file: tarfile.TarFile, member: tarfile.TarInfo, base: Path, prefix: str
) -> None:
    """Write `member` below `base` if it is a regular file. Links and devices are not data."""
    components = [part for part in re.split(r"[/\\:]", member.name) if part.strip(".")]
    if not member.isreg() or not components or components[-1].startswith("."):
        return
    path = base.joinpath(*components[:-1], prefix + components[-1])
    path.parent.mkdir(parents=True, exist_ok=True)
    if source := tar_file.extractfile(member):
        with path.open("xb") as target:
            shutil.copyfileobj(source, target)


def _check_expansion(archive: Path, byte_count: int, archive_size: int) -> None:
    if byte_count > max(_MIN_EXPANSION_LIMIT, MAX_EXPANSION_RATIO * archive_size):
        raise GentkError(
            f"{archive} expands to at least {byte_count / 1e6:,.0f} MB, over "
            f"{MAX_EXPANSION_RATIO} times its size. Extract it and pass the directory."
        )


@contextmanager
def _report_errors(archive: Path) -> Iterator[None]:
    try:
        yield
    except FileExistsError as error:
        raise GentkError(
            f"Cannot unpack {archive}: it holds {Path(error.filename).name} twice."
        ) from error
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        RuntimeError,
    ) as error:
        raise GentkError(
            f"Cannot unpack {archive}: {error}. Extract it and pass the directory."
        ) from error
