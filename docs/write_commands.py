"""Writes commands.md from the command line's own definitions: python docs/write_commands.py"""

from pathlib import Path

import typer

from gentk.cli import build_application
from gentk.cli.flags import group_help_records
from gentk.registry.discovery import get_registry

MODELS = [name for name, plugin in get_registry().models.items() if plugin.package == "gentk-cli"]


def list_flags(command):
    """Return (heading, flag, help) for the flags and arguments of `command`, as in its help."""
    groups = group_help_records(command.params, typer.Context(command))
    return [(heading, *record) for heading, records in groups.items() for record in records.items()]


def format_section(level, title, summary, flags):
    lines, previous_heading = ["| flag | |", "|---|---|"], None
    has_groups = len({heading for heading, *_ in flags}) > 1
    for heading, *cells in flags:
        if has_groups and heading != previous_heading:
            lines.append(f"| **{heading}** | |")
        flag, text = (cell.replace("|", "\\|") for cell in cells)
        lines.append(f"| `{flag}` | {text} |")
        previous_heading = heading
    table = "\n".join(lines) if flags else "No flags of its own."
    return "\n\n".join(filter(None, [f"{'#' * level} {title}", summary, table]))


def generate_sections(group, prefix):
    for name, command in group.commands.items():
        title = f"{prefix} {name}"
        if name in ("train", "sample", "eval"):
            by_model = {model: list_flags(command.get_command(None, model)) for model in MODELS}
            common = [
                flag
                for flag in by_model[MODELS[0]]
                if all(flag in flags for flags in by_model.values())
            ]
            yield format_section(2, f"{title} MODEL", command.help, common)
            for model, flags in by_model.items():
                specific = [flag for flag in flags if flag not in common]
                yield format_section(3, f"{title} {model}", "", specific)
        elif name == "sweep":
            flags, train_flags = (
                list_flags(group.commands[key].get_command(None, MODELS[0]))
                for key in (name, "train")
            )
            summary = f"{command.help} It also takes the flags of `train`."
            specific = [flag for flag in flags if flag not in train_flags]
            yield format_section(2, f"{title} MODEL", summary, specific)
        elif hasattr(command, "commands"):
            yield from generate_sections(command, title)
        else:
            yield format_section(2, title, command.help, list_flags(command))


def render_page():
    introduction = (
        "# Commands\n\nGenerated from `gentk --help` by `make format`. Defaults are in brackets, by"
        " preset where they differ;\nsome also follow the method and the data, as `--dry-run`"
        " shows. `gentk --install-completion` sets up\nshell completion."
    )
    application = typer.main.get_command(build_application())
    return "\n\n".join([introduction, *generate_sections(application, "gentk")]) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(render_page(), "utf-8")
