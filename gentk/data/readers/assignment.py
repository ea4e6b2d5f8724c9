"""Assigning columns to series of files, from their names and their pixels."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from gentk.data.readers.probing import PixelProber, PixelType
from gentk.data.readers.roles import Role, find_role, has_certain_word, has_secondary_word
from gentk.data.readers.series import Series

_SIDECAR_ROLES = ("mask", "depth", "normals")
_PRIMARY_ROLES = ("source", "image", None)
_MAX_UNNAMED_SERIES_COUNT = 4  # more directories with the same file names are classes
_MIN_AFFIX_COUNT = 8  # fewer files with an affix are a series only if they cover half the rows


@dataclass
class Assignment:
    """`primaries` define the rows, and `columns` maps the other loaded series to their column."""

    primaries: list[Series]
    columns: dict[Series, str] = field(default_factory=dict)
    extras: list[Series] = field(default_factory=list)  # joined, but not loaded
    unresolved: list[Series] = field(default_factory=list)  # joined, with an unknown role
    uses_pixels: bool = False

    def count_joined_files(self) -> int:
        keys = {key for series in self.primaries for key in series.files}
        others = (*self.columns, *self.extras, *self.unresolved)
        return sum(len(keys.intersection(series.files)) for series in others)


def assign_columns(
    all_series: Sequence[Series], prober: PixelProber, *, is_joined: bool = False
) -> Assignment | None:
    """Return the roles of the series that share keys, or None if they share them by chance.

    With `is_joined`, a table has established that the files of a key form one row.
    """
    key_counts = Counter(key for series in all_series for key in series.files)
    shared_counts = {s: sum(key_counts[key] > 1 for key in s.files) for s in all_series}
    max_shared_count = max(shared_counts.values())

    def is_active(series: Series) -> bool:
        words = series.directory_words + series.affix_words
        if (role := find_role(words)) in _PRIMARY_ROLES or has_certain_word(words, role):
            return shared_counts[series] > 0
        return 2 * shared_counts[series] >= max(1, min(len(series.files), max_shared_count))

    active = list(filter(is_active, all_series))
    if len(active) < 2:
        return None
    # One `cat_mask.png` among many other images is an image.
    is_rare = max_shared_count < _MIN_AFFIX_COUNT and 2 * max_shared_count < len(key_counts)
    if is_rare and len({series.directory_words for series in active}) == 1:
        return None
    result = _Assigner(active, prober, is_joined).assign_columns()
    # A few `IMG_1-edited.jpg` in a camera roll make it neither paired nor ambiguous.
    if result and 3 * max_shared_count < len(key_counts):
        is_named = not result.unresolved and not result.uses_pixels
        return result if is_named and "target" not in result.columns.values() else None
    return result


class _Assigner:
    def __init__(self, series: list[Series], prober: PixelProber, is_joined: bool) -> None:
        self._series, self._prober, self._is_joined = series, prober, is_joined
        # A word that all series have distinguishes none: `rain/norain-1x2`, `norain/norain-1`.
        common_directory = set.intersection(*(set(s.directory_words) for s in series))
        common_affix = set.intersection(*(set(s.affix_words) for s in series))
        self._directory_words = {s: set(s.directory_words) - common_directory for s in series}
        self._affix_words = {s: set(s.affix_words) - common_affix for s in series}
        self._words = {s: self._directory_words[s] | self._affix_words[s] for s in series}
        self._roles: dict[Series, Role | None] = {s: find_role(self._words[s]) for s in series}
        self._primaries: list[Series] = []
        self._primary_files: dict[Hashable, str] = {}

    def assign_columns(self) -> Assignment | None:
        candidates = [s for s in self._series if self._roles[s] in _PRIMARY_ROLES]
        if not candidates:
            return None
        key_counts = Counter(key for series in candidates for key in series.files)
        contested = [
            s for s in candidates if 2 * sum(key_counts[key] > 1 for key in s.files) >= len(s.files)
        ]
        if contested:  # the series that the contested ones overlap
            contested = [s for s in candidates if any(key_counts[key] > 1 for key in s.files)]
        primary = self._select_primary(contested) if contested else None
        unnamed = [series for series in contested if series is not (primary or contested[0])]
        result = Assignment([series for series in candidates if series not in unnamed])
        self._primaries = result.primaries
        self._primary_files = {key: name for s in result.primaries for key, name in s.files.items()}

        for series in unnamed:
            column = self._infer_column(series) if primary else None
            if not self._belongs_to_primary(series, column, len(contested)):
                return None
            if column:
                result.columns[series], result.uses_pixels = column, True
            else:
                result.unresolved.append(series)
        for series in self._series:
            if series in candidates:
                continue
            if self._roles[series] == "extra":
                result.extras.append(series)
            elif column := self._confirm_column(series):
                result.columns[series] = column
            elif self._prober.are_related(self._list_pairs(series)):
                result.unresolved.append(series)
            else:
                return None
        self._resolve_leftovers(result, primary)
        return result

    def _select_primary(self, contested: list[Series]) -> Series | None:
        """Return the series with a source word, an image word, a bare stem or the most detail."""
        has_one_directory = len({series.directory_words for series in contested}) == 1
        for matches in (
            [series for series in contested if self._roles[series] == "source"],
            [series for series in contested if self._roles[series] == "image"],
            [series for series in contested if has_one_directory and not self._affix_words[series]],
        ):
            if len(matches) == 1:
                return matches[0]
        if len(contested) > _MAX_UNNAMED_SERIES_COUNT:
            return None
        first, second = sorted(contested, key=self._classify_series)[:2]
        return first if self._classify_series(first) < self._classify_series(second) else None

    def _belongs_to_primary(self, series: Series, column: str | None, series_count: int) -> bool:
        """Return whether `series`, which has no role word, is not merely another class."""
        if self._is_joined or any(
            series.directory_words == primary.directory_words
            and series.affix_words[: len(primary.affix_words)] == primary.affix_words
            # `2.jpg` beside `2.png` may be a coincidence, which only the pixels can rule out.
            and (column or series.affix_words != primary.affix_words)
            for primary in self._primaries
        ):
            return True
        if column and any(has_certain_word(self._words[p], "image") for p in self._primaries):
            return True
        if self._roles[series] == "image" and self._has_primary_role("source"):
            return True
        is_few = series_count <= _MAX_UNNAMED_SERIES_COUNT
        return is_few and self._prober.are_related(self._list_pairs(series))

    def _infer_column(self, series: Series) -> str | None:
        """Return `mask` or `depth` if the pixels of `series` have that type."""
        if self._has_primary_role("source") and self._roles[series] == "image":
            return None
        pixel_type, pairs = self._classify_series(series), self._list_pairs(series)
        primary_type = self._prober.classify_files([name for name, _ in pairs])
        if pixel_type <= primary_type or not self._prober.are_aligned(pairs):
            return None
        if pixel_type >= PixelType.COLOR_LABELS:
            return "mask"
        is_copy = pixel_type == PixelType.GRAY and self._prober.is_grayscale_copy(pairs)
        return None if is_copy else "depth"

    def _confirm_column(self, series: Series) -> str | None:
        """Return the column for the role word of `series`, unless it is a class name."""
        role, words = self._roles[series], self._words[series]
        if role == "truth":
            has_few_colors = self._classify_series(series) == PixelType.COLOR_LABELS
            if has_few_colors and self._has_primary_role("source"):
                return "target"  # a clean drawing has fewer colors than its degraded source
            return self._infer_column(series) or "target"
        if role in _SIDECAR_ROLES and has_certain_word(words, role):
            return role
        has_affix = find_role(self._affix_words[series]) == role
        is_named = self._is_joined or self._has_primary_role("source", "image")
        # The primary's path is a prefix of the sidecar's: `1.png` and `1_gt.png`, or `gt/1.png`.
        is_named |= any(not self._words[primary] for primary in self._primaries)
        if role == "target":
            is_confirmed = is_named or self._prober.are_related(self._list_pairs(series))
            return "target" if is_confirmed else None
        if role == "mask" and self._classify_series(series) == PixelType.COLOR:
            if is_named and not {"label", "labels"}.isdisjoint(words):
                return "target"  # restoration datasets call the clean image the label
            return "mask" if is_named and has_affix else None
        if is_named or (role == "mask" and self._infer_column(series) == "mask"):
            return role
        return role if self._prober.are_related(self._list_pairs(series)) else None

    def _resolve_leftovers(self, result: Assignment, primary: Series | None) -> None:
        """Keep the best series per column, and pair a source with the only other series."""
        ranked = sorted(result.columns, key=self._rank_series, reverse=True)
        selected: list[Series] = []
        for series in ranked:
            rivals = [
                other
                for other in selected
                if result.columns[other] == result.columns[series]
                and 2 * len(series.files.keys() & other.files.keys()) >= len(series.files)
            ]
            if not rivals:
                selected.append(series)
            elif self._rank_series(series) == self._rank_series(rivals[0]):
                result.unresolved.append(series)
            else:
                result.extras.append(series)
        has_tie = any(series in result.columns for series in result.unresolved)
        result.columns = {s: column for s, column in result.columns.items() if s in selected}
        if has_tie or not primary or not result.unresolved:
            return
        unresolved_roles = [self._roles[series] for series in result.unresolved]
        if self._has_primary_role("source") and "target" not in result.columns.values():
            if unresolved_roles in ([None], ["image"]):
                result.columns[result.unresolved.pop()] = "target"
        elif result.columns and not any(unresolved_roles):  # further passes of a renderer
            result.extras += result.unresolved
            result.unresolved = []

    def _rank_series(self, series: Series) -> tuple[bool, bool, PixelType]:
        is_secondary = has_secondary_word(self._words[series])
        return self._roles[series] is not None, not is_secondary, self._classify_series(series)

    def _has_primary_role(self, *roles: Role) -> bool:
        return all(self._roles[primary] in roles for primary in self._primaries)

    def _classify_series(self, series: Series) -> PixelType:
        return self._prober.classify_files(list(series.files.values()))

    def _list_pairs(self, series: Series) -> list[tuple[str, str]]:
        files = self._primary_files
        return [(files[key], name) for key, name in series.files.items() if key in files]
