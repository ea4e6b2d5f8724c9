"""The layout of grid.png, which shows the first results."""

from gentk.report import Tile
from gentk.sampling.outputs import Result

_MAX_ROWS, _MAX_COLUMNS = 16, 8


def add_to_grid(rows: list[list[Tile]], result: Result, label: str) -> None:
    """Append the tiles of `result` to one of `rows`, unless the grid is full."""
    tiles = list(result.tiles or ())
    if result.tiles is None and result.image is not None:
        tiles = [Tile(result.image, label)]
    if tiles and rows and sum(tile.span for tile in rows[-1] + tiles) <= _MAX_COLUMNS:
        rows[-1] += tiles
    elif tiles and len(rows) < _MAX_ROWS:
        rows.append(tiles)
