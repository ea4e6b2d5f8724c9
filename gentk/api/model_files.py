"""Locating the model file that `--run` or `--init` names. Imports no torch."""

import os
from pathlib import Path

from gentk.data import get_cache_directory
from gentk.downloads import download_latest_file, parse_hub_reference
from gentk.runs.directory import RunDirectory, find_model
from gentk.runs.metadata import RunMetadata
from gentk.runs.redaction import is_absolute_path

PRETRAINED_PREFIX = "pretrained:"


def locate_model(reference: str | os.PathLike[str]) -> tuple[RunDirectory, Path]:
    """Return the run directory and model file of a path or of hub:OWNER/NAME[@REVISION]."""
    if hub_reference := parse_hub_reference(Path(reference).as_posix()):
        repository, revision = hub_reference
        run = get_placeholder_run(repository)
        return run, download_latest_file(repository, run.model.name, revision)
    return find_model(Path(reference))


def format_reference(reference: Path) -> str:
    """Return `reference` in the form that a run stores, which is valid in any working directory."""
    text = reference.as_posix()
    return text if parse_hub_reference(text) else str(reference.absolute())


def get_placeholder_run(name: str) -> RunDirectory:
    """Return the run of a model that has none: a path that ends in `name` and is never created."""
    return RunDirectory(get_cache_directory() / "no-run" / name)


def drop_remote_source(metadata: RunMetadata, run: RunDirectory) -> None:
    """Outside a run, keep the data source only if opening it downloads nothing."""
    source = metadata.data.source
    is_network_path = source.replace("\\", "/").startswith("//")
    is_local = source.startswith("builtin:") or (
        is_absolute_path(source) and not is_network_path and Path(source).exists()
    )
    if not (run.is_run or is_local):
        metadata.data.source = ""
