"""The built-in readers, in order of precedence. The most general come last."""

from collections.abc import Sequence

from gentk.data.reader import Reader
from gentk.data.readers import (
    arrow,
    caption_json,
    cub,
    directory,
    flickr,
    hub,
    numpy_files,
    pairs,
    table_layout,
)
from gentk.data.synthetic import source as scenes
from gentk.plugin import hookimpl


@hookimpl
def gentk_datasets() -> Sequence[Reader]:
    return (
        Reader("built-in scenes", scenes.read_scenes),
        Reader("Hub", hub.read_hub),
        Reader("saved dataset", arrow.read_saved),
        Reader("Parquet", arrow.read_parquet),
        Reader("NumPy arrays", numpy_files.read_numpy_files),
        Reader("CUB", cub.read_cub),
        Reader("COCO or Karpathy", caption_json.read_caption_json),
        Reader("Flickr8k", flickr.read_flickr),
        Reader("metadata", table_layout.read_tables),
        Reader("A and B folders", pairs.read_pair_directories),
        Reader("image folder", directory.read_image_directory),
    )
