"""The sampling tasks, for `gentk serve` and `sample --help`."""

from typing import Any

from gentk.plugin import Choice, Control, Gallery, SampleTask, Slider


def _has_style(model: Any) -> bool:
    return bool(model.options.method == "s2gan")


def _build_lock_task(locked: str, varied: str) -> SampleTask:
    return SampleTask(
        title=f"Lock {locked}",
        description=f"Select an image. Every result has its {locked}, and another {varied}.",
        controls=[
            Gallery(locked, f"Take the {locked} of", settings={"n": 12}, default=(0,)),
            Slider("n", "Results", minimum=1, maximum=32, default=8),
        ],
        available=_has_style,
    )


_TRUNCATION = Slider("truncation", "Truncation", minimum=0, maximum=1, step=0.05)

TASKS = (
    _build_lock_task("structure", "style"),
    _build_lock_task("style", "structure"),
    SampleTask(
        title="Generate",
        description="One generator samples surface normals, and a second renders them in a style.",
        controls=[
            _TRUNCATION,
            Slider("n", "Results", minimum=1, maximum=32, default=8),
            Control("seed"),
        ],
        examples={"Typical": {"truncation": 0.4}, "Diverse": {"truncation": 1}},
    ),
    SampleTask(
        title="Interpolate",
        description="Move one latent while the other is fixed.",
        controls=[
            Choice(
                "walk",
                "Latent",
                choices=lambda model: ["structure", "style"][: 1 + _has_style(model)],
            ),
            Slider("n", "Frames", minimum=2, maximum=32, default=8),
            Control("seed"),
        ],
        outputs=("frames", "grid"),
    ),
)
