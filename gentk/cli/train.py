"""gentk train MODEL"""

import dataclasses
import os
import shlex
from typing import Annotated

import typer

from gentk.cli import launcher
from gentk.cli.flags import Command, add_flags
from gentk.cli.model_commands import format_preset_defaults
from gentk.cli.output import print_json, print_notice, print_result
from gentk.data.reading import Reading
from gentk.errors import GentkError
from gentk.interrupts import interrupt_on_stdin_eof
from gentk.plugin.options import OptionValues
from gentk.plugin.settings import (
    STORE_PATH_VARIABLE,
    HardwareSettings,
    TrainSettings,
    get_base_settings,
)
from gentk.plugin.spec import ModelSpec


def build_command(spec: ModelSpec) -> Command:
    default_labels = format_preset_defaults(spec)

    @add_flags(
        default_labels,
        run=TrainSettings,
        model=spec.options,
        bases=get_base_settings(spec),
        reading=Reading,
        hardware=HardwareSettings,
    )
    def train_model(
        context: typer.Context,
        *,
        run: OptionValues,
        dry_run: Annotated[
            bool, typer.Option("--dry-run", help="Check the run, print its options and stop.")
        ] = False,
        devices: Annotated[
            int,
            typer.Option(
                min=1, max=64, metavar="N", help="Processes on this machine, one per GPU."
            ),
        ] = 1,
        model: OptionValues,
        bases: OptionValues,
        reading: OptionValues,
        hardware: OptionValues,
    ) -> None:
        from gentk.api.run_config import parse_request, resolve_run_config

        request = parse_request(spec.name, {**run, **model, **bases, **reading, **hardware})
        if dry_run:
            from gentk.api.training import validate_request
            from gentk.cli.progress import show_activity

            with show_activity("checking") as listener:
                config = validate_request(request, devices, listener)
            summary = {"model": spec.name, "preset": config.preset, "minutes": config.minutes}
            data = {"source": config.source.name, "splits": config.source.splits}
            return print_json(
                summary | {"options": dataclasses.asdict(config.options), "data": data}
            )

        if STORE_PATH_VARIABLE in os.environ:
            interrupt_on_stdin_eof()
        elif devices > 1:
            if "WORLD_SIZE" in os.environ:
                raise GentkError("torchrun has started the processes. Leave out --devices.")
            resolve_run_config(request)  # so that an error is printed once, not per worker
            raise typer.Exit(launcher.launch_workers(devices, context.obj.arguments))

        from gentk.api.training import execute_request
        from gentk.cli.progress import show_training_progress

        with show_training_progress() as listener:
            result = execute_request(request, listener, start_time=context.obj.start_time)
        if os.environ.get("RANK", "0") == "0":
            quoted_path = shlex.quote(result.path.as_posix())
            print_result(str(result.path))
            if result.finished:
                print_notice(f"Report: {result.path / 'report.html'}")
                print_notice(f"Next: gentk sample {spec.name} --run {quoted_path}")
            else:
                print_notice(f"Continue with: gentk train {spec.name} --out {quoted_path} --resume")
        raise typer.Exit(0 if result.finished else launcher.INTERRUPTED)

    return train_model
