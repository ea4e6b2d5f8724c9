"""gentk serve"""

import sys
import threading
import webbrowser
from typing import Annotated

import typer

from gentk.cli.flags import add_flags
from gentk.cli.output import print_notice, print_result
from gentk.extras import import_extra
from gentk.plugin.options import OptionValues
from gentk.plugin.settings import HardwareSettings


@add_flags(hardware=HardwareSettings)
def serve_runs(
    *,
    runs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[RUN]...",
            help="Anything that `sample --run` accepts. Default: the runs started here.",
        ),
    ] = None,
    port: Annotated[
        int | None,
        typer.Option(
            min=0, max=65535, metavar="N", help="Port. Default: the first free one from 7860."
        ),
    ] = None,
    host: Annotated[
        str, typer.Option(help="Address to listen on. Any but loopback requires --password.")
    ] = "127.0.0.1",
    password: Annotated[
        str | None, typer.Option(envvar="GENTK_PASSWORD", help="Password that browsers must send.")
    ] = None,
    no_browser: Annotated[
        bool, typer.Option("--no-browser", help="Do not open a browser.")
    ] = False,
    hardware: OptionValues,
) -> None:
    """Try models, and train one, in the browser."""
    import_extra("gradio", "ui")
    from gentk.ui.server import run_server

    def announce_url(url: str) -> None:
        print_result(url)
        print_notice("Serving. Press Ctrl-C to stop.")
        sys.stdout.flush()
        if not no_browser:  # a terminal browser would block the server
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    run_server(
        runs or [],
        host=host,
        port=port,
        password=password,
        hardware=hardware,
        on_ready=announce_url,
    )
