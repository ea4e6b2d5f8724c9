"""Importing the libraries that only an optional extra of gentk-cli installs."""

import importlib
from types import ModuleType

from gentk.errors import DownloadError


def import_extra(module_name: str, extra: str) -> ModuleType:
    """Import `module_name`, or raise `DownloadError` with the command that installs `extra`."""
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise DownloadError(
            f"{error.name} is not installed; run: pip install 'gentk-cli[{extra}]'"
        ) from error
