"""The HTML of a task's declared outputs."""

from collections.abc import Iterator, Sequence
from typing import Any

from markupsafe import Markup
from PIL import Image

from gentk.plugin import ImageInput, MetadataTable, SampleTask
from gentk.report import Plot, Tile, to_image
from gentk.report.page import build_data_uri
from gentk.sampling import Animation, Result, Sheet, Text
from gentk.sampling.writer import sanitize_filename
from gentk.ui.images import ImageFile, encode_data_uri
from gentk.ui.rendering import render_fragment
from gentk.ui.sampling import SampleResponse

_MAX_FIGURE_COUNT = 8


def render_outputs(
    task: SampleTask, response: SampleResponse, input_image: ImageFile | None
) -> Markup:
    fragments = [render_fragment("notices", lines=response.notices)]
    for output in task.outputs:
        match output:
            case "grid":
                fragments.append(_render_grid(response))
            case "frames":
                fragments.append(_render_frames(response))
            case "comparison":
                fragments.append(_render_comparison(task, response.results, input_image))
            case "text":
                lines = [text.line for text in response.outputs if isinstance(text, Text)]
                fragments.append(render_fragment("text", lines=lines))
            case "figures":
                fragments += _render_figures(response)
            case MetadataTable(key=key, title=title):
                rows = response.results[0].facts.get(key, []) if response.results else []
                fragments.append(render_fragment("table", title=title, rows=rows))
    return Markup("".join(fragments))


def _encode_tiles(tiles: Sequence[Tile]) -> list[dict[str, Any]]:
    return [
        {"uri": encode_data_uri(to_image(tile.image)), "label": tile.label, "beside": tile.beside}
        for tile in tiles
    ]


def _render_sheet(sheet: Sheet, title: str = "") -> str:
    return render_fragment("sheet", title=title, rows=[_encode_tiles(row) for row in sheet.rows])


def _render_grid(response: SampleResponse) -> str:
    for output in response.outputs:
        if isinstance(output, Sheet) and output.name == "grid":
            return _render_sheet(output)
    groups = [
        [Tile(result.image)] if result.tiles is None and result.image is not None else result.tiles
        for result in response.results
    ]
    return render_fragment("tiles", groups=[_encode_tiles(group) for group in groups if group])


def _render_frames(response: SampleResponse) -> str:
    """Prefer the frames of an animation, which have labels."""
    animations = (output.frames for output in response.outputs if isinstance(output, Animation))
    images = [result.image for result in response.results if result.image is not None]
    tiles = next(animations, None) or list(map(Tile, images))
    return render_fragment("frames", tiles=_encode_tiles(tiles))


def _render_comparison(
    task: SampleTask, results: Sequence[Result], input_image: ImageFile | None
) -> str:
    if not results or (result := results[0]).image is None or input_image is None:
        return ""
    source = result.source_image
    has_mask = any(isinstance(c, ImageInput) and c.mask_option for c in task.controls)
    return render_fragment(
        "comparison",
        before=encode_data_uri(source) if source else input_image.preview_uri,
        after=encode_data_uri(to_image(result.image)),
        size=input_image.size,
        position=8 if has_mask else 50,  # the middle would hide a hole in the left half
    )


def _render_figures(response: SampleResponse) -> Iterator[str]:
    figures = [
        output
        for output in response.outputs
        if isinstance(output, Sheet | Plot | Animation) and output.name != "grid"
    ]
    for figure in figures[:_MAX_FIGURE_COUNT]:
        title = figure.name.partition("/")[0].capitalize()
        path = response.directory / sanitize_filename(figure.name)
        if isinstance(figure, Sheet):
            yield _render_sheet(figure, title)
        elif isinstance(figure, Plot):
            with Image.open(f"{path}.png") as image:
                yield render_fragment("figure", title=title, uri=encode_data_uri(image))
        else:
            uri = build_data_uri(path.with_name(f"{path.name}.gif").read_bytes(), "gif")
            yield render_fragment("figure", title=title, uri=uri)
