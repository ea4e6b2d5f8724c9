"""The tab that starts, shows and stops a training run. All browsers share one run."""

import itertools
import threading
import typing
from typing import Any

import gradio as gr

from gentk.errors import GentkError
from gentk.plugin.options import (
    OptionValues,
    format_option,
    get_option_specs,
    strip_optional,
    validate_options,
)
from gentk.plugin.settings import TrainSettings
from gentk.registry.discovery import get_registry
from gentk.report.charts import build_loss_charts
from gentk.report.page import build_data_uri
from gentk.ui.rendering import create_html, create_message, render_fragment
from gentk.ui.training import TrainingProcess, list_data_directories, validate_data_directory

_BUILT_IN_DATA = "Built-in demo data"


class TrainingPage:
    def __init__(self, hardware: OptionValues) -> None:
        self.process: TrainingProcess | None = None
        self._hardware, self._lock = hardware, threading.Lock()

    def build_components(self, blocks: gr.Blocks) -> gr.Button:
        """Create the components in the current context, and return the button that opens a run."""
        names = [name for name, plugin in get_registry().models.items() if plugin.is_trainable]
        with gr.Row(elem_classes="task", equal_height=False):
            with gr.Column(scale=4, min_width=300, elem_classes="controls"):
                model = gr.Dropdown(names, label="Model", filterable=False)
                with gr.Column(elem_classes=["field", "field-data"]):
                    data = gr.Dropdown(
                        [_BUILT_IN_DATA],
                        label="Data",
                        info="Or a directory under the server's working directory.",
                        allow_custom_value=True,
                    )
                    data_message = create_message()
                with gr.Column(elem_classes=["field", "field-minutes"]):
                    minutes = gr.Textbox(label="Minutes", placeholder="The preset's step count")
                    minutes_message = create_message()
                options = gr.Dropdown([], label="Options", multiselect=True, interactive=True)
                allow_downloads = gr.Checkbox(
                    label="Allow downloading pretrained weights",
                    info="Most models need some for your own data. The demos need none.",
                )
                with gr.Row():
                    start = gr.Button("Start", variant="primary", min_width=100)
                    stop = gr.Button("Stop and save", interactive=False, min_width=100)
                open_run = gr.Button("Sample from this run", variant="primary", visible=False)
            with gr.Column(scale=7, min_width=300, elem_classes="results"):
                status, preview = create_html(elem_id="training-status"), create_html()
                charts = create_html()
        timer, keys = gr.Timer(1, active=False), gr.State([])
        refresh: dict[str, Any] = {
            "fn": self.get_updates,
            "inputs": keys,
            "outputs": [keys, status, preview, charts, start, stop, timer, open_run],
            "show_progress": "hidden",
        }
        start.click(
            self.start_training,
            [model, data, minutes, options, allow_downloads],
            [data_message, minutes_message],
            show_progress="hidden",
        ).then(**refresh)
        stop.click(self.request_stop).then(**refresh)
        gr.on([timer.tick, blocks.load], **refresh)
        blocks.load(lambda: gr.Dropdown([_BUILT_IN_DATA, *list_data_directories()]), None, data)
        gr.on(
            [blocks.load, model.input],
            _select_model,
            model,
            [model, options],
            show_progress="hidden",
        )
        return open_run

    def start_training(
        self, model: str, data: str, minutes: str, options: list[str], allow_downloads: bool
    ) -> tuple[str, str]:
        """Return the messages for the data and minutes fields."""
        option_choices = _list_option_choices(model)
        settings = {**self._hardware, **dict(option_choices[label] for label in options or ())}
        try:
            if data and data != _BUILT_IN_DATA:
                settings["data"] = validate_data_directory(data)
        except (GentkError, OSError) as error:
            return render_fragment("error", text=str(error)), ""
        try:
            if minutes.strip():
                settings |= validate_options({"minutes": float(minutes)}, TrainSettings)[0]
        except (GentkError, ValueError):
            text = f"Minutes must be a number above 0, not {minutes[:80]!r}."
            return "", render_fragment("error", text=text)
        with self._lock:
            if not (self.process and self.process.is_running):
                self.process = TrainingProcess(model, settings, allow_downloads=allow_downloads)
        return "", ""

    def request_stop(self) -> None:
        if self.process:
            self.process.request_stop()

    def get_updates(self, previous_keys: list[Any]) -> list[Any]:
        """Return the new keys, then an update for each component whose key has changed."""
        process = self.process
        is_running = bool(process and process.is_running)
        run, preview_path = (process.run, process.preview) if process else (None, None)
        status = render_fragment("training_status", process=process, is_running=is_running)
        stages = build_loss_charts([(0, run.read_log_lines())]) if run else {}
        charts = render_fragment("loss_charts", stages=stages)
        has_model = bool(run and run.model.exists())
        keys = [status, preview_path, charts, *[is_running] * 3, has_model]
        is_changed = [key != old for key, old in itertools.zip_longest(keys, previous_keys)]
        preview = ""
        if preview_path and is_changed[1]:
            uri = build_data_uri(preview_path.read_bytes(), "png")
            preview = render_fragment("figure", title="Latest preview", uri=uri)
        updates = [
            *(status, preview, charts),
            gr.update(interactive=not is_running),
            gr.update(interactive=is_running),
            gr.update(active=is_running),
            gr.update(visible=has_model),
        ]
        pairs = zip(updates, is_changed, strict=True)
        return [keys, *(update if changed else gr.skip() for update, changed in pairs)]


def _list_option_choices(model: str) -> dict[str, tuple[str, Any]]:
    """Return "--flag value" -> (name, value) for the model's options with fixed choices."""
    return {
        format_option(name, value): (name, value)
        for name, spec in get_option_specs(get_registry().get_model(model).spec.options).items()
        if typing.get_origin(hint := strip_optional(spec.hint)) is typing.Literal
        and not spec.hidden
        for value in typing.get_args(hint)
    }


def _select_model(model: str) -> tuple[gr.Dropdown, gr.Dropdown]:
    summary = get_registry().get_model(model).spec.summary
    return gr.Dropdown(info=summary), gr.Dropdown(list(_list_option_choices(model)), value=[])
