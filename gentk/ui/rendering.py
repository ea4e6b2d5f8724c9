"""HTML fragments. The templates escape every value."""

import functools
from importlib import resources
from typing import Any

import gradio as gr
import jinja2


def read_asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


@functools.cache
def _load_macros() -> Any:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(read_asset("fragments.html")).module


def render_fragment(name: str, /, **values: Any) -> str:
    """Return the output of the macro `name` in fragments.html."""
    return str(getattr(_load_macros(), name)(**values))


def create_html(content: str = "", script: str = "", **properties: Any) -> gr.HTML:
    return gr.HTML(content, js_on_load=script, apply_default_css=False, **properties)


def create_message() -> gr.HTML:
    """Return the component for a field's error. It is hidden while it is empty."""
    return create_html(elem_classes="field-message")


def create_widget(script_name: str, value: object, markup: str, **properties: Any) -> gr.HTML:
    """Return an input whose script owns `markup`, sets its value, and triggers `input`.

    The markup is a sibling of Gradio's element, which is rendered again whenever the value changes.
    """
    script = "element.insertAdjacentHTML('afterend', props.markup);"
    script += f"const root = element.nextElementSibling;\n{read_asset(script_name)}"
    return gr.HTML(
        value,
        html_template="",
        js_on_load=script,
        apply_default_css=False,
        markup=markup,
        **properties,
    )
