"""The sampling tasks, for `gentk serve` and `sample --help`."""

from typing import Any

from gentk.plugin import Choice, Control, Gallery, ImageInput, SampleTask, Slider


def _generates_images(model: Any) -> bool:
    return not model.options.generates_points


TASKS = (
    SampleTask(
        title="Seed grid",
        description="One result per seed. Truncation trades diversity for typical results.",
        controls=[
            Choice(
                "label",
                "Class",
                choices=lambda model: model.labels,
                unset_label="any",
                available=lambda model: bool(model.labels),
            ),
            Slider("truncation", "Truncation", minimum=0, maximum=1, step=0.05),
            Slider("n", "Results", minimum=1, maximum=64, default=16),
            Control("seed"),
        ],
        examples={
            "Typical": {"truncation": 0.4},
            "Diverse": {"truncation": 1},
            "Large grid": {"n": 48},
        },
    ),
    SampleTask(
        title="Interpolate",
        description="Select two or more seeds, and move the slider from one to the next.",
        controls=[
            Gallery(
                "between",
                "Seeds",
                settings={"n": 24},
                value_key="seed",
                max_count=4,
                default=(0, 1),
            ),
            Slider("frames", "Frames per segment", minimum=2, maximum=32, default=12),
        ],
        outputs=("frames", "grid"),
        available=_generates_images,
    ),
    SampleTask(
        title="Project",
        description="Optimizes a latent until the generator's output is nearest to the image.",
        controls=[
            ImageInput("input", "Image"),
            Slider(
                "projection_steps", "Optimizer steps", minimum=10, maximum=300, step=10, default=30
            ),
        ],
        outputs=("grid",),
        available=_generates_images,
    ),
)
