"""The sampling tasks, for `gentk serve` and `sample --help`."""

from typing import Any

from gentk.plugin import Choice, Control, ImageInput, SampleTask, Slider


def _get_tag_values(model: Any) -> dict[str, list[str]]:
    return {factor: values for factor, values in model.tags.values.items() if values}


def _list_editable_factors(model: Any) -> list[str]:
    """Return the tagged factors, with the identity last."""
    factors = list(_get_tag_values(model))
    return sorted(factors, key=lambda factor: factor == model.tags.factors[0])


def _get_initial_edit(model: Any) -> dict[str, str]:
    factor = _list_editable_factors(model)[0]
    values = model.tags.values[factor]
    return {factor: values[len(values) // 3]}


_IMAGE = ImageInput("input", "Image")

TASKS = (
    SampleTask(
        title="Edit tags",
        description="The image is encoded as one code per tag. Replace codes to render it anew."
        " With no tag set, the new tags are random.",
        controls=[
            _IMAGE,
            Choice("set", choices=_get_tag_values, unset_label="keep", default=_get_initial_edit),
        ],
    ),
    SampleTask(
        title="Sweep",
        description="Every value of one tag, or of two in a grid.",
        controls=[
            _IMAGE,
            Choice("sweep", "Sweep", choices=_list_editable_factors),
            Choice("sweep", "Second sweep", choices=_list_editable_factors, unset_label="none"),
        ],
        outputs=("frames", "grid"),
    ),
    SampleTask(
        title="Copy a tag",
        description="Take one code from a second image.",
        controls=[
            _IMAGE,
            ImageInput("copy", "Copy from", keys=lambda model: model.tags.factors[::-1]),
        ],
    ),
    SampleTask(
        title="From tags",
        description="Generate from tags alone, without an input image.",
        settings={"from_tags": True},
        controls=[
            Choice("set", choices=_get_tag_values, unset_label="random"),
            Slider("n", "Results", minimum=1, maximum=32, default=8),
            Control("seed"),
        ],
        available=lambda model: _get_tag_values(model).keys() == model.tags.values.keys(),
    ),
    SampleTask(
        title="Predict",
        description="For each tag, the value whose code is nearest to the image's.",
        settings={"predict": True},
        controls=[_IMAGE],
        outputs=("grid",),
    ),
)
