"""The metrics of runs as a CSV, Markdown or LaTeX table, with a row per group of seeds."""

import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gentk.report.comparison import (
    Group,
    Protocol,
    RunSummary,
    collect_protocols,
    format_protocol,
    format_value,
    group_runs,
)

TableFormat = Literal["csv", "markdown", "latex"]
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
    | {"±": r"$\pm$", "↑": r"$\uparrow$", "↓": r"$\downarrow$", "†": r"$\dagger$"}
)


@dataclass(frozen=True)
class _Cell:
    text: str
    is_best: bool = False


def format_table(runs: Sequence[RunSummary], table_format: TableFormat) -> str:
    """Markdown and LaTeX have a table per protocol. CSV has columns per protocol."""
    groups = group_runs(runs)
    protocols = collect_protocols(groups)
    if table_format == "csv":
        return _format_csv(groups, protocols)
    format_rows = _format_markdown if table_format == "markdown" else _format_latex
    tables = []
    for protocol in protocols:
        rows = list(_build_rows(groups, protocol))
        is_marked = any(cell.text.endswith("†") for row in rows for cell in row[1:])
        note = "† worse than baseline. " * is_marked
        tables.append(format_rows(rows, f"{note}Protocol: {format_protocol(protocol.fields)}"))
    return "\n".join(tables)


def _build_rows(groups: Sequence[Group], protocol: Protocol) -> Iterator[list[_Cell]]:
    """Yield the header, a row per group, and the baselines."""
    metrics = protocol.metrics
    headings = (f"{name} {'↑' if m.better == 'higher' else '↓'}" for name, m in metrics.items())
    yield [_Cell(text) for text in ("configuration", "seeds", *headings)]
    for index in protocol.groups:
        seed_count = len(groups[index].runs)
        row = [_Cell(groups[index].title), _Cell(str(seed_count))]
        for metric in metrics.values():
            if index not in metric.by_group:
                row.append(_Cell(""))
                continue
            mean, deviation, count = metric.compute_summary(index)
            text = format_value(mean)
            if deviation is not None:
                text += " ± " + format_value(float(f"{deviation:.2g}"))
            text += f" (n = {count})" * (count != seed_count)
            text += " †" * metric.is_worse_than_baseline(index)
            row.append(_Cell(text, metric.is_best(index)))
        yield row
    baselines = (format_value(metric.baseline) for metric in metrics.values())
    yield [_Cell(text) for text in ("baseline", "", *baselines)]


def _format_cells(row: Sequence[_Cell], escape: Callable[[str], str], bold: str) -> Iterator[str]:
    return ((bold if cell.is_best else "%s") % escape(cell.text) for cell in row)


def _format_markdown(rows: Sequence[Sequence[_Cell]], note: str) -> str:
    def escape_markdown(text: str) -> str:
        """An underscore within a word is not emphasis."""
        return re.sub(r"[\\`*|<>\[\]&~$]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))

    header, *lines = (
        f"| {' | '.join(_format_cells(row, escape_markdown, '**%s**'))} |" for row in rows
    )
    rule = "|---|" + "--:|" * (len(rows[0]) - 1)
    return "\n".join([header, rule, *lines, "", escape_markdown(note), ""])


def _format_latex(rows: Sequence[Sequence[_Cell]], note: str) -> str:
    def escape_latex(text: str) -> str:
        return " ".join(text.split()).translate(_LATEX_ESCAPES)

    header, *lines, baselines = (
        " & ".join(_format_cells(row, escape_latex, r"\textbf{%s}")) + r" \\" for row in rows
    )
    return "\n".join(
        [
            f"% {' '.join(note.split())}",
            rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}",
            *(r"\toprule", header, r"\midrule", *lines, r"\midrule", baselines, r"\bottomrule"),
            "\\end{tabular}\n",
        ]
    )


def _format_csv(groups: Sequence[Group], protocols: Sequence[Protocol]) -> str:
    rows = []
    for group_index, group in enumerate(groups):
        row = {"runs": group.name, "seeds": len(group.runs), "model": group.runs[0].model}
        row |= group.differences | {"seconds": round(group.seconds, 1)}
        for index, protocol in enumerate(protocols, start=1):
            suffix = f" (protocol {index})" * (len(protocols) > 1)
            for name, metric in protocol.metrics.items():
                if group_index in metric.by_group:
                    mean, deviation, count = metric.compute_summary(group_index)
                    is_worse = metric.is_worse_than_baseline(group_index)
                    row[name + suffix] = mean
                    row |= {} if deviation is None else {f"{name}_deviation{suffix}": deviation}
                    row |= {
                        f"{name}_count{suffix}": count,
                        f"{name}_baseline{suffix}": metric.get_group_baseline(group_index),
                        f"{name}_worse_than_baseline{suffix}": is_worse,
                    }
            if group_index in protocol.groups:
                row[f"protocol {index}" if suffix else "protocol"] = format_protocol(
                    protocol.fields
                )
        rows.append(row)
    names = list(dict.fromkeys(name for row in rows for name in row))
    table: list[Sequence[object]] = [names, *([row.get(name) for name in names] for row in rows)]
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerows(map(_escape_formula, cells) for cells in table)
    return text.getvalue()


def _escape_formula(cell: object) -> object:
    """Prefix text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
