"""Hub datasets and `datasets` objects, both saved into the cache and read from there."""

import contextlib
import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from gentk.clock import exclude_download_time
from gentk.data.cache import (
    compute_digest,
    get_cache_directory,
    get_or_build_directory,
    list_cached_versions,
)
from gentk.data.location import ANNOTATION_SUFFIXES, IMAGE_SUFFIXES, Location, resolve_location
from gentk.data.names import get_suffix, parse_split_name
from gentk.data.parallel import parallel_map
from gentk.data.readers.arrow import read_saved
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, format_list
from gentk.downloads import COMMIT_PATTERN, format_hub_error, limit_hub_timeouts
from gentk.errors import DownloadError, GentkError
from gentk.progress import report_activity, track_progress

_ID = re.compile(r"(?P<forced>hub:)?(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)", re.ASCII)
_URL = re.compile(
    r"(?:(?:https?://)?(?:www\.)?(?:huggingface|hf)\.co/|hf://)datasets/(?P<id>\w[\w.-]*/\w[\w.-]*)"
    r"(?:(?:@|/tree/)(?P<revision>[^/?#]+)|/viewer(?:/(?P<config>[^/?#]+)(?:/[^/?#]+)?)?)?"
    r"/?(?:[?#].*)?",
    re.ASCII | re.IGNORECASE,
)
_FILE_SUFFIXES = IMAGE_SUFFIXES | ANNOTATION_SUFFIXES | {"parquet", "zip"}
_TIMEOUT_SECONDS = 10


def read_hub(location: Location, reading: Reading) -> Catalogue | None:
    if match := _URL.fullmatch(location.spec):
        from_url = {f"hub_{key}": match[key] for key in ("revision", "config") if match[key]}
        values: dict[str, Any] = {k: getattr(reading, k) or unquote(v) for k, v in from_url.items()}
        reading = replace(reading, **values)
    elif not (match := _ID.fullmatch(location.spec)):
        return None
    elif not match["forced"] and (
        Path(match["owner"]).exists() or get_suffix(location.spec) in _FILE_SUFFIXES
    ):
        return None  # a mistyped path, which is no reason to use the network
    return _read_revision(match["id"], reading, location.required_split)


def _read_revision(repository: str, reading: Reading, required_split: str | None) -> Catalogue:
    """Read the pinned commit, else the current one, else the last one that was read."""
    revision = reading.hub_revision or "main"
    # A pin applies only to the repository and revision that it was resolved from.
    pin_key = compute_digest((repository, revision))

    def read_commit(commit: str) -> Catalogue:
        catalogue = _Snapshot(repository, commit, reading).read_splits(required_split)
        catalogue.hub_pin = f"{commit}:{pin_key}"
        return catalogue

    pinned_commit, _, stored_key = (reading.hub_pin or "").partition(":")
    if stored_key == pin_key and COMMIT_PATTERN.fullmatch(pinned_commit):
        return read_commit(pinned_commit)
    if reading.reader_version == 1:  # a format-1 run has no pin, but its cache entry may remain
        for directory in list_cached_versions(
            ("hub", repository, reading.hub_config, reading.hub_revision)
        ):
            return _read_directory(directory, reading)
    if COMMIT_PATTERN.fullmatch(revision):
        return read_commit(revision)

    subject = ("hub-revision", repository, reading.hub_config, revision)
    cached_commits = [
        (path / "commit").read_text("ascii") for path in list_cached_versions(subject)
    ]
    try:
        commit = _resolve_commit(repository, revision, max_retries=1 if cached_commits else 3)
        catalogue = read_commit(commit)
    except DownloadError as error:
        for commit in cached_commits:
            with contextlib.suppress(DownloadError):
                catalogue = read_commit(commit)
                catalogue.notes.append(f"{error} Using the cached commit {commit[:7]}.")
                return catalogue
        raise
    get_or_build_directory(
        subject, [commit], lambda directory: (directory / "commit").write_text(commit, "ascii")
    )
    return catalogue


