"""The sampling tasks, for `gentk serve` and `sample --help`."""

from typing import Any

from gentk.plugin import Control, MetadataTable, SampleTask, Slider, TextBox


def _has_matcher(model: Any) -> bool:
    return model.matcher is not None


_CAPTIONS = TextBox("caption", "Captions, one per line", example_column="captions")
_CAPTION_COUNT = Slider(
    "num_captions",
    "Caption count, with retrieved ones",
    minimum=1,
    maximum=lambda model: max(10, model.default_caption_count),
    default=lambda model: model.default_caption_count,
    available=_has_matcher,
)
_RETRIEVED = MetadataTable("retrieved", "Retrieved captions")

TASKS = (
    SampleTask(
        title="Generate",
        description="The model enriches your text with matching training captions, and attends to"
        " their words as it generates.",
        settings={"words": 32},
        controls=[_CAPTIONS, _CAPTION_COUNT, Control("seed")],
        more_options=("truncation", "greedy"),
        outputs=("frames", _RETRIEVED, "figures"),
    ),
    SampleTask(
        title="Enrichment",
        description="The same noise with 1, 2, 3, ... captions shows what each one adds.",
        settings={"sweep": True},
        controls=[_CAPTIONS, _CAPTION_COUNT, Control("seed")],
        outputs=("grid",),
        available=_has_matcher,
    ),
    SampleTask(
        title="Interpolate",
        description="From one text to another, with the same noise.",
        controls=[
            TextBox("caption", "From", example_column="captions"),
            TextBox("towards", "To", example_column="captions"),
            Slider("frames", "Frames", minimum=2, maximum=32, default=8),
            Control("seed"),
        ],
        outputs=("frames", "grid"),
    ),
)
