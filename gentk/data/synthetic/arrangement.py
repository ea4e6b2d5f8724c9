"""Random scene parameters. World axes: x right, y away from the camera, z up."""

from dataclasses import dataclass, fields
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]
Ints = NDArray[np.intp]
Variant = Literal["scenes", "textures", "mirror", "towers", "portraits", "turntable"]

SHAPES = ("sphere", "cube", "cylinder", "cone")
COLORS = {
    "red": (0.80, 0.04, 0.04),
    "orange": (0.95, 0.27, 0.02),
    "yellow": (0.93, 0.72, 0.03),
    "green": (0.05, 0.48, 0.08),
    "cyan": (0.03, 0.58, 0.66),
    "blue": (0.04, 0.13, 0.78),
    "purple": (0.42, 0.07, 0.66),
}  # linear RGB
FLOORS = {"grey": (0.60, 0.61, 0.64), "sand": (0.72, 0.63, 0.50), "slate": (0.36, 0.41, 0.50)}
LIGHTS = {"left": (-0.55, -0.35, 0.76), "front": (0.0, -0.55, 0.835), "right": (0.55, -0.35, 0.76)}
PATTERNS = ("plain", "striped", "checked", "spotted")
VIEWS = tuple(range(0, 360, 40))  # degrees about z; not multiples of 45, at which a cube repeats
MAX_OBJECT_COUNT = 10
STAGE_RADIUS = 1.95
_VIEWS_PER_PAIR = 6  # of each pair on the turntable


@dataclass(frozen=True)
class Arrangement:
    """S scenes of at most M objects each. Names index the tables above."""

    present: NDArray[np.bool_]  # (S, M)
    shape: Ints  # (S, M)
    color: Ints  # (S, M)
    pattern: Ints  # (S, M)
    radius: Floats  # (S, M), also half the height
    rotation: Floats  # (S, M), radians about z
    center: Floats  # (S, M, 3)
    floor: Ints  # (S,)
    floor_pattern: Ints  # (S,)
    light: Ints  # (S,)
    view: Ints  # (S,)
    mirror: NDArray[np.bool_]  # (S,)
    is_rigid: NDArray[np.bool_]  # (S,): the objects rotate together and are ordered

    def __len__(self) -> int:
        return len(self.present)

    def __getitem__(self, scenes: slice) -> Self:
        return type(self)(*(getattr(self, field.name)[scenes] for field in fields(self)))


def sample_arrangement(
    variant: Variant, count: int, objects: tuple[int, int], seed: int
) -> Arrangement:
    """Sample `count` scenes with object counts in the inclusive range `objects`."""
    if variant == "turntable":
        return _sample_turntable(count, seed)
    rng = np.random.default_rng(seed)
    object_shape = (count, objects[1])
    view = rng.integers(len(VIEWS), size=count)
    if variant == "portraits":  # the two views in which a cube shows two faces about equally
        view = np.where(view % 2, VIEWS.index(200), VIEWS.index(280))
    angle = np.radians(VIEWS)[view, None]
    if variant == "towers":
        shape = rng.integers(1, 3, object_shape)  # only flat-topped shapes stack
        radius = rng.uniform(0.85, 1.0, object_shape) * min(0.62, 2.0 / objects[1])
        base = rng.uniform((-1.4, -2.0), (1.4, -1.6), (count, 1, 2))
        ground = base + rng.normal(0, 0.07, (*object_shape, 2))
        height = 2 * radius.cumsum(1) - radius
    else:
        shape = rng.integers(len(SHAPES), size=object_shape)
        radius = rng.uniform(0.46, 0.68, object_shape) * min(1, (6 / objects[1]) ** 0.5)
        ground = _sample_positions(radius, rng)
        if variant == "portraits":  # large and near the middle
            radius, ground = 0.85 + radius, 0.18 * ground - (0, 1.0)
        height = radius
        if variant == "mirror":  # leave space for the mirror
            radius, height, ground = 0.8 * radius, 0.8 * height, 0.8 * ground - (0, 0.7)
    patterns = len(PATTERNS) if variant == "textures" else 1
    return Arrangement(
        present=np.arange(objects[1]) < rng.integers(objects[0], objects[1] + 1, (count, 1)),
        shape=shape,
        color=rng.integers(len(COLORS), size=object_shape),
        pattern=rng.integers(patterns, size=object_shape),
        radius=radius.astype(np.float32),
        rotation=(angle + 0.4 + 0.55 * np.arange(objects[1])).astype(np.float32),
        center=np.dstack([ground, height]).astype(np.float32),
        floor=rng.integers(len(FLOORS), size=count),
        floor_pattern=rng.integers(patterns, size=count),
        light=rng.integers(len(LIGHTS), size=count),
        view=view,
        mirror=np.full(count, variant == "mirror"),
        is_rigid=np.zeros(count, bool),
    )


def _sample_turntable(count: int, seed: int) -> Arrangement:
    """Sample pairs of a large and a small object, under several views and lights.

    Odd seeds, which generate the test splits, use pairs that even seeds never use.
    """
    rng, appearance_count = np.random.default_rng(seed), len(SHAPES) * len(COLORS)
    test_pairs, training_pairs = np.split(
        np.random.default_rng(0).permutation(appearance_count**2), [appearance_count**2 // 8]
    )
    pairs = np.resize(
        rng.permutation(test_pairs if seed % 2 else training_pairs), count // _VIEWS_PER_PAIR + 1
    )
    pair = pairs[np.arange(count) // _VIEWS_PER_PAIR]
    shape, color = np.divmod(np.stack(np.divmod(pair, appearance_count), 1), len(COLORS))
    view = rng.integers(len(VIEWS), size=count)
    angle, radius = np.radians(VIEWS)[view, None], np.tile([0.9, 0.6], (count, 1))
    offset_distance = np.array([-0.95, 1.45])
    return Arrangement(
        present=np.ones((count, 2), bool),
        shape=shape,
        color=color,
        pattern=np.zeros((count, 2), np.intp),
        radius=radius.astype(np.float32),
        rotation=(angle + np.array([0.4, 0.95])).astype(np.float32),
        center=np.dstack(
            [offset_distance * np.cos(angle), offset_distance * np.sin(angle) - 0.1, radius]
        ).astype(np.float32),
        floor=pair % len(FLOORS),
        floor_pattern=np.zeros(count, np.intp),
        light=rng.integers(len(LIGHTS), size=count),
        view=view,
        mirror=np.zeros(count, bool),
        is_rigid=np.ones(count, bool),
    )


def _sample_positions(radius: NDArray[np.float64], rng: np.random.Generator) -> NDArray[np.float64]:
    """Return ground positions (S, M, 2): per object, the first candidate without overlap."""
    count, objects = radius.shape
    ground = np.zeros((count, objects, 2))
    for index in range(objects):
        candidates = rng.uniform(-STAGE_RADIUS, STAGE_RADIUS, (count, 48, 2))
        distances = np.linalg.norm(candidates[:, :, None] - ground[:, None, :index], axis=-1)
        gaps = distances - 1.3 * (radius[:, None, :index] + radius[:, None, index, None])
        ground[:, index] = candidates[np.arange(count), gaps.min(-1, initial=0).argmax(-1)]
    return ground
