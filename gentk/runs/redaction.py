"""Removing local paths from files that users share."""

import dataclasses
import typing
from collections.abc import Callable
from pathlib import Path, PureWindowsPath
from typing import Any

from gentk.data.reading import Reading
from gentk.plugin.options import get_option_specs
from gentk.runs.metadata import RunMetadata


def is_absolute_path(value: object) -> bool:
    """Whether `value` is a POSIX or Windows path that starts at a root or a home directory."""
    return isinstance(value, str) and bool(PureWindowsPath(value).anchor or value.startswith("~"))


def get_base_name(path: str) -> str:
    return PureWindowsPath(path).name


def redact_options(
    values: dict[str, Any], options_class: type, replace_path: Callable[[str], str]
) -> dict[str, Any]:
    """Apply `replace_path` to absolute paths, and to every option that is declared as a `Path`."""
    path_options = {
        name
        for name, option in (get_option_specs(options_class) | get_option_specs(Reading)).items()
        if Path in (option.hint, *typing.get_args(option.hint))
    }

    def redact_value(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [redact_value(name, item) for item in value]
        is_path = is_absolute_path(value) or (value and name in path_options)
        return replace_path(str(value)) if is_path else value

    return {name: redact_value(name, value) for name, value in values.items()}


def redact_metadata(metadata: RunMetadata, options_class: type) -> RunMetadata:
    """Return the metadata for a model file that is stored outside its run."""
    source = "" if is_absolute_path(metadata.data.source) else metadata.data.source
    reading = redact_options(metadata.data.reading, options_class, get_base_name)
    return dataclasses.replace(
        metadata,
        options=redact_options(metadata.options, options_class, get_base_name),
        given=redact_options(metadata.given, options_class, get_base_name),
        data=dataclasses.replace(metadata.data, source=source, reading=reading),
        init=metadata.init and "RUN",
        log={},
    )