def _resolve_commit(repository: str, revision: str, max_retries: int) -> str:
    """`HfApi.dataset_info` makes the same request, but without retries."""
    from huggingface_hub import HfApi, errors
    from huggingface_hub.utils import (  # type: ignore[attr-defined]
        build_hf_headers,
        hf_raise_for_status,
        http_backoff,
    )

    url = f"{HfApi().endpoint}/api/datasets/{repository}/revision/{quote(revision, safe='')}"
    try:
        with exclude_download_time():
            response = http_backoff(
                "GET",
                url,
                max_retries=max_retries,
                headers=build_hf_headers(),
                timeout=_TIMEOUT_SECONDS,
            )
        hf_raise_for_status(response)
        return str(response.json()["sha"])
    except errors.RevisionNotFoundError as error:
        raise GentkError(f"{repository} has no --hub-revision {revision}.") from error
    except Exception as error:  # the client's exceptions share no base class
        raise DownloadError(
            f"{repository} is not a local path, and could not be downloaded:"
            f" {format_hub_error(error)}."
        ) from error


@dataclass(frozen=True)
class _Snapshot:
    """One commit of a dataset. Each split is downloaded on first use and stored once, as Arrow."""

    repository: str
    commit: str
    reading: Reading

    def read_splits(self, required_split: str | None) -> Catalogue:
        """Read `required_split`, or all splits for "all", and the held-out split."""
        hub_names = self._list_splits()
        if self.reading.reader_version == 1:  # its row names count the rows of all splits
            return _read_directory(self._fetch_splits(hub_names), self.reading)
        splits = {name: parse_split_name(name) or name for name in hub_names}
        catalogue = Catalogue("Hub dataset", [])

        def add_split(split: str) -> None:
            for name in [name for name in hub_names if splits[name] == split]:
                part = _read_directory(self._fetch_splits([name]), self.reading)
                for record in part.records:
                    record.name = f"{name}/{record.name}"
                catalogue.records += part.records
                catalogue.notes += part.notes
                catalogue.skipped += part.skipped

        available = list(dict.fromkeys(splits.values()))
        held_out = [split for split in ("test", "validation") if split in available]
        required = (
            parse_split_name(required_split or "") or required_split or next(iter(held_out), "all")
        )
        if required == "all" or len(available) == 1 or self.reading.test_classes:
            for split in available:
                add_split(split)
            return catalogue
        if required not in available:
            raise GentkError(
                f"{self.repository} has no split {required!r}. Give --split one of:"
                f" {format_list([*available, 'all'])}."
            )
        add_split(required)
        for split in held_out:
            if split != required:
                add_split(split)
                # A test split may withhold a column, and then the validation split is used.
                if _list_filled_columns(catalogue, split) >= _list_filled_columns(
                    catalogue, required
                ):
                    break
            elif required_split is None:
                break
        return catalogue

    @property
    def _cache_key(self) -> tuple[str | None, ...]:
        return ("hub-commit", self.repository, self.reading.hub_config, self.commit)

    def _list_splits(self) -> list[str]:
        def write_names(directory: Path) -> None:
            with self._open_builder() as builder:
                names = [str(name) for name in builder.config.data_files]
            (directory / "splits.json").write_text(json.dumps(names), "ascii")

        directory = get_or_build_directory(self._cache_key, [], write_names)
        return list(json.loads((directory / "splits.json").read_bytes()))

    def _fetch_splits(self, names: Sequence[str]) -> Path:
        key = (*self._cache_key, *names)
        # Files remain here after a failed download, so that the next attempt continues it.
        download_directory = get_cache_directory() / "downloads" / compute_digest(key)

        def convert_files(directory: Path) -> None:
            import datasets
            from datasets.data_files import DataFilesDict, DataFilesList

            with self._open_builder() as builder:
                local_files = DataFilesDict()
                for name in names:
                    paths = self._download_files(
                        builder.config.data_files[name], download_directory
                    )
                    local_files[name] = DataFilesList(paths, [()] * len(paths))
                builder.config.data_files = local_files
                try:
                    with _disable_progress_bars():
                        builder.download_and_prepare(verification_mode="no_checks")
                    splits = {name: builder.as_dataset(name) for name in names}
                    _save_dataset(datasets.DatasetDict(splits), directory)
                except Exception as error:  # any exception of the file format's parser
                    raise DownloadError(
                        f"The {builder.name} files of {self.repository} (split"
                        f" {format_list(names)}) cannot be converted: {format_hub_error(error)}."
                    ) from error
                finally:
                    shutil.rmtree(download_directory, ignore_errors=True)

        return get_or_build_directory(key, [], convert_files)

    def _download_files(self, urls: Sequence[str], directory: Path) -> list[str]:
        from huggingface_hub import hf_hub_download

        prefix = f"hf://datasets/{self.repository}@{self.commit}/"

        def download_file(url: str) -> str:
            if not url.startswith(prefix):
                return url
            return hf_hub_download(
                self.repository,
                url.removeprefix(prefix),
                repo_type="dataset",
                revision=self.commit,
                local_dir=directory,
            )

        task = f"downloading files of {self.repository}"
        return list(track_progress(task, parallel_map(download_file, urls), len(urls)))

    @contextlib.contextmanager
    def _open_builder(self) -> Iterator[Any]:
        """Yield a `DatasetBuilder` whose intermediate files are deleted on exit."""
        with (
            exclude_download_time(),
            report_activity(f"downloading {self.repository}"),
            tempfile.TemporaryDirectory(
                dir=get_cache_directory(), ignore_cleanup_errors=True
            ) as temporary_directory,
        ):
            import datasets

            limit_hub_timeouts()
            try:
                yield datasets.load_dataset_builder(
                    self.repository,
                    self.reading.hub_config,
                    revision=self.commit,
                    cache_dir=temporary_directory,
                )
            except GentkError:
                raise
            except Exception as error:  # from the network or from the repository's files
                if isinstance(error, ValueError) and re.match("(Builder)?Config", str(error)):
                    detail = " ".join(str(error).partition("Example of usage")[0].split())
                    raise GentkError(
                        f"Check --hub-config for {self.repository}. {detail}"
                    ) from error
                raise DownloadError(
                    f"{self.repository} could not be downloaded: {format_hub_error(error)}."
                ) from error


