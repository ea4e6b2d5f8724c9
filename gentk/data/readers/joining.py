"""Resolving the file references of an annotation file to the source's images."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from gentk.data.location import Location
from gentk.data.names import get_stem, normalize_path, parse_file_split
from gentk.data.readers.tree import index_image_tree
from gentk.data.reading import Reading
from gentk.data.records import Catalogue, Record, Skipped, format_list
from gentk.errors import GentkError


class AnnotationJoin:
    """Collects annotated records, and reports the images that no annotation references."""

    def __init__(self, location: Location, reading: Reading, layout: str) -> None:
        tree, self.grouping_error = index_image_tree(location, reading, layout)
        self.location, self.reading = location, reading
        self.catalogue = replace(tree, records=[])
        self.tree_records = {record.name: record for record in tree.records}
        self.unreferenced = dict(self.tree_records)
        self._image_indices = {name: index for index, name in enumerate(location.images)}
        self._splits = {record.split for record in tree.records} - {None}
        self._image_directories = {name.rpartition("/")[0] for name in location.images}

    def find_image(self, reference: str, annotation: str) -> str | None:
        """Return the image that `reference` in `annotation` denotes, ignoring letter case."""
        reference = posixpath.normpath(reference.strip().replace("\\", "/"))
        directory = posixpath.dirname(annotation)
        sibling = posixpath.normpath(posixpath.join(directory, reference))
        if sibling in self._image_indices:
            return sibling
        parts = normalize_path(reference).split("/")
        for start in range(len(parts)):
            path_suffix = "/".join(parts[start:])
            matches = self._images_by_path_suffix.get(path_suffix, [])
            exact_paths = (path_suffix, normalize_path(f"{directory}/{path_suffix}"))
            exact_matches = [name for name in matches if normalize_path(name) in exact_paths]
            # A path from another machine may have extra leading components, but no fewer.
            if start or exact_matches:
                matches = exact_matches
            else:
                matches = self._filter_by_scope(matches, annotation)
            matches = [name for name in matches if name.startswith(f"{directory}/")] or matches
            # An image takes precedence over its sidecars.
            matches = [name for name in matches if name in self.tree_records] or matches
            if len(matches) > 1:
                raise GentkError(
                    f"{self.location.root / annotation} names {reference}, which could be "
                    f"{matches[0]} or {matches[1]}. Write the path with its directory and suffix."
                )
            if matches:
                return matches[0]
        return None

    def discard_grouping(self, records: Sequence[Record]) -> None:
        """Read the tree again without pairs, for a table that lists both halves as `records`."""
        if self.reading.pairs == "auto":
            tree, _ = index_image_tree(self.location, replace(self.reading, pairs="none"), "")
            referenced_names = {record.name for record in records}
            self.tree_records = {record.name: record for record in tree.records}
            self.unreferenced = {r.name: r for r in tree.records if r.name not in referenced_names}
            self.catalogue.notes[:] = tree.notes

    def add_record(
        self, reference: str, annotation: str, cells: Mapping[str, Any], split: str | None = None
    ) -> None:
        """Add a record for the image `reference`. `cells` override those from its directories."""
        name = self.find_image(reference, annotation)
        if name is None or name not in self.tree_records:
            self.report_missing(reference, annotation)
        else:
            self.unreferenced.pop(name, None)
            tree_record = self.tree_records[name]
            self.catalogue.records.append(
                Record(name, {**tree_record.cells, **cells}, split or tree_record.split)
            )

    def report_missing(self, reference: str, annotation: str) -> None:
        self.catalogue.skipped.append(Skipped(reference, f"is named in {annotation} but not found"))

    def build_catalogue(
        self, annotations: Sequence[str], *, in_file_order: bool = True
    ) -> Catalogue:
        if in_file_order:
            self.catalogue.records.sort(key=lambda record: self._image_indices[record.name])
        self.catalogue.used.update(annotations)
        self.catalogue.tables += annotations
        reason = f"is not named in {format_list(annotations, 3)}"
        self.catalogue.skipped += [Skipped(name, reason) for name in self.unreferenced]
        return self.catalogue

    @cached_property
    def _images_by_path_suffix(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in self.location.images:
            parts = normalize_path(name).split("/")
            for start in range(len(parts)):
                index["/".join(parts[start:])].append(name)
                index["/".join([*parts[start:-1], get_stem(parts[-1])])].append(name)
        return index

    def _filter_by_scope(self, matches: list[str], annotation: str) -> list[str]:
        """Restrict `matches` to the directory and split of `annotation`: file names repeat."""
        directory = posixpath.dirname(annotation)
        if directory and directory in self._image_directories:
            matches = [name for name in matches if name.startswith(f"{directory}/")]
        split = parse_file_split(annotation) or parse_file_split(directory)
        if split in self._splits:
            matches = [
                n
                for n in matches
                if n not in self.tree_records or self.tree_records[n].split == split
            ]
        return matches
