"""Turning options dataclasses into typed command-line flags."""

import dataclasses
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gentk.data.reading import Reading
from gentk.plugin import settings
from gentk.plugin.options import OptionSpec, format_flag, get_option_specs, strip_optional

Command = Callable[..., None]
DEFAULT_HEADING = "Options"
_METAVARS = {int: "N", float: "X"}
#: The heading of a model's flags that name no group.
_MODEL_HEADING = "Model"
_CORE_HEADINGS: dict[type, str] = {
    settings.SetupSettings: "Run",
    settings.InferenceSettings: "Input and output",
    Reading: "Data format",
    settings.HardwareSettings: "Hardware",
}


class GroupedHelpCommand(TyperCommand):
    """A command whose help lists its flags under headings."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for heading, records in group_help_records(self.get_params(ctx), ctx).items():
            with formatter.section(heading):
                formatter.write_dl(list(records.items()))


def group_help_records(parameters: Iterable[Any], context: Any) -> dict[str, dict[str, str]]:
    """Return heading -> flag -> help. The core's headings enclose those of the model."""
    run, inference, reading, hardware = _CORE_HEADINGS.values()
    groups: dict[str, dict[str, str]] = {
        heading: {} for heading in ("Arguments", DEFAULT_HEADING, run, inference, _MODEL_HEADING)
    }
    for parameter in parameters:
        if record := parameter.get_help_record(context):
            is_argument = parameter.param_type_name == "argument"
            heading = "Arguments" if is_argument else getattr(parameter, "rich_help_panel", None)
            groups.setdefault(heading or DEFAULT_HEADING, {})[record[0]] = record[1]
    for heading in (reading, hardware):
        groups[heading] = groups.pop(heading, {})
    return {heading: records for heading, records in groups.items() if records}


def add_flags(
    default_labels: Mapping[str, str] | None = None,
    headings: Mapping[str, str] | None = None,
    /,
    **options_classes: type,
) -> Callable[[Command], Command]:
    """Replace every parameter in `options_classes` by one flag per field of its dataclass.

    The parameter receives a dict of only the flags that were set. `default_labels` is the help's
    text for fields whose default is not simply the dataclass's. `headings` is the help's
    heading for a model's fields that have no `group`.
    """
    option_specs = {
        parameter: {
            name: dataclasses.replace(
                spec, group=spec.group or _get_heading(options_class, (headings or {}).get(name))
            )
            for name, spec in get_option_specs(options_class).items()
            if not spec.hidden
        }
        for parameter, options_class in options_classes.items()
    }

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def call_command(**values: Any) -> None:
            overrides = {
                parameter: {
                    name: value for name in specs if (value := values.pop(name)) is not None
                }
                for parameter, specs in option_specs.items()
            }
            command(**values, **overrides)

        parameters = []
        for parameter in inspect.signature(command, eval_str=True).parameters.values():
            if parameter.name in option_specs:
                specs = option_specs[parameter.name].values()
                parameters += [_build_parameter(spec, default_labels or {}) for spec in specs]
            else:
                parameters.append(parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
        call_command.__annotations__ = {
            parameter.name: parameter.annotation for parameter in parameters
        }
        call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return call_command

    return decorate_command


def _get_heading(options_class: type, model_heading: str | None) -> str:
    if options_class is settings.ScoreSettings:
        return DEFAULT_HEADING
    headings = (_CORE_HEADINGS[base] for base in options_class.__mro__ if base in _CORE_HEADINGS)
    return next(headings, model_heading or _MODEL_HEADING)


def _build_parameter(spec: OptionSpec, default_labels: Mapping[str, str]) -> inspect.Parameter:
    hint = strip_optional(spec.hint)
    if typing.get_origin(hint) is tuple:
        item_hint = typing.get_args(hint)[0]
        is_choice = typing.get_origin(item_hint) is typing.Literal  # Typer has no list of those
        hint = types.GenericAlias(list, str if is_choice else item_hint)
    flag = format_flag(spec.name)
    is_action = spec.default is False and spec.name not in default_labels
    if hint is bool and not is_action:
        flag += "/" + format_flag(f"no_{spec.name}")
    has_default = not is_action and spec.default not in (None, ())
    default_label = default_labels.get(spec.name, str(spec.default) if has_default else "")
    option = typer.Option(
        flag,
        help=spec.help + (f"  [{default_label}]" if default_label else ""),
        metavar=_METAVARS.get(hint),
        show_default=False,
        rich_help_panel=spec.group,
    )
    return inspect.Parameter(
        spec.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[hint | None, option],
    )
