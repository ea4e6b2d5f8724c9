"""`gentk plugin`: start a plugin, or check one."""

import textwrap
from typing import Annotated

import typer

from gentk.cli.flags import add_flags
from gentk.cli.output import print_notice, print_result
from gentk.plugin.options import OptionValues
from gentk.plugin.settings import BaseSettings

app = typer.Typer(help="Start a plugin of your own, or check one.", no_args_is_help=True)


@app.command("new")
def create_package(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The model's name.")],
    pretrained: Annotated[
        bool,
        typer.Option("--pretrained", help="Wrap a pretrained Hub model, without training."),
    ] = False,
) -> None:
    """Write ./gentk-NAME: a package with a small model to start from."""
    from gentk.api.scaffold import create_plugin

    directory = create_plugin(name, pretrained=pretrained)
    print_result(str(directory))
    print_notice(f"Next: pip install --editable ./{directory}")
    command = "sample" if pretrained else "train"
    print_notice(f"Then: gentk {command} {directory.name.removeprefix('gentk-')}")


@app.command("check")
@add_flags(bases=BaseSettings)
def check_plugin(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="An installed model.")],
    bases: OptionValues,
) -> None:
    """Run the conformance checks on a few steps of the model's demo."""
    from gentk.testing import Checker, CheckSkippedError, ConformanceError

    checker, failed = Checker(model, **bases), False
    for name in checker.list_checks():
        try:
            checker.check(name)
        except ConformanceError as error:
            failed = True
            print_result(
                f"{'skipped' if isinstance(error, CheckSkippedError) else 'FAILED':8}{name}"
            )
            lines = textwrap.wrap(str(error), 70, break_long_words=False, break_on_hyphens=False)
            print_result(textwrap.indent("\n".join(lines), " " * 8))
        else:
            print_result(f"{'ok':8}{name}")
    raise typer.Exit(failed)
