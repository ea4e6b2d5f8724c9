"""Reading of users' text files."""

import codecs
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import chardet

from gentk.errors import GentkError

_VERSION_1_ENCODINGS = (
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
)
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_LFS_POINTER = b"version https://git-lfs"
# Western European words have no such runs of non-ASCII bytes, and no symbols between letters.
_OTHER_SCRIPT = re.compile(
    rb"[\xc0-\xff]{4}|(?<![A-Za-z\x80-\xff])[\xc0-\xff]{3}(?![A-Za-z])|[\xa1-\xff]{6}"
    rb"|(?:[\x81-\x84\x88-\x90][\x40-\xfc]){2}|[a-z\xe0-\xff][\xb3\xb9\xbe\xbf][a-z]"
    rb"|(?:[\xa4-\xc6][\x40-\x7e\xa1-\xfe]){3}"
)
_MIN_DISTINCT_WORDS = 12  # with fewer non-ASCII words, chardet confuses the Latin code pages


@dataclass
class TextDecoder:
    """Decodes the text files of one source, and records their encodings."""

    encoding: str | None = None  # replaces detection for files without a byte order mark
    reader_version: int = 2
    #: Outside a source there is no `--encoding` to correct a detected code page with.
    accepts_any_code_page: bool = True
    encodings: dict[Path, str] = field(default_factory=dict)

    def read_files(self, paths: Sequence[Path]) -> dict[Path, str | GentkError]:
        """Return the text or the error of every path. The files share one code page."""
        results: dict[Path, str | GentkError] = {}
        legacy_contents: dict[Path, bytes] = {}
        for path in paths:
            try:
                content = _read_bytes(path)
                if encoding := self._find_unicode_encoding(content):
                    results[path] = self._decode_content(path, content, encoding)
                else:
                    legacy_contents[path] = content
            except GentkError as error:
                results[path] = error
        if legacy_contents:
            encoding = _detect_code_page(b"\n".join(legacy_contents.values()))
            for path, content in legacy_contents.items():
                self._check_code_page(path, content, encoding)
                try:
                    results[path] = self._decode_content(path, content, encoding)
                except GentkError as error:
                    results[path] = error
        return results

    def _find_unicode_encoding(self, content: bytes) -> str | None:
        """Return the requested or Unicode encoding of `content`, or None for a code page."""
        has_mark = content.startswith(_BYTE_ORDER_MARKS)
        if self.encoding and not has_mark:
            return self.encoding
        if self.reader_version == 1 or has_mark or b"\0" in content:
            padded = content + b"\n" * 4  # or chardet takes a final `é` for truncated UTF-8
            result = chardet.detect(
                padded, include_encodings=_VERSION_1_ENCODINGS, max_bytes=len(padded)
            )
            return result["encoding"] or "utf-8"
        return "utf-8" if _is_utf8(content) else None

    def _check_code_page(self, path: Path, content: bytes, encoding: str) -> None:
        lines = {i: line for i, line in enumerate(content.splitlines(), 1) if not line.isascii()}
        invalid_lines = [index for index, line in lines.items() if not _is_utf8(line)]
        utf8_count = len(lines) - len(invalid_lines)
        # A few lines in a double-byte code page are valid UTF-8 by chance.
        is_single_byte = len(content.decode(encoding, "replace")) == len(content)
        if utf8_count and (is_single_byte or 5 * utf8_count >= len(lines)):
            problem = "mixes UTF-8 with another encoding"
        elif not self.accepts_any_code_page and encoding != "cp1252":
            problem = "is neither UTF-8 nor Windows-1252"
        else:
            return
        raise GentkError(
            f"{path} {problem}: line {invalid_lines[0]} is not valid UTF-8. Save the file as "
            "UTF-8 (in Excel, as CSV UTF-8)."
        )

    def _decode_content(self, path: Path, content: bytes, encoding: str) -> str:
        try:
            text = content.decode(encoding)
        except UnicodeError as error:
            line_index = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise GentkError(
                f"{path} is not valid {encoding} text in line {line_index}. Save it as UTF-8."
            ) from error
        self.encodings[path] = codecs.lookup(encoding).name
        return re.sub(r"\r+\n?", "\n", text)


_active_decoder: ContextVar[TextDecoder | None] = ContextVar("text_decoder", default=None)


@contextmanager
def use_text_decoder(decoder: TextDecoder) -> Iterator[None]:
    """Make `decoder` serve `read_text` in this thread, so that plugins' readers use it too."""
    token = _active_decoder.set(decoder)
    try:
        yield
    finally:
        _active_decoder.reset(token)


def read_texts(paths: Sequence[Path]) -> dict[Path, str | GentkError]:
    """Return the text or the error of every path, detecting one code page for all of them."""
    return (_active_decoder.get() or TextDecoder(accepts_any_code_page=False)).read_files(paths)


def read_text(path: str | Path) -> str:
    """Return the decoded text of `path`, with all line endings as LF."""
    result = read_texts([Path(path)])[Path(path)]
    if isinstance(result, GentkError):
        raise result
    return result


def read_lines(path: str | Path) -> list[str]:
    """Return the stripped, non-blank lines of `path`."""
    return split_lines(read_text(path))


def split_lines(text: str) -> list[str]:
    """Return the stripped, non-blank lines of `text`."""
    return [line for raw_line in text.split("\n") if (line := raw_line.strip())]


def normalize_caption(caption: str) -> str:
    """Return `caption` in NFC with single spaces. CUB has U+FFFD in place of spaces."""
    return " ".join(unicodedata.normalize("NFC", caption).replace("\ufffd", " ").split())


def get_lfs_pointer_error(start: bytes) -> str | None:
    """Return an error predicate if a file that begins with `start` is a Git LFS pointer."""
    is_pointer = start.startswith(_LFS_POINTER)
    return "is a Git LFS pointer; run `git lfs pull` to get the file" if is_pointer else None


def _read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise GentkError(f"Cannot read {path}: {error.strerror}.") from error
    if problem := get_lfs_pointer_error(content):
        raise GentkError(f"{path} {problem}.")
    return content


def _is_utf8(content: bytes) -> bool:
    return content.decode(errors="ignore").encode() == content


def _detect_code_page(content: bytes) -> str:
    """Return chardet's result, or cp1252 for a few Latin words: it takes `città è` for Cyrillic."""
    text = b"\n".join(line for line in content.splitlines() if not line.isascii())
    words = {word for word in re.findall(rb"[A-Za-z\x80-\xff]+", text) if not word.isascii()}
    if len(words) < _MIN_DISTINCT_WORDS and not _OTHER_SCRIPT.search(text):
        return "cp1252"
    encoding = chardet.detect(text + b"\n", prefer_superset=True)["encoding"] or "cp1252"
    is_western = text.decode(encoding, "replace") == text.decode("cp1252", "replace")
    return "cp1252" if is_western else encoding
