"""The Gradio components of each kind of control, and the settings that their values give.

Values arrive as the browser's JSON, and are validated here or by the option's declaration.
"""

import dataclasses
import re
import typing
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gradio as gr

from gentk.errors import GentkError
from gentk.plugin import Choice, Control, Slider, TextBox
from gentk.plugin.options import OptionSpec, get_option_specs, strip_optional
from gentk.plugin.settings import SampleSettings
from gentk.ui.access import require_inside_working_directory
from gentk.ui.catalog import ServedModel
from gentk.ui.sampling import SampleRequest
from gentk.ui.sessions import Session

_MAX_RADIO_COUNT, _MAX_SLIDER_RANGE, _MAX_TEXT_LENGTH = 16, 1024, 10_000


@dataclass
class Form:
    """The state that the fields of one page share."""

    served: ServedModel
    session: Session
    #: Fields so far per kind of example, so that each starts with a different one.
    example_counts: Counter[str] = field(default_factory=Counter)

    def get_option_spec(self, name: str) -> OptionSpec:
        options_class = self.served.model.plugin.spec.sample_options
        return (get_option_specs(SampleSettings) | get_option_specs(options_class))[name]

    def get_default(self, control: Control) -> Any:
        default = self.served.resolve_value(control.default)
        return self.get_option_spec(control.option).default if default is None else default

    def set_option(self, request: SampleRequest, name: str, value: Any) -> None:
        """Append to a tuple option. A default value is omitted, as on the command line."""
        spec = self.get_option_spec(name)
        if value is None or value == spec.default:
            return
        if typing.get_origin(spec.hint) is tuple:
            value = (*request.settings.get(name, ()), value)
        request.settings[name] = value

    def select_example_index(self, kind: str, count: int) -> int:
        self.example_counts[kind] += 1
        return (self.example_counts[kind] - 1) % max(count, 1)


@dataclass(frozen=True)
class Field:
    #: The options that it sets. An error that names one is shown beside it.
    options: Sequence[str]
    components: Sequence[Any]
    #: The events that submit the form.
    triggers: Sequence[Any]
    #: (request, one value per component)
    apply_values: Callable[..., None]


def get_label(control: Control) -> str:
    return control.label or control.option.replace("_", " ").capitalize()


def build_option_field(form: Form, control: Control) -> Field:
    """Derive the widget from the option's type and bounds."""
    spec, default = form.get_option_spec(control.option), form.get_default(control)
    hint = strip_optional(spec.hint)
    attributes = {"option": control.option, "label": control.label, "default": default}
    info = None if control.label or control.option == "seed" else spec.help
    if typing.get_origin(hint) is typing.Literal:
        unset_label = "default" if spec.default is None else ""
        choice = Choice(**attributes, choices=typing.get_args(hint), unset_label=unset_label)
        return build_choice_field(form, choice, info)
    if hint not in (bool, int, float):
        return build_text_field(form, dataclasses.replace(control, default=default), info)
    low, high = spec.at_least, spec.at_most
    if (
        default is not None
        and low is not None
        and high is not None
        and high - low <= _MAX_SLIDER_RANGE
    ):
        step = 1 if hint is int else (high - low) / 100
        slider = Slider(**attributes, minimum=low, maximum=high, step=step)
        return build_slider_field(form, slider, info)
    component_class = gr.Checkbox if hint is bool else gr.Number
    component = component_class(default, label=get_label(control), info=info, interactive=True)

    def apply_values(request: SampleRequest, value: Any) -> None:
        form.set_option(request, control.option, value)

    return Field([control.option], [component], [component.change], apply_values)


def build_slider_field(form: Form, control: Slider, info: str | None = None) -> Field:
    label, maximum = get_label(control), form.served.resolve_value(control.maximum)
    slider = gr.Slider(
        control.minimum,
        maximum,
        form.get_default(control),
        step=control.step,
        label=label,
        info=info,
        buttons=[],
        interactive=True,
    )

    def apply_values(request: SampleRequest, value: Any) -> None:
        if not (isinstance(value, int | float) and control.minimum <= value <= maximum):
            raise GentkError(f"{label} must be from {control.minimum} to {maximum}, not {value}.")
        form.set_option(request, control.option, control.convert(value))

    return Field([control.option], [slider], [slider.change], apply_values)


