"""Synthesis of a hole's texture at the image's resolution, from patches of the known pixels.

Patches are matched from coarse to fine (Wexler et al. 2007), starting from T's fill, which also
keeps determining the low frequencies. A texture energy channel (Newson et al. 2014) prevents
smooth patches from matching best.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional

from gentk_pan.extensions import interpolate_holes
from gentk_pan.patch_matching import PatchMatcher, copy_patches

#: Above this multiple of T's resolution, the offsets are scaled instead of refined.
_MAX_MATCHING_SCALE = 6
_ENERGY_WEIGHT = 4.0
_LOW_PASS_SCALE = 5  # in T's pixels
#: PatchMatch iterations before each rendering, at T's resolution and at each higher one.
_COARSE_ITERATIONS, _FINE_ITERATIONS = (6, 3, 2, 2), (2, 2)


def transfer_texture(image: Tensor, hole: Tensor, guide: Tensor) -> Tensor:
    """Return `image` (3, H, W) with `hole` (H, W) filled like `guide`, a filled copy, no larger."""
    guide_shape = torch.tensor(guide.shape[1:])
    scale = torch.tensor(hole.shape) / guide_shape
    matching_scale = scale.clamp(max=_MAX_MATCHING_SCALE)
    level_count = math.ceil(math.log2(matching_scale.max()))
    shapes = [
        (guide_shape * matching_scale ** (level / max(1, level_count))).round().long().tolist()
        for level in range(level_count + 1)
    ]
    low_pass_shape = (guide_shape // _LOW_PASS_SCALE).clamp(min=1).tolist()
    finest, finest_hole = downscale_known_pixels(image, hole, shapes[-1])
    features = torch.cat([finest, _ENERGY_WEIGHT * _compute_texture_energy(finest, finest_hole)])

    rng, offsets = torch.Generator().manual_seed(0), None
    estimate = torch.cat([guide, resize_maps(features[3:], shapes[0])])
    for shape in shapes:
        known, level_hole = downscale_known_pixels(features, finest_hole, shape)
        matcher = PatchMatcher(level_hole, rng)
        level_scale = torch.tensor(shape) / torch.tensor(estimate.shape[1:])
        estimate = torch.where(level_hole, resize_maps(estimate, shape), known)
        if not matcher.has_sources:
            offsets = None
            continue
        if offsets is not None:
            matcher.inherit_offsets(offsets, level_scale)
        target = resize_maps(guide, shape)
        for iteration_count in _COARSE_ITERATIONS if offsets is None else _FINE_ITERATIONS:
            matcher.refine_offsets(estimate, iteration_count)
            estimate = copy_patches(estimate, level_hole, matcher.offsets, torch.ones(2))
            error = resize_maps((target - estimate[:3]) * level_hole, low_pass_shape)
            estimate[:3] += resize_maps(error, shape) * level_hole
        offsets = matcher.offsets

    result = resize_maps(estimate[:3], list(hole.shape))
    if offsets is not None and result.shape[1:] != estimate.shape[1:]:
        # Also synthesize a ring around the hole: its error, interpolated inward, removes the seam.
        coverage = functional.interpolate(
            finest_hole[None, None].float(), hole.shape, mode="bilinear"
        )
        region, detail = coverage[0, 0] > 0, (image - result).masked_fill_(hole, 0)
        copied = copy_patches(detail, region, offsets, scale / matching_scale)
        result += copied
        result += interpolate_holes(detail.sub_(copied)[None], ~hole[None, None])[0]
    return torch.where(hole, result, image)


def downscale_known_pixels(maps: Tensor, hole: Tensor, shape: list[int]) -> tuple[Tensor, Tensor]:
    """Resize `maps` (C, H, W) and `hole`. A pixel that overlaps `hole` is in the resized hole."""
    resized_hole = functional.adaptive_max_pool2d(hole[None].float(), shape)[0] > 0
    return functional.interpolate(maps[None], shape, mode="area")[0] * ~resized_hole, resized_hole


def resize_maps(maps: Tensor, shape: list[int]) -> Tensor:
    """Resize `maps` (C, H, W) to the (height, width) `shape`."""
    return functional.interpolate(maps[None], shape, mode="bicubic", antialias=True)[0]


def _compute_texture_energy(image: Tensor, hole: Tensor) -> Tensor:
    """Return the local mean (1, H, W) of the gradient's magnitude, interpolated in `hole`."""
    gray = functional.pad(image.mean(0, keepdim=True), (0, 1, 0, 1), "replicate")
    center = gray[:, :-1, :-1]
    magnitude = (gray[:, 1:, :-1] - center).abs() + (gray[:, :-1, 1:] - center).abs()
    is_known = functional.max_pool2d(hole[None].float(), 3, 1, 1) == 0
    filled = interpolate_holes(magnitude[None], is_known[None])[0]
    return functional.avg_pool2d(functional.pad(filled, [3] * 4, "replicate"), 7, 1)
