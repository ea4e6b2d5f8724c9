"""A few decoded rows of a source, for defaults that depend on the images' content."""

from collections.abc import Sequence
from itertools import islice

from gentk.data.pixels import Array
from gentk.data.source import Example, Source


def read_first_images(
    source: Source, split: str, columns: Sequence[str], max_count: int, size: int
) -> list[tuple[Array, ...]]:
    """Return `columns` of the first `max_count` usable rows, each as uint8 (size, size, 3)."""
    rows = (
        tuple(row.images[column].array for column in columns)
        for row in source.stream_examples(
            split if split in source.splits else "all", size, "stretch"
        )
        if isinstance(row, Example) and row.images.keys() >= set(columns)
    )
    return list(islice(rows, max_count))


def read_image_shapes(
    source: Source, split: str, column: str, max_count: int
) -> list[tuple[float, float]]:
    """Return the width and height of `column`, or of its bounding box, in the first usable rows."""
    if column not in source.columns:
        return []
    boxes = (
        row.images[column].crop.box
        for row in source.stream_examples(split if split in source.splits else "all", 32, "stretch")
        if isinstance(row, Example) and column in row.images
    )
    return [(right - left, bottom - top) for left, top, right, bottom in islice(boxes, max_count)]
