"""In-memory results, for the Python API."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from gentk.report import Plot, Tile, render_image_grid, to_image
from gentk.sampling.grid import add_to_grid
from gentk.sampling.outputs import Animation, Arrays, Output, Result, Sheet, Text


@dataclass(frozen=True)
class Sample:
    """The in-memory form of one row of `metadata.jsonl` and its files."""

    image: Image | None
    input: str | None
    #: Labels (H, W), at the input's original size.
    mask: NDArray[np.uint8] | None
    #: Unit vectors (H, W, 3).
    normals: NDArray[np.float32] | None
    #: The row's other fields, such as `captions`, `tags` or `point`.
    facts: Mapping[str, Any]


class Samples:
    """A sequence of `Sample`, with the model's other outputs."""

    def __init__(self, title: str) -> None:
        #: The lines that the command prints.
        self.text: list[str] = []
        self.animations: dict[str, list[Image]] = {}
        self._title = title
        self._results: list[Sample] = []
        self._arrays: dict[str, list[NDArray[Any]]] = defaultdict(list)
        self._figures: dict[str, Sheet | Plot] = {}
        self._grid: list[list[Tile]] = []

    def __len__(self) -> int:
        return len(self._results)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self._results)

    def __getitem__(self, index: int) -> Sample:
        return self._results[index]

    def __repr__(self) -> str:
        return f"<{len(self)} samples of {self._title}>"

    @property
    def images(self) -> list[Image]:
        return [sample.image for sample in self if sample.image is not None]

    @property
    def captions(self) -> list[list[str]]:
        return [sample.facts["captions"] for sample in self if "captions" in sample.facts]

    @property
    def arrays(self) -> dict[str, NDArray[Any]]:
        """The arrays that the command saves as NAME.npy, and any `point` values as one array."""
        arrays = {name: np.concatenate(parts) for name, parts in self._arrays.items()}
        points = [sample.facts["point"] for sample in self if "point" in sample.facts]
        return arrays | ({"point": np.array(points)} if points else {})

    @property
    def figures(self) -> dict[str, Image]:
        """Image grids and plots by name, including `grid`."""
        default_grid = {"grid": Sheet("grid", self._grid, self._title)} if self._grid else {}
        return {
            name: figure.render_image()
            if isinstance(figure, Plot)
            else render_image_grid(figure.rows, figure.title)
            for name, figure in (default_grid | self._figures).items()
        }

    def add_output(self, output: Output) -> None:
        match output:
            case Result(image=image, input=source, normals=normals):
                add_to_grid(self._grid, output, str(len(self)))
                self._results.append(
                    Sample(
                        image=None if image is None else to_image(image),
                        input=source.name if source else None,
                        mask=output.compute_labels(),
                        normals=None
                        if normals is None
                        else normals.permute(1, 2, 0).numpy(force=True),
                        facts=output.facts,
                    )
                )
            case Arrays():
                for name, rows in output.rows.items():
                    self._arrays[name].append(rows.cpu().numpy())
            case Sheet() | Plot():
                self._figures[output.name] = output
            case Animation():
                self.animations[output.name] = [to_image(tile.image) for tile in output.frames]
            case Text():
                self.text.append(output.line)
