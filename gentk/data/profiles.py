"""Conversion from an embedded ICC profile to sRGB."""

from functools import lru_cache
from io import BytesIO

import numpy as np
from PIL import Image, ImageCms

from gentk.data import pixels

_MODES = {b"RGB ": "RGB", b"GRAY": "L", b"CMYK": "CMYK"}  # by bytes 16 to 20 of the profile


def find_srgb_transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """Return None if `image` is sRGB. Like browsers, ignore an invalid or mismatched profile."""
    profile = image.info.get("icc_profile")
    mode = _MODES.get(profile[16:20]) if isinstance(profile, bytes) else None
    is_gray = image.mode[0] in "1LIF" and image.mode != "LAB"
    if not mode or (mode == "CMYK") != (image.mode == "CMYK") or (mode == "L" and not is_gray):
        return None
    return _build_transform(profile, mode)


def convert_to_srgb(image: Image.Image, transform: ImageCms.ImageCmsTransform) -> Image.Image:
    """Return `image` as 8-bit sRGB, with transparency composited on white."""
    if transform.input_mode == "CMYK":
        return transform.apply(image)
    rgb = pixels.convert_to_rgb(image)
    if transform.input_mode == "L":  # rounding must not tint a grayscale image
        return transform.apply(rgb.convert("L")).convert("L").convert("RGB")
    return transform.apply(rgb)


@lru_cache(maxsize=32)
def _build_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        transform = ImageCms.buildTransform(
            BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # the decoding threads share the transform
        )
    except ImageCms.PyCMSError:
        return None
    if mode == "RGB":  # vendors' sRGB profiles differ from each other only by rounding
        probe = np.mgrid[0:256:17, 0:256:17, 0:256:17].T.reshape(1, -1, 3)
        converted = np.asarray(transform.apply(Image.fromarray(probe.astype(np.uint8))))
        if np.abs(converted - probe).max() <= 2:
            return None
    return transform
