"""The example images and texts of a model."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gentk.api.model import Model
from gentk.data import open_source
from gentk.data.cache import redirect_cache
from gentk.errors import GentkError
from gentk.runtime.batches import select_evenly_spaced_indices
from gentk.ui.images import ImageFile, open_image_file

_IMAGE_COUNT, _TEXT_COUNT = 6, 4


class Examples:
    """A run's held-out rows. A model without them gets rows of its built-in demo data."""

    def __init__(self, model: Model, temporary_directory: Path) -> None:
        self._directory = model.run.examples
        self._is_temporary = not (model.run.is_run and self._directory.is_dir())
        if self._is_temporary:
            self._directory = temporary_directory / "examples"
            with redirect_cache(temporary_directory / "cache"), contextlib.suppress(GentkError):
                _save_demo_rows(model, self._directory)
        metadata = self._directory / "metadata.jsonl"
        lines = metadata.read_bytes().splitlines() if metadata.exists() else []
        self._rows: list[dict[str, Any]] = [json.loads(line) for line in lines]
        self._images: dict[str, list[ImageFile]] = {}

    def list_images(self, columns: Sequence[str]) -> list[ImageFile]:
        """Return images of the first of `columns` that the rows have."""
        for column in columns:
            if column not in self._images:
                key = "file_name" if column == "image" else f"{column}_file_name"
                paths = [self._directory / name for name in self._select_cells(key, _IMAGE_COUNT)]
                self._images[column] = [
                    open_image_file(path, is_temporary=self._is_temporary)
                    for path in paths
                    if path.resolve().is_relative_to(self._directory.resolve())
                ]
            if self._images[column]:
                return self._images[column]
        return []

    def list_texts(self, column: str) -> list[str]:
        cells = self._select_cells(column, _TEXT_COUNT)
        return list(dict.fromkeys(cell[0] if isinstance(cell, list) else cell for cell in cells))

    def _select_cells(self, key: str, max_count: int) -> list[Any]:
        cells = [row[key] for row in self._rows if row.get(key)]
        if not cells:
            return []
        return [cells[index] for index in select_evenly_spaced_indices(len(cells), max_count)]


def _save_demo_rows(model: Model, directory: Path) -> None:
    demo_data = model.plugin.spec.demo_data
    name = demo_data.partition(",")[0] if demo_data.startswith("builtin:") else "builtin:portraits"
    source = open_source(f"{name},rows={_IMAGE_COUNT}")
    columns = [column for column in ("image", "captions") if column in source.columns]
    rows = source.load("train", columns=columns, size=model.options.size, fit=model.options.fit)
    rows.save(directory)
