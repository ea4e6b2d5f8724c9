"""Surface normals (B, 3, H, W): x points right, y up and z to the viewer. Zero means invalid."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from gentk.data import Crop
from gentk.nn import full_precision
from gentk.training import Batch

_DEPTH_EDGE = 0.1  # the relative depth difference at which a neighbor's weight is halved


def read_normals(batch: Batch, crops: Sequence[Crop], fov: float, smoothing: float) -> Tensor:
    """Return the unit normals of `batch`, from its depth column if it has one."""
    if "depth" in batch:
        return compute_normals_from_depth(batch["depth"], crops, fov, smoothing)
    stored: Tensor = batch["normals"]
    length: Tensor = stored.norm(dim=1, keepdim=True)
    return stored / length.clamp(min=1e-6) * ((length > 0.5) & (length < 1.4))  # not gray or black


def compute_normals_from_depth(
    depth: Tensor, crops: Sequence[Crop], fov: float, smoothing: float
) -> Tensor:
    """For depth (B, S, S) along the camera's axis, at any scale, and 0 where it is missing.

    Along the ray (u, v, −1), a plane has 1 / depth = a·u + b·v + c and the normal (−a, −b, c). That
    is fitted around each pixel by least squares, weighted by proximity in the image and in depth.
    """
    size, radius = depth.shape[-1], math.ceil(2 * smoothing)
    rays = torch.stack([_compute_rays(crop, size, fov, radius) for crop in crops]).to(depth)
    ray_u, ray_v = rays[:, 0, None, :], rays[:, 1, :, None]
    interior, padded = slice(radius, radius + size), functional.pad(depth, [radius] * 4)
    sums = depth.new_zeros(9, *depth.shape)
    for row in range(2 * radius + 1):
        for column in range(2 * radius + 1):
            neighbor = padded[:, row : row + size, column : column + size]
            t = depth / neighbor.clamp(min=1e-9) - 1  # 1 / depth, relative to the center's
            exponent = ((row - radius) ** 2 + (column - radius) ** 2) / (2 * smoothing**2)
            w = (neighbor > 0) * math.exp(-exponent) / (1 + (t / _DEPTH_EDGE) ** 4)
            u = size * (ray_u[..., column : column + size] - ray_u[..., interior])
            v = size * (ray_v[:, row : row + size] - ray_v[:, interior])
            wu, wv, wt = w * u, w * v, w * t
            sums += torch.stack([w, wu, wv, wt, wu * u, wu * v, wv * v, wu * t, wv * t])
    u, v, t, uu, uv, vv, ut, vt = sums[1:] / sums[0].clamp(min=1e-9)
    uu, uv, vv, ut, vt = uu - u * u + 1e-5, uv - u * v, vv - v * v + 1e-5, ut - u * t, vt - v * t
    a, b = (size * term / (uu * vv - uv * uv) for term in (ut * vv - vt * uv, vt * uu - ut * uv))
    c = 1 + t - a * (u / size + ray_u[..., interior]) - b * (v / size + ray_v[:, interior])
    return functional.normalize(torch.stack([-a, -b, c], 1)) * (depth > 0)[:, None]


def _compute_rays(crop: Crop, size: int, fov: float, margin: int) -> Tensor:
    """(2, size + 2 · margin): u for each column and v for each row, where depth was sampled."""
    (width, height), (left, top, right, bottom) = crop.size, crop.box
    fractions = (torch.arange(-margin, size + margin).double() + 0.5) / size

    def get_pixel_centers(start: float, stop: float) -> Tensor:
        exact = start + fractions * (stop - start)
        return exact.floor() + 0.5 if stop - start >= size else exact

    focal = min(width, height) / 2 / math.tan(math.radians(fov) / 2)
    return (
        torch.stack(
            [
                get_pixel_centers(left, right) - width / 2,
                height / 2 - get_pixel_centers(top, bottom),
            ]
        )
        / focal
    )


def get_valid_mask(normals: Tensor) -> Tensor:
    """Return a boolean mask (B, H, W) of the nonzero normals."""
    return normals.square().sum(1) > 0.25


def fill_invalid_normals(normals: Tensor) -> Tensor:
    """Replace zeros by (0, 0, 1): a discriminator could otherwise identify real maps by them."""
    fill = functional.pad(~get_valid_mask(normals)[:, None], (0, 0, 0, 0, 2, 0))
    return (normals + fill).contiguous(memory_format=torch.channels_last)


@full_precision
def resize_normals(normals: Tensor, resolution: int) -> Tensor:
    """Resize and renormalize. An output pixel is zero if half or more of its area is invalid."""
    if normals.shape[-1] == resolution:
        return normals
    with_mask = torch.cat([normals, get_valid_mask(normals)[:, None]], 1)
    interpolated = functional.interpolate(
        with_mask, resolution, mode="bilinear", antialias=resolution < normals.shape[-1]
    )
    length = interpolated[:, :3].square().sum(1, keepdim=True).clamp(min=1e-8).sqrt()
    return interpolated[:, :3] / length * (interpolated[:, 3:] > 0.5)


def encode_as_rgb(normals: Tensor) -> Tensor:
    """Map `normals` from [−1, 1] to [0, 1]."""
    return (normals + 1) / 2


def compute_angles(a: Tensor, b: Tensor) -> Tensor:
    """Return the angles in degrees, flattened, at the pixels where `a` and `b` are both valid."""
    return torch.atan2(a.cross(b, 1).square().sum(1).sqrt(), (a * b).sum(1)).rad2deg()[
        get_valid_mask(a) & get_valid_mask(b)
    ]
