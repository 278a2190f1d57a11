"""Turns a path, a URL or a data URI into an image that every vision server can read."""

import asyncio
import base64
import io
import re
import stat
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from core.local.model_servers.client import Http, shown
from core.toolspec import Call, ToolError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_BYTES = 50_000_000
MAX_PIXELS = 80_000_000
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")


@dataclass(frozen=True)
class Picture:
    data_uri: str
    has_more_frames: bool


async def load_picture(call: Call, source: str, timeout: float) -> Picture:
    if re.match(r"(?i)https?://", source):
        # Fetched here, because many servers take data URIs only.
        name = shown(source)
        data = await call.host.resource(Http).fetch(
            "GET", source, timeout=timeout, limit=MAX_BYTES, follow_redirects=True
        )
    elif re.match(r"(?i)data:[^,]*,", source):
        name, data = "The data URI", await asyncio.to_thread(_decode, source)
    else:
        path = call.path(unquote(urlsplit(source).path) if source[:8] == "file:///" else source)
        name, data = str(path), await asyncio.to_thread(_read, path)
    if len(data) > MAX_BYTES:
        raise ToolError(f"{name} is over {MAX_BYTES / 1e6:g} MB. Shrink it first.")
    return await asyncio.to_thread(_prepare, name, data)


def _decode(uri: str) -> bytes:
    header, _, payload = uri.partition(",")
    data = unquote_to_bytes(payload.encode(errors="replace"))
    try:
        return base64.b64decode(data) if header.lower().endswith(";base64") else data
    except ValueError as error:
        raise ToolError(f"The data URI is not valid base64: {error}.") from None


def _read(path: Path) -> bytes:
    if not stat.S_ISREG(path.stat().st_mode):
        raise ToolError(f"{path} is not a regular file.")
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def _prepare(name: str, data: bytes) -> Picture:
    from PIL import ExifTags, Image, UnidentifiedImageError

    warnings.filterwarnings("ignore", module=r"PIL\.")  # They would land on the terminal.
    too_large = f"{name} has over {MAX_PIXELS / 1e6:g} million pixels. Shrink it first."
    try:
        image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MAX_PIXELS:
            raise ToolError(too_large)
        has_more_frames = image.format != "MPO" and getattr(image, "is_animated", False)
        kind = "JPEG" if image.format in ("JPEG", "MPO") else "PNG"
        # Servers ignore orientation and transparency: they would see it sideways, or on black.
        if (
            image.format != kind
            or image.mode not in ("RGB", "L")
            or image.has_transparency_data
            or image.getexif().get(ExifTags.Base.Orientation, 1) != 1
        ):
            converted = io.BytesIO()
            _upright_on_white(image).save(converted, kind, quality=95, compress_level=1)
            data = converted.getvalue()
        else:
            # Some servers describe half a file without a word. The smallest decoding finds that.
            image.draft("L", (1, 1))
            image.load()
    except Image.DecompressionBombError:
        raise ToolError(too_large) from None
    except UnidentifiedImageError:
        raise ToolError(f"{name} is not an image in one of: {', '.join(FORMATS)}.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise ToolError(f"{name} is a damaged image: {error}.") from None
    return Picture(
        f"data:image/{kind.lower()};base64,{base64.b64encode(data).decode()}", has_more_frames
    )


def _upright_on_white(image: "Image") -> "Image":
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):
        # Pillow would clip 16-bit grey to white rather than scale it.
        image = image.convert("I").point(lambda value: value / 256)
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
