"""gentk sweep MODEL"""

import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from gentk.cli import launcher
from gentk.cli.flags import Command, add_flags
from gentk.cli.model_commands import format_preset_defaults
from gentk.cli.output import print_notice, print_result
from gentk.data.reading import Reading
from gentk.errors import GentkError
from gentk.plugin.options import (
    OptionSpec,
    OptionValues,
    get_option_specs,
    strip_optional,
    suggest_name,
)
from gentk.plugin.settings import (
    EvalSettings,
    HardwareSettings,
    SweepRunSettings,
    get_base_settings,
)
from gentk.plugin.spec import ModelSpec

_BOOLEANS = {"true": True, "false": False}


def build_command(spec: ModelSpec) -> Command:
    @add_flags(
        format_preset_defaults(spec),
        run=SweepRunSettings,
        bases=get_base_settings(spec),
        model=spec.options,
        reading=Reading,
        hardware=HardwareSettings,
    )
    def sweep_model(
        *,
        out: Annotated[
            Path,
            typer.Option(metavar="DIR", help="For the runs and results. A repeated sweep resumes."),
        ],
        grid_entries: Annotated[
            list[str] | None,
            typer.Option(
                "--grid", metavar="NAME=A,B", help="Values of a train flag to compare. Repeatable."
            ),
        ] = None,
        seed_count: Annotated[
            int, typer.Option("--seeds", metavar="N", help="Runs per configuration, from --seed.")
        ] = 1,
        metric_names: Annotated[
            list[str] | None,
            typer.Option("--metric", metavar="NAME", help="Compute only this metric. Repeatable."),
        ] = None,
        eval_entries: Annotated[
            list[str] | None,
            typer.Option(
                "--eval", metavar="NAME=VALUE", help="A flag of eval, such as n=500. Repeatable."
            ),
        ] = None,
        run: OptionValues,
        bases: OptionValues,
        model: OptionValues,
        reading: OptionValues,
        hardware: OptionValues,
    ) -> None:
        grid = {
            option.name: [_parse_value(option, value) for value in text.split(",")]
            for option, text in _parse_entries(
                "--grid", grid_entries, SweepRunSettings, Reading, spec.options
            )
        }
        eval_settings = {
            option.name: _parse_value(option, text)
            for option, text in _parse_entries(
                "--eval", eval_entries, EvalSettings, spec.eval_options
            )
        } | ({"metric": metric_names} if metric_names else {})
        from gentk.api.sweeping import sweep
        from gentk.cli.progress import show_training_progress

        try:
            with show_training_progress() as listener:
                result = sweep(
                    spec.name,
                    out=out,
                    grid=grid,
                    seeds=seed_count,
                    eval_settings=eval_settings,
                    listener=listener,
                    **{**run, **bases, **model, **reading, **hardware},
                )
        except KeyboardInterrupt:
            print_notice("Stopped. Repeat the command to continue.")
            raise typer.Exit(launcher.INTERRUPTED) from None
        print_result(result.table.removesuffix("\n"))
        print_notice(f"Report: {result.report}, beside results.csv, results.md and results.tex")
        if result.failures:
            raise GentkError(f"These runs failed: {', '.join(result.failures)}.")

    return sweep_model


def _parse_entries(
    flag: str, entries: Iterable[str] | None, *options_classes: type
) -> list[tuple[OptionSpec, str]]:
    """Return the option and the text of every NAME=TEXT in `entries`."""
    specs: Mapping[str, OptionSpec] = {
        name: option
        for options_class in options_classes
        for name, option in get_option_specs(options_class).items()
        if not option.hidden
    }
    texts: dict[str, str] = {}
    for entry in entries or ():
        name, _, text = entry.partition("=")
        name = name.strip().lstrip("-").replace("-", "_")
        if name not in specs:
            raise GentkError(f"{flag} {entry}: there is no such flag.{suggest_name(name, specs)}")
        if name in texts or not text:
            raise GentkError(f"{flag} {entry}: give each flag once, as NAME=VALUE.")
        texts[name] = text
    return [(specs[name], text) for name, text in texts.items()]


def _parse_value(option: OptionSpec, text: str) -> Any:
    """Text that is not of the option's type is returned as is, for its validation to reject."""
    hint, text = strip_optional(option.hint), text.strip()
    hint = typing.get_args(hint)[0] if typing.get_origin(hint) is tuple else hint
    if typing.get_origin(hint) is typing.Literal:
        return {str(choice): choice for choice in typing.get_args(hint)}.get(text, text)
    if hint is bool:
        return _BOOLEANS.get(text.lower(), text)
    try:
        return hint(text)
    except ValueError:
        return text
