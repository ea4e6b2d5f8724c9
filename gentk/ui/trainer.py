"""The training process: python -m gentk.ui.trainer MODEL SETTINGS_JSON

It writes each event as a JSON line to stdout, and saves and stops when stdin closes.
"""

import contextlib
import dataclasses
import json
import os
import sys
from pathlib import Path

from gentk.api.training import train
from gentk.data import File, Picture, Reading, open_source
from gentk.data.indexed_source import IndexedSource
from gentk.errors import GentkError
from gentk.events import Event
from gentk.interrupts import interrupt_on_stdin_eof
from gentk.plugin.options import OptionValues
from gentk.ui.access import require_inside_working_directory


def validate_image_paths(settings: OptionValues) -> None:
    """Raise if a table in `settings["data"]` lists an image outside the working directory."""
    if not (data := settings.get("data")):
        return
    names = {field.name for field in dataclasses.fields(Reading)} & settings.keys()
    source = open_source(data, Reading(**{name: settings[name] for name in names}))
    for record in source.records if isinstance(source, IndexedSource) else ():
        for cell in record.cells.values():
            if isinstance(cell, Picture) and isinstance(cell.stored, File):
                path, root = cell.stored.fetch(), cell.stored.root
                # `root` is a validated directory, or the cache directory of an extracted archive.
                if not Path(os.path.normpath(path)).is_relative_to(root):
                    require_inside_working_directory(os.fspath(path))


def main() -> None:
    event_stream = sys.stdout

    def write_event(event: Event) -> None:
        line = json.dumps([type(event).__name__, dataclasses.asdict(event)], default=str)
        with contextlib.suppress(OSError):  # the run is saved even if the server was killed
            event_stream.write(line + "\n")
            event_stream.flush()

    with contextlib.redirect_stdout(sys.stderr), contextlib.suppress(KeyboardInterrupt):
        interrupt_on_stdin_eof()
        try:
            validate_image_paths(settings := json.loads(sys.argv[2]))
            train(sys.argv[1], listener=write_event, **settings)
        except (GentkError, OSError) as error:
            event_stream.write(json.dumps(["Error", {"text": str(error)}]) + "\n")
            sys.exit(1)


if __name__ == "__main__":
    main()
