"""Commands that have one subcommand per installed model, and the run that they work on."""

from __future__ import annotations

import itertools
import typing
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from gentk.cli.flags import Command, GroupedHelpCommand
from gentk.cli.output import print_notice
from gentk.errors import GentkError
from gentk.plugin.options import OptionValues, get_option_specs
from gentk.plugin.spec import DataSummary, ModelSpec, Preset
from gentk.registry.discovery import get_registry

if TYPE_CHECKING:
    from gentk.api.model import Model

RunFlag = Annotated[
    Path | None,
    typer.Option(
        "--run",
        help="A run, a model file, hub:OWNER/NAME[@REVISION] or pretrained:MODEL. Default: the"
        " newest run started here.",
    ),
]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def build_model_group(build_command: Callable[[ModelSpec], Command], help: str) -> typer.Typer:
    class ModelGroup(TyperGroup):
        """Builds a model's flags only when that model is requested."""

        def list_commands(self, ctx: Any) -> list[str]:
            models = get_registry().models
            return [name for name in models if models[name].supports_command(self.name or "")]

        def resolve_command(self, ctx: Any, args: list[str]) -> Any:
            if args[0] not in get_registry().models:
                _require_plugin_for_run(args)
            return super().resolve_command(ctx, args)

        def get_command(self, ctx: Any, cmd_name: str) -> Any:
            plugin = get_registry().get_model(cmd_name)
            plugin.require_command(self.name or "")
            spec = plugin.spec
            app = typer.Typer(add_completion=False, rich_markup_mode=None)
            app.command(spec.name, help=spec.summary, cls=GroupedHelpCommand)(build_command(spec))
            return typer.main.get_command(app)

    return typer.Typer(
        cls=ModelGroup, help=help, no_args_is_help=True, subcommand_metavar="MODEL [OPTIONS]"
    )


def format_preset_defaults(spec: ModelSpec) -> dict[str, str]:
    """Return the help's label for every option's default, by preset, on typical data."""
    specs = get_option_specs(spec.options)
    typical_data = DataSummary(rows=5000, columns=spec.needs[0] if spec.needs else ())
    presets = {
        p: spec.defaults(p, specs["method"].default, typical_data) for p in typing.get_args(Preset)
    }
    labels = {}
    for name, option in specs.items():
        values = {
            preset: defaults.get(name, option.default) for preset, defaults in presets.items()
        }
        if len(set(values.values())) > 1:
            labels[name] = ", ".join(f"{preset} {value}" for preset, value in values.items())
        elif values["fast"] is not None:
            labels[name] = str(values["fast"])
    return labels


def _require_plugin_for_run(arguments: list[str]) -> None:
    from gentk.api.model_files import PRETRAINED_PREFIX, locate_model
    from gentk.api.run_config import get_plugin_for_run
    from gentk.runs.metadata import read_metadata

    parts = [
        part for argument in arguments for part in argument.split("=", argument.startswith("--"))
    ]
    for name, path in itertools.pairwise(parts):
        if name in ("--run", "--init") and not path.startswith(PRETRAINED_PREFIX):
            _, file = locate_model(path)
            get_plugin_for_run(read_metadata(file), file)


def open_model(spec: ModelSpec, run: Path | None, load_flags: OptionValues) -> Model:
    """Load `run`, or else the newest run, or else the pretrained model if the plugin has one."""
    from gentk.api.model_files import PRETRAINED_PREFIX
    from gentk.runs.directory import find_newest_run, find_runs

    if (
        not run
        and get_registry().get_model(spec.name).is_usable_untrained
        and not find_runs(spec.name)
    ):
        run = Path(PRETRAINED_PREFIX + spec.name)
    path = run or find_newest_run(spec.name).path
    from gentk.api.loading import load
    from gentk.cli.progress import show_activity

    with show_activity("loading"):
        model = load(path, **load_flags)
    record = model.record
    if record.model != spec.name:
        raise GentkError(f"{path} is a run of {record.model}, not of {spec.name}.")
    if model.file is None:
        sources = load_flags.get("base") or [base.repository for base in spec.bases.values()]
        print_notice(f"Using {path}" + (f": {', '.join(sources)}" if sources else ""))
        return model
    data = f", trained on {record.data.source}" if record.data.source else ""
    print_notice(f"Using {path}: method {model.options.method}{data}")
    if not record.position.finished:
        step_count = record.position.main_steps
        if model.is_run_model:
            print_notice(f"That run is unfinished: it has taken {step_count} steps.")
        else:
            print_notice(f"That model is a snapshot from step {step_count} of its run.")
    return model
