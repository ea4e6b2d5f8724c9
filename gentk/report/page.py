"""report.html: a single file that makes no network request."""

import base64
import os
import urllib.parse
from collections.abc import Sequence
from pathlib import Path

import jinja2

from gentk.report.charts import build_loss_charts, build_time_charts
from gentk.report.comparison import (
    RunSummary,
    collect_protocols,
    format_protocol,
    format_value,
    group_runs,
)

#: The prefix of every report, which distinguishes it from a user's file.
REPORT_PREFIX = b'<!doctype html>\n<meta name="generator" content="gentk">'


def render_page(runs: Sequence[RunSummary], output_directory: Path) -> bytes:
    private_images = {path for run in runs for path in run.private_images}

    def get_image_url(path: Path) -> str:
        """Empty for a private image outside `output_directory`: its URL would reveal a path."""
        if path not in private_images:
            return build_data_uri(path.read_bytes(), path.suffix[1:])
        path, root = path.parent.resolve() / path.name, output_directory.resolve()
        if not path.is_relative_to(root):
            return ""
        return urllib.parse.quote(os.fsencode(path.relative_to(root).as_posix()))

    groups = group_runs(runs)
    protocols = collect_protocols(groups)
    indexed_runs = [
        (group_index, run) for group_index, group in enumerate(groups) for run in group.runs
    ]
    real_image_sets = {run.recipe["rows"]: run for run in reversed(runs) if run.real_images}
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "image_url": get_image_url,
        "format_value": format_value,
        "format_protocol": format_protocol,
    }
    page = environment.get_template("page.html").render(
        runs=indexed_runs,
        groups=groups,
        protocols=[(protocol, build_time_charts(protocol)) for protocol in protocols],
        runs_with_real_images=list(real_image_sets.values())[::-1] if len(runs) > 1 else [],
        stages=build_loss_charts([(group_index, run.log) for group_index, run in indexed_runs]),
    )
    return REPORT_PREFIX + page.encode(errors="replace")


def build_data_uri(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"
