"""The sampling tasks, for `gentk serve` and `sample --help`."""

from gentk.plugin import Control, Gallery, ImageInput, SampleTask, Slider

TASKS = (
    SampleTask(
        title="Slots",
        description="Without labels, the model divides an image into slots, one per object.",
        settings={"slots": True},
        controls=[ImageInput("input", "Image")],
    ),
    SampleTask(
        title="Remove",
        description="Click objects to remove their slots. The decoder fills in the region.",
        controls=[
            ImageInput(
                "input",
                "Click an object",
                point_option="at",
                max_point_count=8,
                without_points={"remove": (1,)},
            )
        ],
        outputs=("frames", "grid"),
    ),
    SampleTask(
        title="Replace",
        description="Click an object in each image. The second slot replaces the first.",
        controls=[
            ImageInput(
                "input",
                "Click the object to replace",
                point_option="at",
                without_points={"replace": 1},
            ),
            ImageInput("with_image", "Click its replacement", point_option="with_at"),
        ],
        outputs=("frames", "grid"),
    ),
    SampleTask(
        title="Compose",
        description="Concepts are clusters of slots. Select some to generate scenes of them.",
        controls=[
            Gallery(
                "compose",
                "Concepts",
                settings={"concepts": True, "n": 1},
                value_key="concepts",
                max_count=8,
                default=(0, 1),
            ),
            Slider("n", "Scenes", minimum=1, maximum=16, default=4),
            Control("seed"),
        ],
        more_options=("one_by_one",),
    ),
    SampleTask(
        title="Cutouts",
        description="Each object as a transparent image, at the input's resolution.",
        settings={"cutouts": True},
        controls=[ImageInput("input", "Image")],
    ),
)
