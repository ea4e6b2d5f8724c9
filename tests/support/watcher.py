"""An observer through which tests act in the middle of a run."""

from gentk.plugin import hookimpl

event_handlers = []


@hookimpl
def gentk_observe(event):
    for handle_event in event_handlers:
        handle_event(event)
