"""The fields that select images: an upload or example to click or paint on, and a gallery."""

import shutil
from pathlib import Path
from typing import Annotated, Any

import pydantic
from PIL import Image, ImageDraw

from gentk.errors import GentkError
from gentk.plugin import Gallery, ImageInput
from gentk.report import to_image
from gentk.ui.fields import Field, Form, create_selector, get_label, get_selected_choice
from gentk.ui.images import ImageFile, encode_data_uri
from gentk.ui.rendering import create_widget, render_fragment
from gentk.ui.sampling import SampleRequest, run_request
from gentk.ui.sessions import MAX_UPLOAD_BYTES

_Coordinate = Annotated[int, pydantic.Field(ge=0, le=2**16)]


class _Stroke(pydantic.BaseModel):
    width: _Coordinate
    points: list[tuple[_Coordinate, _Coordinate]]


class _ImageSelection(pydantic.BaseModel):
    """The value of image_field.js. Coordinates are pixels of the original image."""

    id: str | None
    points: list[tuple[_Coordinate, _Coordinate]] = []
    strokes: list[_Stroke] = []


def build_image_field(form: Form, control: ImageInput) -> Field:
    served, session = form.served, form.session
    examples = served.examples.list_images(served.resolve_value(control.example_columns))
    images = [*session.uploads, *examples]
    index = form.select_example_index("image", len(examples))
    selected = examples[index] if examples and not control.is_optional else None
    if control.option == "input" and session.selected_image in images:
        selected = session.selected_image
    elif session.selected_image == selected and len(examples) > 1:
        selected = examples[index - 1]
    widget = create_widget(
        "image_field.js",
        _ImageSelection(id=selected.id if selected else None).model_dump(),
        render_fragment("image_field", label=get_label(control), control=control),
        images=[image.to_json() for image in images],
        upload_url=f"sessions/{session.id}/uploads",
        max_upload_bytes=MAX_UPLOAD_BYTES,
        max_point_count=control.max_point_count if control.point_option else 0,
        paints_mask=bool(control.mask_option),
    )
    keys = served.resolve_value(control.keys)
    selectors = [create_selector("Take", keys, None)] if keys else []

    def apply_values(request: SampleRequest, value: Any, key_index: Any = None) -> None:
        selection = _ImageSelection.model_validate(value)
        if selection.id is None and control.is_optional:
            return
        image = next((i for i in (*form.session.uploads, *examples) if i.id == selection.id), None)
        if image is None:
            raise GentkError("Upload an image, or click an example.")
        if control.option == "input":
            form.session.selected_image = request.input_image = image
        path = _register_image(request, image)
        prefix = f"{get_selected_choice(keys, key_index)}=" if keys else ""
        form.set_option(request, control.option, prefix + str(path))
        if control.point_option:
            for x, y in selection.points[: control.max_point_count]:
                form.set_option(request, control.point_option, f"{x},{y}")
            request.settings |= {} if selection.points else control.without_points
        if control.mask_option and selection.strokes:
            mask_path = request.directory / "painted-mask.png"  # no upload's name has a hyphen
            _render_mask(image.size, selection.strokes).save(mask_path, compress_level=1)
            request.files[mask_path] = mask_path.name
            form.set_option(request, control.mask_option, str(mask_path))

    options = list(filter(None, (control.option, control.point_option, control.mask_option)))
    triggers = [widget.input, *(selector.change for selector in selectors)]
    return Field(options, [widget, *selectors], triggers, apply_values)


def _register_image(request: SampleRequest, image: ImageFile) -> Path:
    """Allow sampling to read `image`, and add it to the download if it is temporary."""
    request.files[image.path] = image.path.name if image.is_temporary else image.path.as_posix()
    if image.is_temporary:
        shutil.copyfile(image.path, request.directory / image.path.name)
    return image.path


def _render_mask(size: tuple[int, int], strokes: list[_Stroke]) -> Image.Image:
    canvas = ImageDraw.Draw(mask := Image.new("L", size))
    for stroke in strokes:
        canvas.line(stroke.points, 255, stroke.width)
        for point in stroke.points:
            canvas.circle(point, stroke.width / 2, 255)
    return mask


def build_gallery_field(form: Form, control: Gallery) -> Field:
    entries = _load_gallery(form, control)
    defaults = [
        index for index in form.served.resolve_value(control.default) or () if index < len(entries)
    ]
    widget = create_widget(
        "gallery.js",
        defaults,
        render_fragment("gallery", label=get_label(control), entries=entries, control=control),
        max_count=control.max_count,
    )

    def apply_values(request: SampleRequest, indices: Any) -> None:
        selected = [get_selected_choice(entries, index) for index in indices[: control.max_count]]
        if not (values := [entry["value"] for entry in selected if entry]):
            raise GentkError("Click an image to select it.")
        value = values[0] if control.max_count == 1 else ",".join(map(str, values))
        form.set_option(request, control.option, value)

    return Field([control.option], [widget], [widget.input], apply_values)


def _load_gallery(form: Form, control: Gallery) -> list[dict[str, Any]]:
    served, key = form.served, repr((control.settings, control.value_key))
    if key not in served.galleries:
        request = SampleRequest(form.session.create_directory())
        try:
            results = run_request(served, request, control.settings, "gallery").results
        finally:
            shutil.rmtree(request.directory)
        entries = []
        for index, result in enumerate(results):
            value = result.facts[control.value_key] if control.value_key else index
            if result.image is not None:
                uri = encode_data_uri(to_image(result.image))
                entries.append(
                    {"uri": uri, "value": value[0] if isinstance(value, list) else value}
                )
        served.galleries[key] = entries
    return served.galleries[key]
