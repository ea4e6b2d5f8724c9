"""Detection of consecutive video frames, and a motion-compensated recursive filter on results."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import PurePath

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from gentk.report import to_image, to_tensor
from gentk_pan.extensions import interpolate_holes
from gentk_pan.optical_flow import (
    blur_maps,
    estimate_flow,
    find_visible_pixels,
    resize_flow,
    warp_maps,
)

_FLOW_SIZE = 256
#: Of the frames' colors at 16 px, and of their details after alignment.
_MIN_COARSE_CORRELATION, _MIN_DETAIL_CORRELATION = 0.6, 0.75
#: The local RMS difference between aligned guides at which the blending weight falls to 1/e.
_DIFFERENCE_SCALE = 0.05
_MAX_CONTRAST_GAIN = 1.25  # per frame


@dataclass(frozen=True)
class Frame:
    name: str
    #: The image on which motion is estimated.
    guide: Image.Image
    output: Image.Image
    #: For in-painting: the pixels that `guide` lacks, which are the only ones to filter.
    hole: Image.Image | None = None


class VideoFilter:
    """Filters results in input order. A `weight` of 0 disables it."""

    def __init__(self, weight: float, notify: Callable[[str], None]) -> None:
        self._weight, self._notify, self._has_notified = weight, notify, False
        #: By sample index: the last frame, and whether it matched its predecessor.
        self._history: dict[int, tuple[Frame, bool]] = {}

    def filter_frame(self, frame: Frame, sample_index: int) -> Image.Image:
        """Return the output of `frame`, blended with the last one of the same `sample_index`."""
        if not self._weight:
            return frame.output
        previous, previous_matched = self._history.get(sample_index, (None, False))
        stabilized = _stabilize_frame(frame, previous, self._weight) if previous else None
        # Require 2 matches in a row: aligned stills, such as faces, give isolated matches.
        if previous and stabilized and previous_matched:
            frame = stabilized
            if not self._has_notified:
                self._has_notified = True
                self._notify(
                    f"{previous.name} and {frame.name} are consecutive video frames, so results are"
                    " filtered over time. Pass --temporal-weight 0 for independent results."
                )
        self._history[sample_index] = (frame, stabilized is not None)
        return frame.output


def _stabilize_frame(frame: Frame, previous: Frame, weight: float) -> Frame | None:
    """Blend the aligned `previous.output` into `frame.output`, by at most `weight`.

    Return None unless `frame` follows `previous` in one shot, by its name and content.
    """
    if frame.guide.size != previous.guide.size or not _is_next_name(frame.name, previous.name):
        return None
    (current, is_known), (last, _) = map(_downscale_guide, (frame, previous))
    coarse = [functional.adaptive_avg_pool2d(guide, 16) for guide in (current, last)]
    if _compute_correlation(*coarse) < _MIN_COARSE_CORRELATION:
        return None
    flow = estimate_flow(current, last, is_known.float())
    aligned = warp_maps(last, flow)
    # Within the flow's length of the hole, `last` has no pixels to compare.
    is_compared = is_known & (warp_maps(is_known.float(), flow) > 0.99) & find_visible_pixels(flow)
    details = [(guide - blur_maps(guide, 2)) * is_compared for guide in (current, aligned)]
    if _compute_correlation(*details) < _MIN_DETAIL_CORRELATION:
        return None

    difference = (current - aligned).square().mean(1, keepdim=True)
    difference = blur_maps(interpolate_holes(difference, is_compared), 1)
    output, shape = to_tensor(frame.output)[None], frame.output.size[::-1]
    flow = resize_flow(flow, *shape)
    weights = functional.interpolate(
        weight * (-difference / _DIFFERENCE_SCALE**2).exp(), shape, mode="bilinear"
    )
    history = warp_maps(to_tensor(previous.output)[None], flow)
    blended = output.lerp(history, weights * find_visible_pixels(flow))
    if frame.hole is None:
        return replace(frame, output=to_image(blended[0]))
    fill = to_image(_restore_contrast(blended, output)[0])
    return replace(frame, output=Image.composite(fill, frame.output, frame.hole))


def _restore_contrast(blended: Tensor, reference: Tensor) -> Tensor:
    """Amplify the details of `blended` toward those of `reference`: unlike textures average out."""
    detail, reference_detail = (maps - blur_maps(maps, 1) for maps in (blended, reference))
    energy, target = (
        blur_maps(maps.square().mean(1, keepdim=True), 4) for maps in (detail, reference_detail)
    )
    gain = (target / (energy + 1e-6)).sqrt().clamp(1, _MAX_CONTRAST_GAIN)
    return blended + (gain - 1) * detail


def _is_next_name(name: str, previous_name: str) -> bool:
    """Whether the last number in the stem of `name` is 1 higher, and the rest is equal."""
    current, previous = (
        re.fullmatch(r"(.*\D|)(\d{1,18})(\D*)", text.removesuffix(PurePath(text).suffix))
        for text in (name, previous_name)
    )
    if not (current and previous):
        return False
    return current.group(1, 3) == previous.group(1, 3) and int(current[2]) == int(previous[2]) + 1


def _downscale_guide(frame: Frame) -> tuple[Tensor, Tensor]:
    """Return the guide (1, 3, H, W) at up to `_FLOW_SIZE` pixels, and its known pixels."""
    factor = -(-max(frame.guide.size) // _FLOW_SIZE)
    guide = to_tensor(frame.guide.reduce(factor))[None]
    if frame.hole is None:
        return guide, torch.ones_like(guide[:, :1], dtype=torch.bool)
    is_known = to_tensor(frame.hole.convert("L").reduce(factor))[None, :1] == 0
    return interpolate_holes(guide, is_known), is_known


def _compute_correlation(first: Tensor, second: Tensor) -> float:
    x, y = ((maps - maps.mean((2, 3), keepdim=True)).flatten() for maps in (first, second))
    return float(functional.cosine_similarity(x, y, 0))