def _read_directory(directory: Path, reading: Reading) -> Catalogue:
    catalogue = read_saved(resolve_location(str(directory)), reading) or Catalogue("", [])
    catalogue.layout = "Hub dataset"
    return catalogue


def _list_filled_columns(catalogue: Catalogue, split: str) -> set[str]:
    rows = (record.cells for record in catalogue.records if record.split == split)
    return {name for row in rows for name, cell in row.items() if cell not in (None, "", [], [""])}


@contextlib.contextmanager
def _disable_progress_bars() -> Iterator[None]:
    import datasets

    with contextlib.ExitStack() as cleanup:
        if not datasets.are_progress_bars_disabled():
            cleanup.callback(datasets.enable_progress_bars)
            datasets.disable_progress_bars()
        yield


def cache_dataset(dataset: Any) -> Path:
    """Save `dataset` in the cache, keyed by content: `datasets` fingerprints miss edited files."""
    get_cache_directory().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=get_cache_directory()) as temporary_directory:
        _save_dataset(dataset, Path(temporary_directory))
        content = []
        for shard in sorted(Path(temporary_directory).rglob("*.arrow")):
            with shard.open("rb") as file:
                content += [
                    shard.relative_to(temporary_directory),
                    hashlib.file_digest(file, "sha256").digest(),
                ]
        return get_or_build_directory(
            content,
            [],
            lambda directory: [
                shutil.move(p, directory) for p in Path(temporary_directory).iterdir()
            ],
        )


def _save_dataset(dataset: Any, directory: Path) -> None:
    import datasets

    if not isinstance(dataset, datasets.Dataset | datasets.DatasetDict):
        raise GentkError(
            f"Cannot read a {type(dataset).__name__}. Pass a path, a Dataset or a DatasetDict."
        )
    with _disable_progress_bars():
        dataset.with_format(None).save_to_disk(directory)  # which copies linked images in
