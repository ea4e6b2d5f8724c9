"""Lossless removal of the metadata in a JPEG file."""

import re

# Entropy-coded data escapes 0xFF as FF 00, and contains the restart markers FF D0 to FF D7.
_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_START_OF_SCAN, _END_OF_IMAGE, _APP0, _APP14 = 0xDA, 0xD9, 0xE0, 0xEE
_JFIF_SEGMENT = b"\xff\xe0\x00\x10JFIF\x00\x01\x01\x00\x00\x01\x00\x01\x00\x00"


def strip_jpeg_metadata(content: bytes) -> bytes | None:
    """Keep only the segments that determine the pixels. Return None if `content` is malformed."""
    parts, offset, is_in_scan = [content[:2]], 2, False
    while match := _MARKER.search(content, offset):
        start, marker = match.start(), match[0][1]
        if is_in_scan:
            parts.append(content[offset:start])
        if marker == _END_OF_IMAGE:  # phones append videos and depth maps after it
            return b"".join([*parts, match[0]])
        offset = start + 2 + int.from_bytes(content[start + 2 : start + 4])
        segment, is_in_scan = content[start:offset], marker == _START_OF_SCAN
        # The JFIF and Adobe segments select the color space. A JFIF thumbnail is dropped.
        if marker == _APP0 and segment[4:9] == b"JFIF\0":
            parts.append(_JFIF_SEGMENT)
        elif marker == _APP14 and segment[4:9] == b"Adobe" and len(segment) >= 16:
            parts.append(b"\xff\xee\x00\x0e" + segment[4:16])
        elif marker < _APP0:
            parts.append(segment)
    return None
