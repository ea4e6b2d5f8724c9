"""The sampling tasks, for `gentk serve` and `sample --help`."""

from typing import Any

from gentk.plugin import Control, ImageInput, SampleTask
from gentk_pan.options import PAIRED_TASKS


def _can_degrade(model: Any) -> bool:
    return model.options.task not in PAIRED_TASKS


_SEED = Control("seed", "Style seed", available=lambda model: bool(model.options.style_size))

TASKS = (
    SampleTask(
        title="Transform",
        description="Drag the divider to compare the input with the model's output.",
        controls=[
            ImageInput(
                "input",
                "Image",
                example_columns=lambda model: (
                    ("image", "target") if _can_degrade(model) else ("source",)
                ),
            ),
            Control(
                "degrade",
                "The image is clean: degrade it first",
                default=_can_degrade,
                available=_can_degrade,
            ),
            _SEED,
        ],
        more_options=("scale",),
        outputs=("comparison",),
        available=lambda model: model.options.task != "inpaint",
    ),
    SampleTask(
        title="Inpaint",
        description="Paint the hole to fill. Until then, it is the center of the image.",
        controls=[
            ImageInput(
                "input", "Paint the hole", example_columns=("image", "target"), mask_option="mask"
            )
        ],
        more_options=("dilate",),
        outputs=("comparison",),
        available=lambda model: model.options.task == "inpaint",
    ),
)
