"""The form and the results of one sampling task."""

import itertools
import logging
import re
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

import gradio as gr

from gentk.errors import GentkError
from gentk.plugin import Choice, Control, Gallery, ImageInput, SampleTask, Slider, TextBox
from gentk.plugin.options import format_flag
from gentk.ui import fields, image_fields
from gentk.ui.fields import Field, Form
from gentk.ui.rendering import create_html, create_message, render_fragment
from gentk.ui.results import render_outputs
from gentk.ui.sampling import SampleRequest, run_request
from gentk.ui.sessions import SessionStore

_RESULT_CLASSES = "document.querySelector('.results')?.classList"


def format_error(error: Exception) -> str:
    """Return the message for the page. An unexpected error's details go to the server's log."""
    if isinstance(error, GentkError):
        return str(error)
    logging.getLogger(__name__).error("A request failed.", exc_info=error)
    return f"The request failed with {type(error).__name__}. The server's log has the traceback."


class TaskPage:
    """Creates its components in the current Gradio context."""

    def __init__(self, form: Form, task: SampleTask, sessions: SessionStore) -> None:
        self._form, self._task, self._sessions = form, task, sessions
        self._fields: list[Field] = []
        self._last_submission: object = None
        #: One per field, and a last one for errors that name no field.
        self._messages: list[gr.HTML] = []
        create_html(render_fragment("paragraph", text=task.description))
        with gr.Row(elem_classes="task", equal_height=False):
            with gr.Column(scale=4, min_width=300, elem_classes="controls"):
                self._add_fields(task.controls)
                self._add_examples()
                if task.more_options:
                    with gr.Accordion("More options", open=False):
                        self._add_fields([Control(name) for name in task.more_options])
            with gr.Column(scale=7, min_width=300, elem_classes="results"):
                self._messages.append(create_message())
                # The script submits the form once, when the browser has mounted it.
                result = create_html(
                    render_fragment("paragraph", text="Sampling…"),
                    "setTimeout(() => trigger('submit'));",
                    elem_id="result",
                )
        gr.on(
            [result.submit, *(trigger for field in self._fields for trigger in field.triggers)],
            self.submit_form,
            [component for field in self._fields for component in field.components],
            [result, *self._messages],
            preprocess=False,
            trigger_mode="always_last",
            # Gradio's progress animation costs the browser more CPU time than most samples take.
            show_progress="hidden",
            js=f"(...values) => ({_RESULT_CLASSES}.add('busy'), values)",
        ).then(None, js=f"() => {_RESULT_CLASSES}.remove('busy')")

    def submit_form(self, *values: Any) -> list[Any]:
        """Return the new result and messages. After an error, the previous result remains."""
        # The session is deleted while a page is disconnected, as on a laptop that sleeps.
        session = self._form.session = self._sessions.open_session(self._form.session.id)
        if self._last_submission == (values, session):  # Gradio also reports a change on blur
            return [gr.skip()] * (1 + len(self._messages))
        self._last_submission = (values, session)
        request = SampleRequest(session.create_directory(), dict(self._task.settings))
        remaining = iter(values)
        field_values = [list(itertools.islice(remaining, len(f.components))) for f in self._fields]
        messages, field_index = [""] * len(self._messages), None
        try:
            for field_index, field in enumerate(self._fields):
                field.apply_values(request, *field_values[field_index])
            field_index = None
            result = self._render_result(request)
        except Exception as error:
            shutil.rmtree(request.directory, ignore_errors=True)
            text = request.shorten_paths(format_error(error))
            if field_index is None:
                field_index = next(self._find_fields(text, field_values), -1)
            messages[field_index] = render_fragment("error", text=text)
            return [gr.skip(), *messages]
        session.replace_result(request.directory)
        return [result, *messages]

    def _add_fields(self, controls: Sequence[Control]) -> None:
        for control in controls:
            if self._form.served.resolve_value(control.available):
                classes = ["field", f"field-{control.option}"]
                with gr.Column(elem_classes=classes, min_width=0):
                    self._fields.append(_build_field(self._form, control))
                    self._messages.append(create_message())

    def _add_examples(self) -> None:
        components = {field.options[0]: field.components[0] for field in self._fields}
        if examples := {
            label: {components[name]: value for name, value in values.items()}
            for label, values in self._task.examples.items()
            if values.keys() <= components.keys()
        }:
            fields.create_example_buttons(examples)

    def _render_result(self, request: SampleRequest) -> str:
        served, columns = self._form.served, []
        variants = served.resolve_value(self._task.variants) or {"": {}}
        for index, (title, settings) in enumerate(variants.items(), 1):
            name = f"results-{index}" if len(variants) > 1 else "results"
            response = run_request(served, request, settings, name)
            content = render_outputs(self._task, response, request.input_image)
            columns.append({"title": title, "content": content, "command": response.command})
        return render_fragment(
            "result",
            columns=columns,
            download_url=f"sessions/{self._form.session.id}/results/{request.directory.name}",
            has_attachments=any(path.is_file() for path in request.directory.iterdir()),
        )

    def _find_fields(self, message: str, field_values: Sequence[Sequence[Any]]) -> Iterator[int]:
        """Yield the indices of the fields whose flag `message` names, then whose text it quotes."""
        for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", message):
            for index, field in enumerate(self._fields):
                if flag in map(format_flag, field.options):
                    yield index
        for index, (field, values) in enumerate(zip(self._fields, field_values, strict=True)):
            lines = (
                str(values[0]).splitlines() if isinstance(field.components[0], gr.Textbox) else []
            )
            if any(repr(line.strip()[:80])[:-1] in message for line in lines if line.strip()):
                yield index


def _build_field(form: Form, control: Control) -> Field:
    match control:
        case ImageInput():
            return image_fields.build_image_field(form, control)
        case Gallery():
            return image_fields.build_gallery_field(form, control)
        case Slider():
            return fields.build_slider_field(form, control)
        case Choice():
            return fields.build_choice_field(form, control)
        case TextBox():
            return fields.build_text_field(form, control)
    return fields.build_option_field(form, control)
