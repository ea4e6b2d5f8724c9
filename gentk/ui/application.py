"""The page: a tab to sample from the served runs, and a tab to train."""

from typing import Any

import gradio as gr

from gentk.ui.catalog import RunCatalog
from gentk.ui.fields import Form
from gentk.ui.rendering import create_html, render_fragment
from gentk.ui.sessions import SessionStore
from gentk.ui.task_page import TaskPage, format_error
from gentk.ui.training_page import TrainingPage


def build_blocks(catalog: RunCatalog, sessions: SessionStore, training: TrainingPage) -> gr.Blocks:
    def list_runs(selected: str | None = None) -> tuple[Any, ...]:
        """Update the run list and the task list. Without runs, open the training tab."""
        labels = catalog.list_runs()
        reference = selected if selected in labels else next(iter(labels), None)
        choices = [(label, reference) for reference, label in labels.items()]
        return (
            gr.Tabs(selected="sample" if labels else "train"),
            gr.Dropdown(choices, value=reference),
            *list_tasks(reference),
        )

    def list_tasks(reference: str | None) -> tuple[str, gr.Radio]:
        """A task's value includes its run, so that selecting another run changes it too."""
        if not reference:
            text = "There are no runs yet. Start one on the Train tab."
            return render_fragment("paragraph", text=text), gr.Radio([], value=None)
        try:
            served = catalog.open_model(reference)
            titles = [task.title for task in served.list_tasks()]
        except Exception as error:
            return render_fragment("error", text=format_error(error)), gr.Radio([], value=None)
        choices = [(title, f"{index}:{reference}") for index, title in enumerate(titles)]
        summary = render_fragment("model_summary", spec=served.model.plugin.spec)
        return summary, gr.Radio(choices, value=choices[0][1])

    def open_trained_run() -> tuple[Any, ...]:
        run = training.process.run if training.process else None
        if run:
            catalog.add_run(run.path.as_posix())
        return list_runs(run.path.as_posix() if run else None)

    def render_task(value: str | None, request: gr.Request) -> None:
        if value:
            index, _, reference = value.partition(":")
            try:
                served = catalog.open_model(reference)
                form = Form(served, sessions.open_session(str(request.session_hash)))
                TaskPage(form, served.list_tasks()[int(index)], sessions)
            except Exception as error:
                create_html(render_fragment("error", text=format_error(error)))

    def delete_session(request: gr.Request) -> None:
        sessions.delete_session(str(request.session_hash))

    blocks = gr.Blocks(title="gentk", analytics_enabled=False, fill_width=True)
    with blocks:
        create_html(render_fragment("header"))
        with gr.Tabs() as tabs:
            with gr.Tab("Sample", id="sample"):
                with gr.Row(elem_id="run-row"):
                    with gr.Column(scale=4, min_width=300):
                        run = gr.Dropdown(
                            [], label="Run", container=False, filterable=False, interactive=True
                        )
                    with gr.Column(scale=7, min_width=300):
                        summary = create_html()
                task = gr.Radio(
                    [], label="Task", container=False, elem_id="tasks", interactive=True
                )
                gr.render(task, [task.change], show_progress="minimal")(render_task)
            with gr.Tab("Train", id="train", render_children=True):
                open_run = training.build_components(blocks)
        blocks.load(list_runs, None, [tabs, run, summary, task], show_progress="hidden")
        open_run.click(open_trained_run, None, [tabs, run, summary, task], show_progress="hidden")
        run.input(
            list_tasks, run, [summary, task], trigger_mode="always_last", show_progress="minimal"
        )
        blocks.unload(delete_session)
    blocks.queue(api_open=False, default_concurrency_limit=None)
    blocks._queue.sleep_when_free = 0.02  # its 1 ms default takes a tenth of a core when idle
    return blocks
