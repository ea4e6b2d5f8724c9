"""Printing. Results go to stdout, all else to stderr, and control characters are escaped."""

import itertools
import json
import re
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import TextIO

_GAP, _MIN_COLUMN_WIDTH = "   ", 24
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def escape_text(text: str, stream: TextIO) -> str:
    """Escape the control characters in `text`, and those that `stream` cannot encode."""
    text = _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = getattr(stream, "encoding", None) or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def print_result(text: str) -> None:
    sys.stdout.write(escape_text(text, sys.stdout) + "\n")


def print_notice(text: str) -> None:
    sys.stderr.write(escape_text(text, sys.stderr) + "\n")


def print_json(value: object) -> None:
    print_result(json.dumps(value, indent=2, default=str))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns. Cells wrap, and columns that still overflow form a second table."""
    table = [[escape_text(cell, sys.stdout) for cell in row] for row in (headings, *rows)]
    columns = list(zip(*table, strict=True))
    widths = [max(1, *map(len, column)) for column in columns]
    terminal_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize

    def compute_width(sizes: Sequence[int]) -> int:
        return sum(sizes) + len(_GAP) * (len(sizes) - 1)

    min_widths = [min(width, _MIN_COLUMN_WIDTH) for width in widths]
    column_count = max(
        (n for n in range(2, len(widths) + 1) if compute_width(min_widths[:n]) <= terminal_width),
        default=2,
    )
    if column_count < len(widths):
        print_table(table[0][:column_count], (row[:column_count] for row in table[1:]))
        print_result("")
        remainder = [[row[0], *row[column_count:]] for row in table]
        return print_table(remainder[0], remainder[1:])
    while compute_width(widths) > terminal_width and max(widths) > _MIN_COLUMN_WIDTH:
        widths[widths.index(max(widths))] -= 1
    for row in (table[0], ["-" * width for width in widths], *table[1:]):
        cells = [textwrap.wrap(cell, width) for cell, width in zip(row, widths, strict=True)]
        for line in itertools.zip_longest(*cells, fillvalue=""):
            print_result(_GAP.join(map(str.ljust, line, widths)).rstrip())
    return None
