"""Image grid tiles for training previews and samples."""

from torch import Tensor

from gentk.report import Tile
from gentk_s2gan.model import S2Gan


def render_preview(model: S2Gan) -> list[list[Tile]]:
    """Return two rows of 8 generated images, each below a row of its normals, if any."""
    images, normals = model.generate_batch(16)
    rows = [[Tile(image) for image in images]]
    if normals is not None:
        rows.insert(0, [build_normals_tile(normal_map, "") for normal_map in normals])
    return [row[start : start + 8] for start in (0, 8) for row in rows]


def build_normals_tile(normals: Tensor, label: str = "normals") -> Tile:
    return Tile((normals + 1) / 2, label, keep_color=True)
