"""Streaming of outputs to a directory, without retaining them in memory."""

import contextlib
import io
import json
import os
import re
from collections import Counter
from pathlib import Path, PurePosixPath
from typing import Any

from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import Image

from gentk.data.outputs import mark_output_directory
from gentk.errors import GentkError
from gentk.report import Plot, Tile, render_image_grid, to_image
from gentk.runs.directory import reserve_directory, translate_write_errors
from gentk.sampling.grid import add_to_grid
from gentk.sampling.outputs import Animation, Arrays, Result, Sheet

# Label maps are palette images, so that programs read labels and viewers show colors.
_LABEL_PALETTE = bytes(
    value for i in range(256) for value in (i * 97 % 256, i * 173 % 256, i * 59 % 256)
)


class OutputWriter(contextlib.ExitStack):
    """A context manager that writes outputs to `directory`, and grid.png on exit."""

    def __init__(self, directory: Path, title: str) -> None:
        super().__init__()
        self.directory, self.result_count = directory, 0
        self._title = title
        self._metadata_path = directory / "metadata.jsonl"
        reserve_directory(directory, self._metadata_path.name)
        with translate_write_errors(directory):
            mark_output_directory(directory)
        self._arrays: dict[str, _GrowingArray] = {}
        self._stem_counts: Counter[str] = Counter()
        self._grid_rows: list[list[Tile]] = []
        self.push(self._write_grid)

    def write_output(self, output: Result | Arrays | Sheet | Animation | Plot) -> None:
        if isinstance(output, Result):
            self._write_result(output)
        elif isinstance(output, Sheet):
            parts = (
                sanitize_filename(part).strip(". ") or "_" for part in output.name.split("/", 1)
            )
            self._save_image(render_image_grid(output.rows, output.title), f"{'/'.join(parts)}.png")
        elif isinstance(output, Animation):
            # Quantized here, so that a frame that plays twice is not quantized twice.
            frames = [render_image_grid([[tile]]).quantize() for tile in output.frames]
            frames[0].save(
                content := io.BytesIO(),
                "gif",
                append_images=frames[1:] + frames[-2:0:-1],
                duration=1000 * output.seconds_per_frame,
                loop=0,
            )
            self._write_file(f"{sanitize_filename(output.name)}.gif", content.getvalue())
        elif isinstance(output, Plot):
            self._save_image(output.render_image(), f"{sanitize_filename(output.name)}.png")
        else:
            for name, rows in output.rows.items():
                if name not in self._arrays:
                    self._arrays[name] = _GrowingArray(
                        self.directory / f"{sanitize_filename(name)}.npy"
                    )
                self._arrays[name].append(rows.cpu().numpy())

    def _write_result(self, result: Result) -> None:
        row: dict[str, Any] = {"file_name": None, "input": result.input and result.input.name}
        stem = self._reserve_stem(result)
        images = {}
        if result.image is not None:
            images["file_name", f"images/{stem}.png"] = to_image(result.image)
        if (labels := result.compute_labels()) is not None:
            (image := Image.fromarray(labels)).putpalette(_LABEL_PALETTE)
            images["mask_file_name", f"masks/{stem}.png"] = image
        if result.normals is not None:
            images["normals_file_name", f"normals/{stem}.png"] = to_image((result.normals + 1) / 2)
        # A failure or an interrupt removes the row and its images together.
        with contextlib.ExitStack() as rollback:
            rollback.callback(os.truncate, self._metadata_path, self._metadata_path.stat().st_size)
            for (key, name), image in images.items():
                rollback.callback((self.directory / name).unlink, missing_ok=True)
                row[key] = self._save_image(image, name)
            with (
                translate_write_errors(self._metadata_path),
                self._metadata_path.open("ab") as file,
            ):
                file.write(json.dumps(row | dict(result.facts)).encode() + b"\n")
            rollback.pop_all()
        self.result_count += 1
        add_to_grid(self._grid_rows, result, stem)

    def _reserve_stem(self, result: Result) -> str:
        """Return the input's file stem, with a numeric suffix if it recurs in any letter case."""
        if result.input is None:
            return f"{self.result_count:05d}"
        name = PurePosixPath(result.input.name.replace("\\", "/")).stem
        stem = base = sanitize_filename(name)
        while self._stem_counts[stem.casefold()]:
            self._stem_counts[base.casefold()] += 1
            stem = f"{base}-{self._stem_counts[base.casefold()]}"
        self._stem_counts[stem.casefold()] = 1
        return stem

    def _save_image(self, image: Image.Image, name: str) -> str:
        image.save(content := io.BytesIO(), "png", compress_level=1)
        self._write_file(name, content.getvalue())
        return name

    def _write_file(self, name: str, content: bytes) -> None:
        path = self.directory / name
        with translate_write_errors(path), contextlib.ExitStack() as rollback:
            path.parent.mkdir(exist_ok=True)
            rollback.callback(path.unlink, missing_ok=True)
            path.write_bytes(content)
            rollback.pop_all()

    def _write_grid(self, error_type: type[BaseException] | None, *_: object) -> None:
        """After an error, a failure to write the grid must not replace that error."""
        if self._grid_rows and not (self.directory / "grid.png").exists():
            with contextlib.suppress(GentkError) if error_type else contextlib.nullcontext():
                self.write_output(Sheet("grid", self._grid_rows, self._title))


def sanitize_filename(name: str) -> str:
    """Return `name` without path separators or characters that some file systems reject."""
    allowed = re.sub(r'[\x00-\x1f<>:"|?*/\\]', "_", name)
    return allowed.encode(errors="replace")[:200].decode(errors="ignore")


class _GrowingArray:
    """A .npy file that is valid after every append. NumPy pads headers so that axis 0 can grow."""

    def __init__(self, path: Path) -> None:
        self._path, self._row_count = path, 0

    def append(self, rows: NDArray[Any]) -> None:
        header = {"descr": npy.dtype_to_descr(rows.dtype), "fortran_order": False}
        mode = "r+b" if self._row_count else "wb"
        with translate_write_errors(self._path), self._path.open(mode) as file:
            if not self._row_count:
                npy.write_array_header_1_0(file, header | {"shape": (0, *rows.shape[1:])})
            file.seek(0, os.SEEK_END)
            file.write(rows.tobytes())
            self._row_count += len(rows)
            file.seek(0)  # the header is updated last, so it never counts missing rows
            npy.write_array_header_1_0(file, header | {"shape": (self._row_count, *rows.shape[1:])})
