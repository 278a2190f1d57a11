"""Makes any image one that the API accepts, however many a request comes to hold."""

import io
from dataclasses import dataclass

LONGEST_EDGE = 2000  # The API's limit once a request holds over 20 images.
LARGEST_FILE = 2_000_000
MOST_PIXELS = 120_000_000
ACCEPTED = ("PNG", "JPEG", "GIF", "WEBP")
# Not every format that Pillow knows: for EPS it would run Ghostscript on a worker's bytes.
READABLE = (*ACCEPTED, "AVIF", "BMP", "ICO", "JPEG2000", "PPM", "TIFF")
ORIENTATION_TAG = 0x0112


@dataclass(frozen=True)
class Picture:
    data: bytes
    media_type: str


def fit(data: bytes) -> Picture:
    """Raises ValueError if `data` is not a readable image."""
    from PIL import Image, ImageOps

    try:
        with Image.open(io.BytesIO(data), formats=READABLE) as original:
            if original.width * original.height > MOST_PIXELS:
                raise ValueError(f"{original.width}x{original.height} is too many pixels")
            original.load()
            if (
                original.format in ACCEPTED
                and max(original.size) <= LONGEST_EDGE
                and len(data) <= LARGEST_FILE
                and original.getexif().get(ORIENTATION_TAG, 1) == 1
            ):
                return Picture(data, f"image/{original.format.lower()}")
            image = ImageOps.exif_transpose(original).convert("RGBA")
    except ValueError:
        raise
    except Exception as error:  # Each decoder fails on a damaged file in its own way.
        raise ValueError("it is not in a format that can be read") from error
    image.thumbnail((LONGEST_EDGE, LONGEST_EDGE))
    encoded = io.BytesIO()
    image.save(encoded, "PNG", compress_level=1)
    if encoded.tell() <= LARGEST_FILE:
        return Picture(encoded.getvalue(), "image/png")
    encoded = io.BytesIO()
    backed = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    backed.convert("RGB").save(encoded, "JPEG", quality=80)
    return Picture(encoded.getvalue(), "image/jpeg")
