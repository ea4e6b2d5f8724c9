"""Data sources: layout detection, indexing, and decoding into cached arrays."""

from importlib import import_module
from typing import TYPE_CHECKING

from gentk.data.reading import Fit, Reading

if TYPE_CHECKING:
    from gentk.data.cache import get_cache_directory
    from gentk.data.conversion import as_datasets
    from gentk.data.crop import Crop, compute_label_map
    from gentk.data.grayscale import is_grayscale
    from gentk.data.loading import open_source
    from gentk.data.location import Location
    from gentk.data.names import get_natural_sort_key
    from gentk.data.reader import Reader
    from gentk.data.records import Catalogue, File, Picture, Record, Skipped
    from gentk.data.rows import Rows
    from gentk.data.source import Source
    from gentk.data.text import read_lines
    from gentk.data.tokenization import (
        CaptionTokenizer,
        build_caption_assets,
        frequent_words,
        split_caption,
        tokenize,
    )

__all__ = [
    "CaptionTokenizer",
    "Catalogue",
    "Crop",
    "File",
    "Fit",
    "Location",
    "Picture",
    "Reader",
    "Reading",
    "Record",
    "Rows",
    "Skipped",
    "Source",
    "as_datasets",
    "build_caption_assets",
    "compute_label_map",
    "frequent_words",
    "get_cache_directory",
    "get_natural_sort_key",
    "is_grayscale",
    "open_source",
    "read_lines",
    "split_caption",
    "tokenize",
]
_MODULE_BY_EXPORT = {
    "get_cache_directory": "cache",
    "as_datasets": "conversion",
    "Crop": "crop",
    "compute_label_map": "crop",
    "is_grayscale": "grayscale",
    "open_source": "loading",
    "Location": "location",
    "get_natural_sort_key": "names",
    "Reader": "reader",
    "Catalogue": "records",
    "File": "records",
    "Picture": "records",
    "Record": "records",
    "Skipped": "records",
    "Rows": "rows",
    "Source": "source",
    "read_lines": "text",
    "CaptionTokenizer": "tokenization",
    "build_caption_assets": "tokenization",
    "frequent_words": "tokenization",
    "split_caption": "tokenization",
    "tokenize": "tokenization",
}


def __getattr__(name: str) -> object:
    """Import on first use, so that `--help` loads neither NumPy nor Pillow."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_EXPORT[name]}"), name)
