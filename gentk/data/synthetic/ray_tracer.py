"""A small ray tracer over flat arrays of rays. Vectors are (3, N)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gentk.data.synthetic.arrangement import COLORS, FLOORS, LIGHTS, Arrangement, Floats, Ints

_ELEVATION = np.radians(40)
_CAMERA_DIRECTION = np.array([0, -np.cos(_ELEVATION), np.sin(_ELEVATION)])
# Rows are the camera's axes in the world: right, up, towards the viewer.
_CAMERA = np.array(
    [[1, 0, 0], np.cross(_CAMERA_DIRECTION, [1, 0, 0]), _CAMERA_DIRECTION], np.float32
)
_CAMERA_POSITION = (14 * _CAMERA_DIRECTION + (0, 0, 0.55)).astype(np.float32)[:, None]
_TAN_HALF_FOV = 0.195  # tangent of half the field of view
_MIRROR_Y, _MIRROR_HALF_WIDTH, _MIRROR_HEIGHT = 1.35, 2.55, 2.3
_MIRROR_NORMAL = np.array([[0], [-np.cos(0.25)], [np.sin(0.25)]], np.float32)  # leans back

# Every solid is the part of the box |x|, |y| <= w, |z| <= 1 where x² + y² + a·z² + b·z + c <= 0.
_SOLIDS = np.array(
    [  # a, b, c, w
        (1, 0, -1, 2),  # sphere
        (0, 0, -9, 0.88),  # cube
        (0, 0, -0.8, 2),  # cylinder
        (-0.3, 0.6, -0.3, 2),  # cone
    ],
    np.float32,
).T
_BOUNDING_RADIUS = 1.61  # radius of a sphere around any of them
_COLORS, _FLOORS, _LIGHTS = (
    np.array(list(table.values()), np.float32).T for table in (COLORS, FLOORS, LIGHTS)
)


@dataclass(frozen=True)
class Rendering:
    image: NDArray[np.uint8]  # (S, H, W, 3) sRGB
    mask: NDArray[np.uint8]  # (S, H, W); 0 is background, reflections included
    normals: NDArray[np.uint8]  # (S, H, W, 3) as (n + 1) / 2; x right, y up, z to the viewer


def render_scenes(scenes: Arrangement, size: int) -> Rendering:
    """Render at `size` × `size`, with one ray per pixel and four more at edge pixels."""
    shape = (len(scenes), size, size)
    scene, row, column = np.indices(shape).reshape(3, -1)
    color, object_index, normal = _trace_pixels(scenes, scene, row + 0.5, column + 0.5, size)

    image = color.reshape(3, *shape)
    edge = np.zeros(shape, bool)
    for view, marks in ((image, edge), (image.swapaxes(2, 3), edge.swapaxes(1, 2))):
        step = np.abs(np.diff(view, axis=3)).sum(0) > 0.09
        marks[..., 1:] |= step
        marks[..., :-1] |= step
    indices = np.flatnonzero(edge)
    for y, x in ((0.125, 0.625), (0.375, 0.125), (0.625, 0.875), (0.875, 0.375)):
        color[:, indices] += _trace_pixels(
            scenes, scene[indices], row[indices] + y, column[indices] + x, size
        )[0]
    color[:, indices] /= 5

    def to_bytes(values: Floats) -> NDArray[np.uint8]:
        return np.asarray(values.T.reshape(*shape, 3).clip(0, 1) * 255 + 0.5, np.uint8, "C")

    return Rendering(
        image=to_bytes(color ** np.float32(1 / 2.2)),
        mask=(object_index + 1).reshape(shape).astype(np.uint8),
        normals=to_bytes((np.einsum("ij,jn->in", _CAMERA, normal) + 1) / 2),
    )


def _trace_pixels(
    scenes: Arrangement,
    scene: Ints,
    row: Floats,
    column: Floats,
    size: int,
) -> tuple[Floats, Ints, Floats]:
    """Return the linear color, object index (-1 for none) and world normal at image coordinates."""
    x, y = (
        (2 * indices / size - 1).astype(np.float32) * _TAN_HALF_FOV for indices in (column, row)
    )
    right, up, back = _CAMERA[:, :, None]
    direction = _normalize_vectors(right * x - up * y - back)
    origin = np.broadcast_to(_CAMERA_POSITION, direction.shape)
    color, object_index, normal, distance = _shade_rays(scenes, scene, origin, direction)
    if scenes.mirror.any():
        mirror_base = np.array([[0], [_MIRROR_Y], [0]], np.float32)
        hit_distance = _compute_dot(mirror_base - _CAMERA_POSITION, _MIRROR_NORMAL) / _compute_dot(
            direction, _MIRROR_NORMAL
        )
        point = origin + hit_distance * direction
        inside = np.minimum(_MIRROR_HALF_WIDTH - np.abs(point[0]), _MIRROR_HEIGHT - point[2])
        indices = np.flatnonzero(scenes.mirror[scene] & (hit_distance < distance) & (inside > 0))
        reflected = (
            direction[:, indices]
            - 2 * _compute_dot(direction[:, indices], _MIRROR_NORMAL) * _MIRROR_NORMAL
        )
        reflection = _shade_rays(scenes, scene[indices], point[:, indices], reflected)[0]
        tint = np.array([[0.78], [0.88], [0.92]], np.float32)
        color[:, indices] = np.where(inside[indices] < 0.07, np.float32(0.06), reflection * tint)
        object_index[indices], normal[:, indices] = -1, _MIRROR_NORMAL
    return color, object_index, normal


def _shade_rays(
    scenes: Arrangement, scene: Ints, origin: Floats, direction: Floats
) -> tuple[Floats, Ints, Floats, Floats]:
    """Return the color, object index, normal and distance of every ray's first hit."""
    to_floor = origin[2] / np.maximum(-direction[2], 1e-3)
    distance, object_index, normal = _cast_rays(scenes, scene, origin, direction, to_floor)
    point = origin + distance * direction
    light = _LIGHTS[:, scenes.light[scene]]
    lit = _cast_rays(scenes, scene, point + 0.01 * normal, light, np.full_like(distance, 99))[1] < 0

    albedo = _FLOORS[:, scenes.floor[scene]] * (0.6 + 0.4 / (1 + 0.04 * _compute_dot(point, point)))
    if scenes.floor_pattern.any():
        albedo *= 1 - 0.3 * _evaluate_pattern(scenes.floor_pattern[scene], point[[0, 2, 1]] * 0.8)
    indices = np.flatnonzero(object_index >= 0)
    hit_objects = (scene[indices], object_index[indices])
    albedo[:, indices] = _COLORS[:, scenes.color[hit_objects]]
    if scenes.pattern.any():
        local = _rotate_z(
            point[:, indices] - scenes.center[hit_objects].T, -scenes.rotation[hit_objects]
        )
        marked = _evaluate_pattern(scenes.pattern[hit_objects], local / scenes.radius[hit_objects])
        albedo[:, indices] += marked * 0.4 * (0.9 - albedo[:, indices])

    ambient = 0.40 + 0.16 * normal[2]
    color = albedo * (ambient + 0.72 * lit * np.maximum(_compute_dot(normal, light), 0))
    halfway = _normalize_vectors(light[:, indices] - direction[:, indices])
    color[:, indices] += (
        0.4 * lit[indices] * np.maximum(_compute_dot(normal[:, indices], halfway), 0.5) ** 48
    )
    return color, object_index, normal, distance