def create_selector(
    label: str, choices: Sequence[Any], default: Any, unset_label: str = "", info: str | None = None
) -> Any:
    """Return a radio group or a dropdown. Its value is an index, as text, or "" for unset."""
    entries = [(unset_label, "")] * bool(unset_label)
    entries += [(str(choice), str(index)) for index, choice in enumerate(choices)]
    value = str(choices.index(default)) if default in choices else entries[0][1]
    component_class = gr.Radio if len(entries) <= _MAX_RADIO_COUNT else gr.Dropdown
    return component_class(entries, value=value, label=label, info=info, interactive=True)


def get_selected_choice(choices: Sequence[Any], value: Any) -> Any:
    return {str(index): choice for index, choice in enumerate(choices)}.get(str(value))


def build_choice_field(form: Form, control: Choice, info: str | None = None) -> Field:
    choices, default = form.served.resolve_value(control.choices), form.get_default(control)
    is_keyed = isinstance(choices, Mapping)
    if is_keyed:
        defaults = dict(default or {})
    else:
        choices, defaults = {get_label(control): choices}, {get_label(control): default}
    selectors = [
        create_selector(key, values, defaults.get(key), control.unset_label, info)
        for key, values in choices.items()
    ]

    def apply_values(request: SampleRequest, *values: Any) -> None:
        for key, value in zip(choices, values, strict=True):
            if (choice := get_selected_choice(choices[key], value)) is not None:
                form.set_option(request, control.option, f"{key}={choice}" if is_keyed else choice)

    triggers = [selector.change for selector in selectors]
    return Field([control.option], selectors, triggers, apply_values)


def build_text_field(form: Form, control: Control, info: str | None = None) -> Field:
    """The text of a control other than `TextBox` may be opened as a path."""
    hint = strip_optional(form.get_option_spec(control.option).hint)
    is_multiline = typing.get_origin(hint) is tuple
    item_hint = typing.get_args(hint)[0] if is_multiline else hint
    column = control.example_column if isinstance(control, TextBox) else ""
    examples = form.served.examples.list_texts(column) if column else []
    default = form.get_default(control)
    if examples and not default:
        default = examples[form.select_example_index(column, len(examples))]
    items = default if isinstance(default, tuple) else [default] * (default is not None)
    textbox = gr.Textbox(
        "\n".join(map(str, items)),
        label=get_label(control),
        info=info,
        lines=2 if is_multiline else 1,
        max_length=_MAX_TEXT_LENGTH,
        interactive=True,
    )
    triggers = [textbox.submit, gr.Button("Apply", variant="primary", size="md").click]
    if examples:
        triggers.append(create_example_buttons({text: {textbox: text} for text in examples}))

    def apply_values(request: SampleRequest, value: Any) -> None:
        text = str(value or "")[:_MAX_TEXT_LENGTH]
        lines = list(filter(None, map(str.strip, text.splitlines() if is_multiline else [text])))
        if column and not lines:
            raise GentkError("Type a text, or click an example.")
        for line in lines:
            if not isinstance(control, TextBox) and item_hint in (str, Path):
                _register_paths(request, line)
            form.set_option(request, control.option, _parse_item(item_hint, line))

    return Field([control.option], [textbox], triggers, apply_values)


def create_example_buttons(examples: Mapping[str, Mapping[Any, Any]]) -> Any:
    """Create a button per label, which sets components to values. Return the event after that."""
    click_count = gr.State(0)
    with gr.Row(elem_classes="example-buttons"):
        for label, values in examples.items():
            gr.Button(label, size="sm", min_width=0, scale=0).click(
                lambda count, values=values: {**values, click_count: count + 1},
                click_count,
                [*values, click_count],
                show_progress="hidden",
            )
    return click_count.change


def _register_paths(request: SampleRequest, text: str) -> None:
    """Reject `text` if it, or a part such as the PATH of KEY=PATH, leaves the working directory."""
    for part in map(str.strip, [text, *re.split("[=,]", text)]):
        if require_inside_working_directory(part).is_file():
            request.files[Path(part)] = str(Path(part))


def _parse_item(hint: Any, text: str) -> Any:
    try:
        return hint(text) if hint in (int, float) else text
    except ValueError:
        return text  # the option's validation names the expected type
