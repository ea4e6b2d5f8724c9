"""gentk export RUN DIR"""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from gentk.cli.flags import add_flags
from gentk.cli.output import print_notice, print_result
from gentk.plugin.options import OptionValues
from gentk.plugin.settings import BaseSettings


@add_flags(bases=BaseSettings)
def export_model(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory or model file.")],
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty directory.")],
    *,
    file_format: Annotated[
        Literal["safetensors", "onnx"],
        typer.Option("--format", help="onnx writes the feed-forward networks, for deployment."),
    ] = "safetensors",
    license_id: Annotated[
        str, typer.Option("--license", metavar="ID", help="The card's Hub license id, such as mit.")
    ] = "unknown",
    include_inputs: Annotated[
        bool, typer.Option("--include-inputs", help="Let the sample grid show held-out rows.")
    ] = False,
    bases: OptionValues,
) -> None:
    """Write a model, its config and its card for the Hub."""
    from gentk.api.loading import load
    from gentk.cli.progress import show_activity

    with show_activity("exporting") as listener:
        model = load(run, device="cpu", **bases)
        model.export(
            directory,
            format=file_format,
            license=license_id,
            include_inputs=include_inputs,
            listener=listener,
        )
    if file_format == "onnx":
        return print_result(str(directory))
    if stored_data := model.plugin.spec.holds(model.options):
        print_notice(f"From the training data it holds {stored_data}.")
    if model.is_run_model and not model.run.read_results(model.record):
        command = shlex.join(["gentk", "eval", model.record.model, "--run", str(run)])
        print_notice(f"The card has no metrics. To add them, first run: {command}")
    return print_result(str(directory))
