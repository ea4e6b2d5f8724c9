"""`gentk data`: see how a source is read, or write it as Parquet."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gentk.cli.flags import add_flags
from gentk.cli.output import print_json, print_notice, print_result
from gentk.data.reading import Fit, Reading
from gentk.errors import GentkError
from gentk.plugin.options import resolve_options

if TYPE_CHECKING:
    from gentk.data.records import Skipped

app = typer.Typer(help="See how your data is read, or convert it.", no_args_is_help=True)

SourceArgument = Annotated[
    str,
    typer.Argument(
        metavar="SRC", help="A directory, file, zip or tar archive, Hub id or builtin:NAME."
    ),
]
_MAX_SIZE = 8192
_MAX_LISTED_FILES = 20


@app.command("inspect")
@add_flags(reading=Reading)
def inspect_source(
    source: SourceArgument,
    *,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    sheet: Annotated[
        Path | None, typer.Option(help="Path of the example grid (default: in the cache).")
    ] = None,
    reading: dict[str, Any],
) -> None:
    """Decode every row, and show what there is to train on and what is skipped."""
    from gentk.cli.progress import show_activity
    from gentk.data import open_source
    from gentk.data.outputs import mark_output_file
    from gentk.data.statistics import compute_statistics
    from gentk.registry.discovery import get_registry
    from gentk.report.data_grid import write_example_grid

    if sheet and sheet.exists():
        raise GentkError(f"{sheet} exists already. Remove it, or give --sheet another name.")
    with show_activity("inspecting"):
        opened = open_source(source, resolve_options(Reading, reading))
        statistics = compute_statistics(opened)
    models = [
        name
        for name, plugin in get_registry().models.items()
        if any(
            all(statistics.column_counts[column] for column in needs) for needs in plugin.spec.needs
        )
    ]
    report = {
        "source": opened.name,
        "layout": opened.layout,
        "splits": dict(statistics.splits),
        "columns": list(opened.columns),
        "rows_with": {column: statistics.column_counts[column] for column in opened.columns},
        "sizes": {f"{width}x{height}": n for (width, height), n in statistics.sizes.most_common()},
        "captions_per_row": dict(sorted(statistics.caption_counts.items())),
        "tags": {column: dict(values) for column, values in statistics.tags.items()},
        "duplicates": statistics.duplicates,
        "models": [] if "train" in opened.split_errors else models,
        "skipped": [entry._asdict() for entry in statistics.skipped],
        "ignored": list(opened.ignored),
        "notes": list(opened.notes),
        "sheet": write_example_grid(statistics.examples, opened.name, sheet),
    }
    if sheet and report["sheet"] and sheet.resolve().is_relative_to(Path(opened.name).resolve()):
        mark_output_file(sheet)
    if as_json:
        print_json(report)
    else:
        _print_report(report)
        _print_notices(opened.notes, statistics.skipped)


@app.command("convert")
@add_flags(reading=Reading)
def convert_source(
    source: SourceArgument,
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write SPLIT.parquet.")],
    *,
    size: Annotated[
        int | None,
        typer.Option(
            min=1, max=_MAX_SIZE, metavar="PX", help="Resize images to this width and height."
        ),
    ] = None,
    fit: Annotated[
        Fit | None, typer.Option(help="How --size makes an image square.  [crop]")
    ] = None,
    reading: dict[str, Any],
) -> None:
    """Write a source as Parquet files of upright 8-bit RGB, losslessly unless resized."""
    from gentk.cli.progress import show_activity
    from gentk.data import conversion, open_source
    from gentk.data.notices import format_duplicates

    if fit and not size:
        raise GentkError("--fit has no effect without --size. Add --size, or leave it out.")
    with show_activity("converting"):
        opened = open_source(source, resolve_options(Reading, reading))
        result = conversion.convert_source(opened, directory, size, fit or "crop")
    duplicate_notes = [format_duplicates(result.duplicates)] if result.duplicates else []
    _print_notices([*opened.notes, *duplicate_notes], [*opened.skipped, *result.unreadable])
    for file, count in result.row_counts.items():
        print_result(f"{file}: {count:,} rows")


def _print_report(report: dict[str, Any]) -> None:
    from gentk.data.records import format_list

    def format_counts(counts: dict[Any, int], max_count: int = 6) -> str:
        return format_list(
            (f"{name} ({n:,})" for name, n in Counter(counts).most_common()), max_count
        )

    total = sum(report["splits"].values())
    lines = {
        "Source": report["source"],
        "Layout": report["layout"],
        "Splits": ", ".join(f"{name} {rows:,}" for name, rows in report["splits"].items()),
        "Columns": ", ".join(
            column if rows == total else f"{column} (in {rows:,} rows)"
            for column, rows in report["rows_with"].items()
        ),
        "Sizes": report["sizes"] and format_counts(report["sizes"]),
        "Captions": format_list(
            f"{n} each in {rows:,} rows" for n, rows in report["captions_per_row"].items()
        )
        if report["captions_per_row"]
        else "",
        **{f"  {column}": format_counts(values) for column, values in report["tags"].items()},
        "Duplicates": format_list((" = ".join(pair) for pair in report["duplicates"]), 3)
        + " across splits",
        "Models": format_list(report["models"]),
        "Skipped": f"{len(report['skipped']):,}",
        "Not data": report["ignored"] and format_list(report["ignored"], 6),
        "Sheet": report["sheet"],
    }
    for heading, text in lines.items():
        if text:
            print_result(f"{heading:<11} {text}")


def _print_notices(notes: Sequence[str], skipped: Sequence["Skipped"]) -> None:
    for text in notes:
        print_notice(text)
    for file, reason in skipped[:_MAX_LISTED_FILES]:
        print_notice(f"Skipped: {file} {reason}")
    if len(skipped) > _MAX_LISTED_FILES:
        print_notice(
            f"Skipped {len(skipped):,} in all; `gentk data inspect --json` lists every one."
        )
