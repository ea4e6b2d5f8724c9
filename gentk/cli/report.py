"""gentk report RUN..."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gentk.cli.output import escape_text, print_notice, print_result


def write_report_page(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run directories.")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: report.html, in a single run or else here."),
    ] = None,
    csv: Annotated[
        bool, typer.Option("--csv", help="Print the table as CSV; write a page only for --out.")
    ] = False,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the table as Markdown, like --csv.")
    ] = False,
    latex: Annotated[
        bool, typer.Option("--latex", help="Print the table as LaTeX (booktabs), like --csv.")
    ] = False,
    include_inputs: Annotated[
        bool,
        typer.Option(
            "--include-inputs", help="Include local paths, and images that may show your data."
        ),
    ] = False,
) -> None:
    """Write one page about a run, or several side by side."""
    from gentk.api.reporting import format_table, write_report
    from gentk.report.tables import TableFormat

    flags: dict[TableFormat, bool] = {"csv": csv, "markdown": markdown, "latex": latex}
    formats = [name for name, is_set in flags.items() if is_set]
    if len(formats) > 1:
        raise typer.BadParameter("give only one of --csv, --markdown and --latex.")
    if not formats:
        return print_result(str(write_report(*runs, out=out, include_inputs=include_inputs)))
    table = format_table(*runs, format=formats[0], include_inputs=include_inputs)
    if out and out.suffix.lower() in (".csv", ".md", ".tex"):
        redirection = f"--{formats[0]} > {out}"
        raise typer.BadParameter(
            escape_text(f"that names the page. For the table, write: {redirection}", sys.stderr),
            param_hint="--out",
        )
    if out:
        print_notice(f"Wrote {write_report(*runs, out=out, include_inputs=include_inputs)}")
    return print_result(table.removesuffix("\n"))
