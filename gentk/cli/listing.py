"""gentk list"""

import typing
from typing import Annotated, Any

import typer

from gentk.cli.model_commands import JsonFlag
from gentk.cli.output import print_json, print_notice, print_table
from gentk.errors import GentkError
from gentk.plugin.options import get_option_specs
from gentk.registry.discovery import get_registry


def list_installed(
    runs: Annotated[
        bool, typer.Option("--runs", help="List the runs started here instead.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the installed models, or your runs."""
    entries = _list_runs() if runs else _list_models()
    columns = (
        ("run", "model", "method", "data", "state") if runs else ("name", "summary", "methods")
    )
    if as_json:
        print_json(entries)
    elif entries:
        print_table(
            columns, ([_format_cell(entry[column]) for column in columns] for entry in entries)
        )
    elif runs:
        print_notice("There are no runs started from this directory. Start one: gentk train MODEL")
    for name, reason in get_registry().broken.items():
        print_notice(f"The plugin '{name}' cannot be used: {reason}")


def _list_models() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "summary": plugin.spec.summary,
            "methods": list(typing.get_args(get_option_specs(plugin.spec.options)["method"].hint)),
            "needs": plugin.spec.needs,
            "commands": list(filter(plugin.supports_command, ("train", "sample", "eval", "bench"))),
            "bases": [base.repository for base in plugin.spec.bases.values()],
            "citation": plugin.spec.citation,
            "package": plugin.package,
        }
        for name, plugin in get_registry().models.items()
    ]


def _list_runs() -> list[dict[str, Any]]:
    from gentk.runs.directory import find_runs

    entries: list[dict[str, Any]] = []
    for run, record in find_runs():
        entry: dict[str, Any] = dict.fromkeys(("model", "method", "data", "steps", "created"))
        if isinstance(record, GentkError):
            print_notice(str(record))
            entry["state"] = "unreadable"
        else:
            entry |= {
                "model": record.model,
                "method": record.options["method"],
                "data": record.data.source,
                "steps": record.position.main_steps,
                "created": record.created,
                "state": "finished" if record.position.finished else "unfinished",
            }
        entries.append({"run": str(run.path)} | entry)
    return entries


def _format_cell(value: list[str] | str | None) -> str:
    return ", ".join(value) if isinstance(value, list) else value or ""
