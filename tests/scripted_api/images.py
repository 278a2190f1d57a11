"""An image's format and size, read from its header."""

import base64
import math
import struct
from typing import NamedTuple

from .errors import invalid, require

MAX_BASE64 = 10 * 2**20
MAX_EDGE = 8000
JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Size(NamedTuple):
    width: int
    height: int

    @property
    def tokens(self):
        return math.ceil(self.width / 28) * math.ceil(self.height / 28)


def check_image(source, where):
    """The size of an image that the API would accept."""
    if source["type"] != "base64":
        return Size(1, 1)
    require(len(source["data"]) <= MAX_BASE64, f"{where}: image exceeds 10 MB maximum")
    try:
        media_type, size = _read_header(base64.b64decode(source["data"], validate=True))
    except (ValueError, IndexError, struct.error):
        raise invalid(f"{where}: Could not process image") from None
    require(
        media_type == source["media_type"],
        f"{where}: Image does not match the provided media type {source['media_type']}",
    )
    require(
        max(size) <= MAX_EDGE,
        f"{where}: At least one of the image dimensions exceed max allowed size: 8000 pixels",
    )
    return Size(*size)


def _read_header(data):
    if data.startswith(b"\x89PNG\r\n\x1a\n"):
        return "image/png", struct.unpack_from(">II", data, 16)
    if data.startswith((b"GIF87a", b"GIF89a")):
        return "image/gif", struct.unpack_from("<HH", data, 6)
    if data.startswith(b"\xff\xd8"):
        return "image/jpeg", _jpeg_size(data)
    if data[8:12] == b"WEBP":
        return "image/webp", _webp_size(data)
    raise ValueError("not JPEG, PNG, GIF or WebP")


def _jpeg_size(data):
    at = 2
    while data[at + 1] not in JPEG_FRAME_MARKERS:
        at += 2 + struct.unpack_from(">H", data, at + 2)[0]
    return struct.unpack_from(">HH", data, at + 5)[::-1]


def _webp_size(data):
    if data[12:16] == b"VP8X":
        return tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
