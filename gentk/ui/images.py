"""The images that a form can select, and their encoding for the browser."""

import io
import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from gentk.data import open_source
from gentk.data.cache import redirect_cache
from gentk.report import limit_image_size
from gentk.report.page import build_data_uri

_MAX_DISPLAY_SIZE = 1024
#: Up to this size, images are sent losslessly and upscaled without smoothing.
_MAX_LOSSLESS_SIZE = 512


@dataclass(frozen=True)
class ImageFile:
    path: Path
    size: tuple[int, int]
    preview_uri: str
    #: Whether it is deleted with the server. If so, a command names it by its base name, and the
    #: download includes it.
    is_temporary: bool
    id: str = field(default_factory=lambda: secrets.token_hex(8))

    def to_json(self) -> dict[str, object]:
        return {"id": self.id, "name": self.path.name, "size": self.size, "uri": self.preview_uri}


def open_image_file(path: Path, *, is_temporary: bool) -> ImageFile:
    image = read_image(path)
    return ImageFile(path, image.size, encode_data_uri(image), is_temporary)


def read_image(path: Path) -> Image.Image:
    """Decode `path` as `--input` does, so that pixel coordinates and colors agree."""
    with tempfile.TemporaryDirectory(prefix="gentk-") as cache, redirect_cache(Path(cache)):
        rows = open_source(path).load("all", columns=["image"], size=8, fit="crop")
        return Image.fromarray(next(rows.originals("image", [0])))


def encode_data_uri(image: Image.Image) -> str:
    """Return a PNG data URI, or for a large opaque `image` a JPEG of limited size."""
    image = limit_image_size(image, _MAX_DISPLAY_SIZE)
    is_lossless = max(image.size) <= _MAX_LOSSLESS_SIZE or image.mode != "RGB"
    image_format = "png" if is_lossless else "jpeg"
    image.save(content := io.BytesIO(), image_format, compress_level=1, quality=92)
    return build_data_uri(content.getvalue(), image_format)
