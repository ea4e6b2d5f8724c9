"""Captions in one JSON file: COCO's `annotations`, or Karpathy's `sentences`."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gentk.data.location import Location
from gentk.data.names import get_stem, parse_file_split, parse_split_name
from gentk.data.readers.joining import AnnotationJoin
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, Skipped
from gentk.data.text import read_text
from gentk.errors import GentkError

# COCO's other annotations hold no captions, and run to hundreds of megabytes.
_WITHOUT_CAPTIONS = ("instances_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")

Entry = tuple[str, list[str], str | None]  # file name, captions, split


def read_caption_json(location: Location, reading: Reading) -> Catalogue | None:
    entries_by_layout: dict[str, dict[str, list[Entry]]] = defaultdict(dict)
    for name in location.filter_files("json"):
        if not get_stem(name).startswith(_WITHOUT_CAPTIONS) and (
            parsed := _parse_file(location.root / name)
        ):
            entries_by_layout[parsed[0]][name] = parsed[1]
    if not entries_by_layout:
        return None
    # Karpathy's file repeats COCO's captions, to split them differently.
    layout = "Karpathy" if "Karpathy" in entries_by_layout else "COCO"
    join = AnnotationJoin(location, reading, layout)
    for name, entries in entries_by_layout[layout].items():
        if not any(join.find_image(reference, name) for reference, _, _ in entries):
            join.catalogue.skipped.append(Skipped(name, "names no image that is here"))
            continue
        for reference, captions, split in entries:
            join.add_record(reference, name, {"captions": captions}, split)
    for record in join.catalogue.records:  # `train2014` and `flickr30k` are no classes
        record.cells.pop("label", None)
    return join.build_catalogue(list(entries_by_layout[layout]))


def _parse_file(path: Path) -> tuple[str, list[Entry]] | None:
    try:
        if not (text := read_text(path)).strip():
            raise GentkError(f"{path} is empty. Replace or remove it.")
    except GentkError:
        if path.name.startswith(("captions", "dataset_")):
            raise
        return None  # some other program's file
    if '"images"' not in text or not ('"caption"' in text or '"sentences"' in text):
        return None
    try:
        content = json.loads(text)
        if not isinstance(content, dict) or not isinstance(content.get("images"), list):
            return None
        if "annotations" in content:
            return "COCO", list(_iterate_coco_entries(content, parse_file_split(path.name)))
        return "Karpathy", list(_iterate_karpathy_entries(content))
    except (ValueError, RecursionError) as error:
        raise GentkError(f"{path} is not valid JSON: {error}. Repair or replace it.") from error
    except (KeyError, TypeError, AttributeError) as error:
        raise GentkError(
            f"{path} is neither COCO's captions nor Karpathy's ({error!r}). Repair or remove it."
        ) from error


def _iterate_coco_entries(content: Any, split: str | None) -> Iterator[Entry]:
    captions = defaultdict(list)
    for annotation in content["annotations"]:
        captions[str(annotation["image_id"])].append(annotation.get("caption"))
    for image in content["images"]:
        yield str(image["file_name"]), captions.pop(str(image["id"]), []), split
    for image_id, orphans in captions.items():
        yield f"image_id {image_id}", orphans, split


def _iterate_karpathy_entries(content: Any) -> Iterator[Entry]:
    for image in content["images"]:
        captions = [
            sentence.get("raw") or " ".join(sentence["tokens"]) for sentence in image["sentences"]
        ]
        yield str(image["filename"]), captions, parse_split_name(image.get("split", ""))
