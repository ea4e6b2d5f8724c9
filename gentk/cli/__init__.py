"""The command line: one thin module per command, and the only package that prints."""

import io
import sys
from collections.abc import Sequence
from typing import NamedTuple

import typer

from gentk import clock
from gentk.cli import (
    bench,
    data,
    evaluate,
    export,
    listing,
    plugin,
    report,
    sample,
    score,
    serve,
    sweep,
    train,
)
from gentk.cli.flags import GroupedHelpCommand
from gentk.cli.model_commands import build_model_group
from gentk.cli.output import print_notice
from gentk.errors import GentkError


class Invocation(NamedTuple):
    arguments: Sequence[str]
    start_time: float


def build_application() -> typer.Typer:
    app = typer.Typer(
        help="Train, sample and evaluate generative models on your own data.",
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.command("list")(listing.list_installed)
    app.add_typer(build_model_group(train.build_command, "Train a model."), name="train")
    app.add_typer(
        build_model_group(sample.build_command, "Generate results with a model."), name="sample"
    )
    app.add_typer(
        build_model_group(evaluate.build_command, "Score a model on held-out data."), name="eval"
    )
    app.command("score", cls=GroupedHelpCommand)(score.score_sources)
    app.add_typer(
        build_model_group(sweep.build_command, "Train and compare a grid of options."), name="sweep"
    )
    app.add_typer(
        build_model_group(bench.build_command, "Time a model on this machine."), name="bench"
    )
    app.command("serve", cls=GroupedHelpCommand)(serve.serve_runs)
    app.command("report")(report.write_report_page)
    app.command("export")(export.export_model)
    app.add_typer(data.app, name="data")
    app.add_typer(plugin.app, name="plugin")
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the help has Greek letters; cp1252 has not
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        build_application()(
            arguments, prog_name="gentk", obj=Invocation(arguments, clock.get_time())
        )
    except (GentkError, OSError) as error:
        print_notice(f"Error: {error}")
        sys.exit(1)
