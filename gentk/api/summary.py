"""The start-up summary of how training alters the user's images."""

import dataclasses
from collections.abc import Iterator

from gentk.data import Rows
from gentk.errors import GentkError
from gentk.plugin.spec import ModelSpec, TrainOptions

_MIN_REPORTED_FRACTION = 0.005


def summarize_preprocessing(spec: ModelSpec, options: TrainOptions, rows: Rows) -> Iterator[str]:
    for description, flag, is_active in spec.augmentations(options):
        if is_active:
            yield f"Augmentation: {description}; {flag} turns this off."
    no_flip_mask = rows.get_no_flip_mask(range(len(rows)))
    if no_flip_mask is not None and getattr(options, "flip", False):
        yield (
            f"{no_flip_mask.sum():,} of {len(rows):,} rows are never flipped: their captions name a"
            " side or mention text."
        )
    if options.fit != "crop" or rows.array_columns[:1] in ((), ("point",)):
        return
    try:
        dataclasses.replace(options, fit="pad")
    except GentkError:  # the model samples its own crops from the uncropped images
        return
    fractions, uses_boxes = rows.compute_cropped_fractions()
    if fractions.max() >= _MIN_REPORTED_FRACTION:
        flags = "--fit pad --no-boxes" if uses_boxes else "--fit pad"
        yield (
            f"Cropping: --fit crop removes {fractions.mean():.0%} of the image area on average,"
            f" and up to {fractions.max():.0%}; {flags} keeps all of it."
        )
