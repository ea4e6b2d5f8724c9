"""Text rendering with font fallback: matplotlib's DejaVu Sans, then the system's fonts."""

import functools
import itertools
import re
import textwrap
import unicodedata
from collections.abc import Container, Iterator
from importlib.util import find_spec
from pathlib import Path

from PIL import ImageDraw, ImageFont

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_MIN_COLUMNS, _MAX_WRAPPED_CHARACTERS = 6, 2000


@functools.cache
def get_default_font_path() -> str:
    """DejaVu Sans covers Latin, Greek and Cyrillic. Importing matplotlib to find it is slow."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return str(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf")


@functools.cache
def find_font_path(character: str) -> str:
    """The first font with a glyph for `character`, or the default font if there is none."""
    default_path = get_default_font_path()
    if character.isascii() or character == "…" or ord(character) in _read_code_points(default_path):
        return default_path
    paths = (path for path in _list_system_fonts() if ord(character) in _read_code_points(path))
    return next(paths, default_path)


def get_text_width(text: str, font_size: int) -> float:
    """The width of one line in pixels."""
    return sum(font.getlength(segment) for font, segment in _split_by_font(text, font_size))


def render_text(
    canvas: ImageDraw.ImageDraw, position: tuple[float, int], text: str, color: str, font_size: int
) -> None:
    """Render one line with its top left corner at `position`."""
    left, top = position
    for font, segment in _split_by_font(text, font_size):
        canvas.text((left, top + font_size), segment, color, font, anchor="ls")
        left += font.getlength(segment)


def wrap_text(
    text: str, max_width: int, font_size: int, max_lines: int, indent: str = ""
) -> list[str]:
    """Split `text` into at most `max_lines` lines of at most `max_width` pixels."""
    text = " ".join(text[:_MAX_WRAPPED_CHARACTERS].split())
    lines, columns = [text] if text else [], len(text)
    while (
        width := max((get_text_width(line, font_size) for line in lines), default=0)
    ) > max_width:
        if columns <= _MIN_COLUMNS:
            break
        columns = max(_MIN_COLUMNS, int(columns * max_width / width))
        lines = textwrap.wrap(
            text, columns, subsequent_indent=indent, max_lines=max_lines, placeholder="…"
        )
    return lines


def _split_by_font(text: str, font_size: int) -> Iterator[tuple[ImageFont.FreeTypeFont, str]]:
    escaped = _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)
    for path, segment in itertools.groupby(unicodedata.normalize("NFC", escaped), find_font_path):
        yield _load_font(path, font_size), "".join(segment)


@functools.cache
def _load_font(path: str, font_size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, font_size)


@functools.cache
def _list_system_fonts() -> list[str]:
    """Regular sans-serif fonts come first. Last Resort has only placeholder glyphs."""
    from matplotlib.font_manager import findSystemFonts

    def get_sort_key(path: str) -> tuple[bool, str]:
        return bool(re.search("(?i)bold|black|light|thin|italic|oblique|serif", path)), path

    return sorted((p for p in findSystemFonts() if "LastResort" not in p), key=get_sort_key)


@functools.cache
def _read_code_points(path: str) -> Container[int]:
    """Empty for an unreadable or bitmap-only font."""
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):
        return ()
    return frozenset(font.get_charmap() if font.scalable else ())