def _evaluate_pattern(pattern: Ints, point: Floats) -> Floats:
    """Return 1 on the marks of the solid texture `pattern`, and 0 elsewhere."""
    x, y, z = np.sin(point * 4.5 + 0.8)
    marks = [np.zeros_like(z, bool), z > 0, x * y * z > 0, x + y + z > 1.1]
    return np.asarray(np.choose(pattern, marks), np.float32)


def _cast_rays(
    scenes: Arrangement, scene: Ints, origin: Floats, direction: Floats, limit: Floats
) -> tuple[Floats, Ints, Floats]:
    """Return the distance, object index and normal of the nearest hit; else `limit`, -1 and +z."""
    distance, object_index = limit.copy(), np.full(len(scene), -1)
    normal = np.zeros_like(direction)
    normal[2] = 1
    for index in range(scenes.present.shape[1]):
        offset = origin - scenes.center[:, index].T.take(scene, axis=1)
        radius = (scenes.radius * scenes.present)[:, index].take(scene)
        along = _compute_dot(offset, direction)
        indices = np.flatnonzero(
            _compute_dot(offset, offset) - along * along < (_BOUNDING_RADIUS * radius) ** 2
        )
        indices = indices[radius[indices] > 0]
        rotation = scenes.rotation[scene[indices], index]
        # Moving the origin next to the solid keeps the quadratic accurate in float32.
        local_origin = (offset[:, indices] - along[indices] * direction[:, indices]) / radius[
            indices
        ]
        hit_distance, local_normal = _intersect_solid(
            scenes.shape[scene[indices], index],
            _rotate_z(local_origin, -rotation),
            _rotate_z(direction[:, indices], -rotation),
        )
        hit_distance = hit_distance * radius[indices] - along[indices]
        nearer = (hit_distance > 0) & (hit_distance < distance[indices])
        indices = indices[nearer]
        distance[indices], object_index[indices] = hit_distance[nearer], index
        normal[:, indices] = _normalize_vectors(
            _rotate_z(local_normal[:, nearer], rotation[nearer])
        )
    return distance, object_index, normal


