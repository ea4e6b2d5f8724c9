"""Options: dataclass fields that become flags, config keys and keyword arguments alike."""

import dataclasses
import difflib
import math
import os
import types
import typing
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from gentk.errors import GentkError

OptionValues = Mapping[str, Any]


class InapplicableOptionError(GentkError):
    """The option `name` was set, but its `only_with` condition does not hold."""

    name = ""


@dataclass(frozen=True, kw_only=True)
class OptionSpec:
    """The declaration of one field of an options dataclass."""

    help: str
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    only_with: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    hidden: bool = False
    group: str = ""
    name: str = ""
    hint: Any = None
    default: Any = None


def option(
    default: Any,
    help: str,
    *,
    at_least: float | None = None,
    above: float | None = None,
    at_most: float | None = None,
    only_with: Mapping[str, Any] | None = None,
    hidden: bool = False,
    group: str = "",
) -> Any:
    """Declare a field of an options dataclass.

    The field's type may be bool, int, float, str, Path, a Literal, `X | None` or `tuple[X, ...]`.
    `only_with` maps other fields to the value, or tuple of values, under which this one has an
    effect; setting it otherwise is an error. A `hidden` field is stored but has no flag: it lets a
    migration select the behavior that an older file was trained with. `group` is the heading
    under which `--help` lists the flag.
    """
    spec = OptionSpec(
        help=help,
        at_least=at_least,
        above=above,
        at_most=at_most,
        only_with=only_with or {},
        hidden=hidden,
        group=group,
    )
    return dataclasses.field(default=default, metadata={"gentk": spec})


def get_option_specs(group: type) -> dict[str, OptionSpec]:
    hints = typing.get_type_hints(group)
    return {
        field.name: dataclasses.replace(
            field.metadata.get("gentk", OptionSpec(help="")),
            name=field.name,
            hint=hints[field.name],
            default=field.default,
        )
        for field in dataclasses.fields(group)
    }


def format_flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


def strip_optional(hint: Any) -> Any:
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return next(part for part in typing.get_args(hint) if part is not types.NoneType)
    return hint


def validate_options(overrides: OptionValues, *groups: type) -> list[dict[str, Any]]:
    """Validate `overrides`, and split them by the dataclass in `groups` that declares each."""
    tables = [get_option_specs(group) for group in groups]
    known_names = [name for table in tables for name in table]
    for name in overrides:
        if name not in known_names:
            raise GentkError(f"There is no option '{name}'.{suggest_name(name, known_names)}")
    return [
        {
            name: _validate_value(table[name], value)
            for name, value in overrides.items()
            if name in table
        }
        for table in tables
    ]


def resolve_options[T](
    group: type[T], overrides: OptionValues, defaults: OptionValues | None = None
) -> T:
    """Apply `overrides` to `defaults`, and reject an override that would have no effect."""
    (values,) = validate_options({**(defaults or {}), **overrides}, group)
    resolved = group(**values)
    table = get_option_specs(group)
    for name in overrides:
        for other, expected in table[name].only_with.items():
            actual = getattr(resolved, other)
            if actual not in (expected if isinstance(expected, tuple) else (expected,)):
                error = InapplicableOptionError(
                    f"{format_flag(name)} has no effect with {format_option(other, actual)}."
                    " Leave it out."
                )
                error.name = name
                raise error
    return resolved


def format_option(name: str, value: Any) -> str:
    """Return an option as it is typed on the command line."""
    if isinstance(value, bool):
        return format_flag(name if value else f"no_{name}")
    return f"{format_flag(name)} {value}"


def format_arguments(values: OptionValues) -> list[str]:
    """Return the command-line arguments that set `values`. None is omitted."""
    arguments = []
    for name, value in values.items():
        for item in value if isinstance(value, list | tuple) else [value] * (value is not None):
            is_switch = isinstance(item, bool)
            arguments += (
                [format_option(name, item)] if is_switch else [format_flag(name), str(item)]
            )
    return arguments


def suggest_name(name: str, known_names: Iterable[str]) -> str:
    matches = difflib.get_close_matches(name, list(known_names), n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""


def _validate_value(spec: OptionSpec, value: Any) -> Any:
    hint = strip_optional(spec.hint)
    if value is None and hint is not spec.hint:
        return None
    if typing.get_origin(hint) is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_validate_item(spec, typing.get_args(hint)[0], item) for item in items)
    return _validate_item(spec, hint, value)


def _validate_item(spec: OptionSpec, hint: Any, value: Any) -> Any:
    def require_condition(condition: bool, expected: str) -> None:
        if not condition:
            raise GentkError(f"{format_flag(spec.name)} must be {expected}, not {value!r}.")

    if typing.get_origin(hint) is Literal:
        choices = typing.get_args(hint)
        require_condition(value in choices, "one of " + ", ".join(map(str, choices)))
    elif hint is bool:
        require_condition(isinstance(value, bool), "true or false")
    elif hint in (str, Path):
        require_condition(isinstance(value, str | os.PathLike), "text")
        return hint(os.fspath(value))
    elif hint in (int, float):
        expected = "an integer" if hint is int else "a number"
        require_condition(isinstance(value, int | hint) and not isinstance(value, bool), expected)
        require_condition(abs(value) < 2**63 and math.isfinite(value), "a finite number below 2^63")
        low, floor, high = spec.at_least, spec.above, spec.at_most
        require_condition(low is None or value >= low, f"at least {low}")
        require_condition(floor is None or value > floor, f"above {floor}")
        require_condition(high is None or value <= high, f"at most {high}")
        return hint(value)
    return value
