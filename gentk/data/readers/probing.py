"""Evidence from the pixels of a few files: their type, and whether two series show one scene."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from statistics import median_low

import numpy as np
from PIL import Image

from gentk.data.decoding import open_image
from gentk.data.pixels import Array, UnreadableImageError

_MAX_SAMPLE_COUNT = 12
_MAX_LABEL_COUNT = 24
_GRID_SIZE = 24


class PixelType(IntEnum):
    """Ordered by the strength of the evidence that an image is not a photograph."""

    COLOR = 0
    GRAY = 1
    DEEP_GRAY = 2  # 16-bit or float
    COLOR_LABELS = 3
    GRAY_LABELS = 4
    PALETTE_LABELS = 5


@dataclass(frozen=True)
class _Probe:
    pixel_type: PixelType
    aspect_ratio: float
    grid: Array  # float32 (G, G, channels), area-averaged


class PixelProber:
    """Probes files below `root`, decoding each at most once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._probes: dict[str, _Probe | None] = {}

    def classify_files(self, names: Sequence[str]) -> PixelType:
        """Return the median pixel type of a sample of `names`."""
        probes = filter(None, map(self._probe_file, _select_sample(names)))
        return median_low([probe.pixel_type for probe in probes] or [PixelType.COLOR])

    def are_aligned(self, pairs: Sequence[tuple[str, str]]) -> bool:
        """Return whether most of `pairs` have equal aspect ratios."""
        probes = self._probe_pairs(pairs)
        matches = [abs(np.log(a.aspect_ratio / b.aspect_ratio)) < 0.03 for a, b in probes]
        return bool(2 * sum(matches) > len(matches))

    def are_related(self, pairs: Sequence[tuple[str, str]]) -> bool:
        """Return whether the edges of the two files of a pair coincide more than across pairs."""
        probes = self._probe_pairs(pairs)
        # Exact copies in two classes are duplicates, not a pair.
        probes = [(a, b) for a, b in probes if not np.array_equal(a.grid, b.grid)]
        if len(probes) < 3 or not self.are_aligned(pairs):
            return False
        ratios = [(round(a.aspect_ratio, 2), round(b.aspect_ratio, 2)) for a, b in probes]
        if all(a == b for a, b in ratios) and len(set(ratios)) >= 4:
            return True  # the shapes vary between pairs, but never within one
        first, second = (_compute_edge_features(series) for series in zip(*probes, strict=True))
        correlations = first @ second.T
        match_fraction = (correlations.argmax(1) == np.arange(len(probes))).mean()
        threshold = 0.05 + 0.9 / len(probes)  # the chance correlation falls with the sample size
        if all(abs(a.pixel_type - b.pixel_type) >= PixelType.DEEP_GRAY for a, b in probes):
            threshold /= 2  # classes rarely differ in pixel type
        return bool(correlations.diagonal().mean() > threshold and match_fraction >= 0.5)

    def is_grayscale_copy(self, pairs: Sequence[tuple[str, str]]) -> bool:
        """Return whether the second file of most `pairs` is the luminance of the first."""
        errors = [
            np.abs(a.grid @ (0.299, 0.587, 0.114) - b.grid[..., 0]).mean()
            for a, b in self._probe_pairs(pairs)
            if a.grid.shape[2] == 3
        ]
        return bool(errors) and bool(np.median(errors) < 6)

    def _probe_pairs(self, pairs: Sequence[tuple[str, str]]) -> list[tuple[_Probe, _Probe]]:
        probes = ((self._probe_file(a), self._probe_file(b)) for a, b in _select_sample(pairs))
        return [(a, b) for a, b in probes if a and b]

    def _probe_file(self, name: str) -> _Probe | None:
        if name not in self._probes:
            try:
                with open_image(self._root / name) as image:
                    self._probes[name] = _probe_image(image)
            except UnreadableImageError:
                self._probes[name] = None  # decoding reports the file
        return self._probes[name]


def _select_sample[Item](items: Sequence[Item]) -> Sequence[Item]:
    return items[:: max(1, len(items) // _MAX_SAMPLE_COUNT)][:_MAX_SAMPLE_COUNT]


def _probe_image(image: Image.Image) -> _Probe:
    is_lossy, mode = image.format in ("JPEG", "MPO"), image.mode
    image.draft(None, (256, 256))
    is_deep = mode[0] in "IF"
    size = 4 * _GRID_SIZE
    sampled = image.resize((size, size), Image.Resampling.NEAREST)
    values = np.nan_to_num(
        np.atleast_3d(np.asarray(sampled if is_deep else sampled.convert("RGB")))
    )
    values = values.clip(-1e9, 1e9) if mode == "F" else values
    packed = values[..., 0] if is_deep else values @ np.array([1 << 16, 1 << 8, 1])
    counts = np.sort(np.unique(packed, return_counts=True)[1])
    is_gray = not np.ptp(values, axis=2).any()
    if is_lossy:  # compression leaves only a binary mask recognizable
        has_labels = is_gray and ((values < 16) | (values > 239)).mean() > 0.95
    else:  # antialiasing adds rare values
        has_labels = len(counts) <= _MAX_LABEL_COUNT or counts[-8:].sum() > 0.97 * counts.sum()
    if is_deep:
        is_labels = has_labels and mode != "F" and len(counts) > 1
        pixel_type = PixelType.GRAY_LABELS if is_labels else PixelType.DEEP_GRAY
    elif mode in ("P", "1") and len(counts) <= 64:
        pixel_type = PixelType.PALETTE_LABELS
    elif has_labels:
        pixel_type = PixelType.GRAY_LABELS if mode == "L" else PixelType.COLOR_LABELS
    else:
        pixel_type = PixelType.GRAY if is_gray else PixelType.COLOR
    grid = values.reshape(_GRID_SIZE, 4, _GRID_SIZE, 4, -1).mean((1, 3), np.float32)
    return _Probe(pixel_type, image.width / image.height, grid)


def _compute_edge_features(probes: Sequence[_Probe]) -> Array:
    """Return unit vectors (N, G²) of gradient magnitudes, less the series' mean."""

    def normalize_rows(rows: Array) -> Array:
        centered = rows - rows.mean(1, keepdims=True)
        return np.asarray(centered / (np.linalg.norm(centered, axis=1, keepdims=True) + 1e-4))

    magnitudes = [np.abs(np.gradient(probe.grid, axis=(0, 1))).sum((0, 3)) for probe in probes]
    edges = normalize_rows(np.stack(magnitudes).reshape(len(probes), -1))
    return normalize_rows(edges - edges.mean(0))