def _intersect_solid(shape: Ints, origin: Floats, direction: Floats) -> tuple[Floats, Floats]:
    """Return the entry distance into the unit solid (infinity for a miss) and its gradient."""
    a, b, c, width = _SOLIDS[:, shape]
    half = np.stack([width, width, np.ones_like(width)])

    def compute_gradient(p: Floats) -> Floats:
        return np.stack([2 * p[0], 2 * p[1], 2 * a * p[2] + b])

    def evaluate_quadric(p: Floats) -> Floats:
        return np.asarray(p[0] ** 2 + p[1] ** 2 + (a * p[2] + b) * p[2] + c)

    with np.errstate(divide="ignore", invalid="ignore"):  # misses become NaN and fail each test
        entries = -origin / direction - half / np.abs(direction)
        box_in, box_out = entries.max(0), (half / np.abs(direction) - origin / direction).min(0)
        on_box = (box_in < box_out) & (evaluate_quadric(origin + box_in * direction) <= 0)
        square = direction[0] ** 2 + direction[1] ** 2 + a * direction[2] ** 2
        linear = _compute_dot(compute_gradient(origin), direction)
        curve_in = (-linear - np.sqrt(linear**2 - 4 * square * evaluate_quadric(origin))) / (
            2 * square
        )
        on_curve = (curve_in >= box_in) & (curve_in <= box_out)
        face = (entries == box_in) * -np.sign(direction)
        return (
            np.where(on_box, box_in, np.where(on_curve, curve_in, np.float32(np.inf))),
            np.where(on_box, face, compute_gradient(origin + curve_in * direction)),
        )


def _rotate_z(vector: Floats, angle: Floats) -> Floats:
    cos, sin = np.cos(angle), np.sin(angle)
    x, y, z = vector
    return np.stack([cos * x - sin * y, sin * x + cos * y, z])


def _compute_dot(first: Floats, second: Floats) -> Floats:
    return np.asarray(first[0] * second[0] + first[1] * second[1] + first[2] * second[2])


def _normalize_vectors(vector: Floats) -> Floats:
    return vector / np.sqrt(_compute_dot(vector, vector))
