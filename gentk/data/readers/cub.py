"""CUB-200-2011: numbered lists of images, classes, boxes and splits, and a `text/` directory."""

import math
import posixpath
from dataclasses import replace
from pathlib import Path

from gentk.data.location import Location
from gentk.data.readers.joining import AnnotationJoin
from gentk.data.reading import Reading
from gentk.data.records import Box, Catalogue
from gentk.data.text import read_lines
from gentk.errors import GentkError

_LISTS = ("images", "image_class_labels", "classes", "bounding_boxes", "train_test_split")


def read_cub(location: Location, reading: Reading) -> Catalogue | None:
    texts = set(location.filter_files("txt"))
    index = min((n for n in texts if posixpath.basename(n) == "images.txt"), key=len, default="")
    lists = [posixpath.join(posixpath.dirname(index), f"{name}.txt") for name in _LISTS]
    if not index or not texts & {lists[1], *lists[3:]}:
        return None
    files, classes, class_names, boxes, splits = (
        _read_id_list(location.root / name) if name in texts else {} for name in lists
    )
    index_directory = (location.root / index).parent
    # The captions are a separate download, which people unpack inside the directory or beside it.
    directories = (
        parent / name
        for parent in (index_directory, index_directory.parent)
        for name in ("text", "text_c10")
    )
    captions = next(filter(Path.is_dir, directories), None)

    join = AnnotationJoin(location, reading, "CUB")
    if boxes and reading.boxes:
        join.catalogue.notes.append("Images are cropped around their boxes; --no-boxes keeps all.")
    for image_id, reference in files.items():
        cells: dict[str, object] = {}
        if image_id in classes:
            cells["label"] = class_names.get(classes[image_id], classes[image_id])
        text = captions and (captions / reference.replace("\\", "/")).with_suffix(".txt")
        if text and text.is_file():
            cells["captions"] = read_lines(text)
            if text.is_relative_to(location.root):
                join.catalogue.used.add(text.relative_to(location.root).as_posix())
        tree_record = join.tree_records.get(join.find_image(reference, index) or "")
        if tree_record and image_id in boxes and reading.boxes:
            box = _parse_box(boxes[image_id], location.root / lists[3])
            for column in tree_record.cells.keys() & {"image", "mask"}:
                cells[column] = replace(tree_record.cells[column], box=box)
        join.add_record(
            reference, index, cells, {"1": "train", "0": "test"}.get(splits.get(image_id, ""))
        )
    return replace(join.build_catalogue([index]), used=join.catalogue.used.union(lists))


def _read_id_list(path: Path) -> dict[str, str]:
    """Return the lines `ID VALUE` of `path` as a mapping."""
    lines = (line.split(maxsplit=1) for line in read_lines(path))
    return {line[0]: line[1] for line in lines if len(line) == 2 and line[0].isdecimal()}


def _parse_box(line: str, path: Path) -> Box:
    try:
        x, y, width, height = map(float, line.split())
        if math.isfinite(x + y + width + height):
            return x, y, x + width, y + height
    except ValueError:
        pass
    raise GentkError(f"{path} has the box {line!r}. Write x, y, width and height, with spaces.")
