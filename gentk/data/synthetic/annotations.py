"""Captions and tags of the built-in scenes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gentk.data.synthetic.arrangement import COLORS, FLOORS, LIGHTS, SHAPES, VIEWS, Arrangement

_COUNT_WORDS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_COLORS, _FLOORS, _LIGHTS = list(COLORS), list(FLOORS), list(LIGHTS)


def annotate_scenes(scenes: Arrangement, masks: NDArray[np.uint8]) -> dict[str, list[Any]]:
    """Return captions and tags by column, for the objects visible in `masks`, largest first."""
    rows = [_annotate_scene(scenes, index, mask) for index, mask in enumerate(masks)]
    return {column: [row[column] for row in rows] for column in rows[0]}


def _annotate_scene(scenes: Arrangement, scene: int, mask: NDArray[np.uint8]) -> dict[str, Any]:
    areas = np.bincount(mask.ravel())[1:]
    visible = [int(index) for index in np.argsort(-areas, kind="stable") if areas[index]]
    colors = [_COLORS[scenes.color[scene, index]] for index in visible]
    shapes = [SHAPES[scenes.shape[scene, index]] for index in visible]
    object_names = [f"{color} {shape}" for color, shape in zip(colors, shapes, strict=True)]
    floor, light = _FLOORS[scenes.floor[scene]], _LIGHTS[scenes.light[scene]]
    count = f"{_COUNT_WORDS[len(visible)]} object{'' if len(visible) == 1 else 's'}"

    # Like a human caption, a generated one covers only part of the scene.
    captions = []
    if visible:
        captions += [
            _add_article(object_names[0]),
            f"{_add_article(shapes[0])} on a {floor} floor",
            f"something {colors[-1]} lit from the {light}",
        ]
    if len(visible) == 1:
        captions.append(f"{_add_article(object_names[0])} lit from the {light}")
    elif visible:
        (x, _, z), (other_x, _, other_z) = scenes.center[scene, visible[:2]]
        relation = "left of" if x < other_x else "right of"
        if abs(z - other_z) > 0.5:
            relation = "above" if z > other_z else "below"
        captions.append(
            f"{_add_article(object_names[0])} {relation} {_add_article(object_names[1])}"
        )
    identity = ", ".join(sorted(object_names)) or "empty"
    if scenes.is_rigid[scene]:
        parts = zip(scenes.color[scene], scenes.shape[scene], strict=True)
        identity = " with ".join(f"{_COLORS[color]} {SHAPES[shape]}" for color, shape in parts)
    return {
        "captions": [*captions, f"{count} on a {floor} floor"],
        "label": object_names[0] if visible else "empty",
        "identity": identity,
        "view": str(VIEWS[scenes.view[scene]]),
        "light": light,
    }


def _add_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}"
