"""`builtin:ring8` and `builtin:grid25`: mixtures of Gaussians, at the authors' scale."""

import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gentk.data import Catalogue, Location, Reading, Record
from gentk.errors import GentkError

_DEFAULT_ROW_COUNT, _MAX_ROW_COUNT, _TEST_ROW_COUNT = 25_000, 1_000_000, 2500


@dataclass(frozen=True)
class Mixture:
    centers: NDArray[np.float64]  # (modes, 2)
    std: float


def find_mixture(source: str) -> Mixture | None:
    name = source.split(",")[0].strip()
    if name == "builtin:ring8":
        angles = np.arange(8) * np.pi / 4
        return Mixture(2 * np.stack([np.cos(angles), np.sin(angles)], 1) / 1.414, 0.02 / 1.414)
    if name == "builtin:grid25":
        return Mixture(np.mgrid[-4:5:2, -4:5:2].reshape(2, -1).T / 2.828, 0.05 / 2.828)
    return None


def read_mixture(location: Location, reading: Reading) -> Catalogue | None:
    if (mixture := find_mixture(location.spec)) is None:
        return None
    name, *settings = (part.strip() for part in location.spec.split(","))
    values = {"rows": _DEFAULT_ROW_COUNT, "seed": 0}
    for setting in settings:
        if not (match := re.fullmatch(r"(rows|seed)=(\d{1,18})", setting)):
            raise GentkError(f"{name} has no setting {setting!r}. Write {name},rows=500,seed=1.")
        values[match[1]] = int(match[2])
    if not 1 <= values["rows"] <= _MAX_ROW_COUNT:
        raise GentkError(f"{location.spec}: rows must be between 1 and {_MAX_ROW_COUNT:,}.")
    records = []
    for split, count in (("train", values["rows"]), ("test", _TEST_ROW_COUNT)):
        rng = np.random.default_rng([values["seed"], split == "test"])
        points = rng.normal(rng.choice(mixture.centers, count), mixture.std)
        records += [
            Record(f"{split}-{row:05}", {"point": point}, split)
            for row, point in enumerate(points.tolist())
        ]
    return Catalogue("built-in points", records)
