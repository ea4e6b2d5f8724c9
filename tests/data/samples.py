"""Builders of small datasets. A test identifies an image by its constant gray level."""

import io
import json
from pathlib import Path

import numpy as np
from PIL import Image

from gentk.data import Picture, Reading, open_source

AWKWARD = Path(__file__).parent / "awkward"


def encode_image(content, size=(8, 8), format="PNG"):
    """Return the encoded image for `content`, a gray level or an array."""
    flat = isinstance(content, int)
    image = Image.new("RGB", size, (content,) * 3) if flat else Image.fromarray(content)
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


def write_files(root, files):
    """Write gray levels and arrays as images, text as UTF-8 and dicts as JSON."""
    for name, content in files.items():
        if isinstance(content, dict):
            content = json.dumps(content)
        if isinstance(content, str):
            content = content.encode()
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else encode_image(content))
    return root


def load_rows(source, *columns, split="all", size=8, fit="crop", **reading):
    opened = open_source(source, Reading(**reading))
    return opened.load(split, columns=columns or opened.columns, size=size, fit=fit)


def read_tuples(source, *columns, **options):
    """Return every row as a tuple, with images represented by their first pixel value."""
    rows = load_rows(source, *columns, **options)
    cells = [
        rows.read(column, range(len(rows))).reshape(len(rows), -1)[:, 0].tolist()
        if column in rows.array_columns
        else rows.values(column)
        for column in rows.columns
    ]
    return list(zip(*cells, strict=True))


def list_skipped(source, **reading):
    return [entry.file for entry in open_source(source, Reading(**reading)).skipped]


def generate_noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(256, size=shape, dtype=np.uint8)


def generate_scene(seed, size=32):
    """Return aligned arrays of three rectangles on a textured background, by kind."""
    rng = np.random.default_rng(seed)
    labels = np.zeros((size, size), np.uint8)
    for label in (1, 2, 3):
        (top, left), (height, width) = rng.integers(size - 8, size=2), rng.integers(6, 14, 2)
        labels[top : top + height, left : left + width] = label
    texture = rng.integers(16, size=(size, size, 3))
    image = (rng.integers(0, 220, (4, 3))[labels] + texture).astype(np.uint8)
    depth = 40 + 45 * labels + np.arange(size, dtype=np.uint8)
    palette = Image.fromarray(labels)
    palette.putpalette(bytes(range(0, 240, 20)))
    file = io.BytesIO()
    palette.save(file, "PNG")
    return {
        "image": image,
        "jpeg": encode_image(image, format="JPEG"),
        "variant": (image // 2 + rng.integers(20, size=image.shape)).astype(np.uint8),
        "labels": labels,
        "palette": file.getvalue(),
        "depth8": depth,
        "depth16": depth * np.uint16(200),
    }


def list_rows(source, **reading):
    """Return the indexed cells of every row, with file names for images, and the split."""
    return [
        {"split": record.split}
        | {
            column: cell.stored.name if isinstance(cell, Picture) else cell
            for column, cell in record.cells.items()
            if cell
        }
        for record in open_source(source, Reading(**reading)).records
    ]
