"""Maps between the real screen and the picture of it that the model sees."""

import io
import math
from collections.abc import Sequence

from PIL import Image

from core.toolspec import ToolError

Pair = tuple[int, int]


def _fitted(size: Pair, within: Pair) -> Pair:
    scale = min(within[0] / size[0], within[1] / size[1])
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()


class View:
    """The screen, scaled without distortion and centred between black bars."""

    def __init__(self, real: Pair, shown: Pair) -> None:
        self.real, self.shown = real, shown
        self.width, self.height = _fitted(real, shown)
        self.left, self.top = (shown[0] - self.width) // 2, (shown[1] - self.height) // 2

    def _unscaled(self, x: float, y: float) -> tuple[float, float]:
        return (
            (x - self.left) * self.real[0] / self.width,
            (y - self.top) * self.real[1] / self.height,
        )

    def _extent(self) -> str:
        right, bottom = self.left + self.width - 1, self.top + self.height - 1
        return f"the screen, which spans [{self.left}, {self.top}] to [{right}, {bottom}]"

    def to_screen(self, point: Sequence[int]) -> Pair:
        column, row = point[0] - self.left, point[1] - self.top
        if not (0 <= column < self.width and 0 <= row < self.height):
            raise ToolError(f"{list(point)} is outside {self._extent()}.")
        x, y = self._unscaled(point[0] + 0.5, point[1] + 0.5)
        # Hot corners and hidden panels answer only to the outermost pixel.
        return (
            {0: 0, self.width - 1: self.real[0] - 1}.get(column, int(x)),
            {0: 0, self.height - 1: self.real[1] - 1}.get(row, int(y)),
        )

    def to_model(self, point: Pair) -> Pair:
        return (
            self.left + int((point[0] + 0.5) * self.width / self.real[0]),
            self.top + int((point[1] + 0.5) * self.height / self.real[1]),
        )

    def screenshot(self, screen: Image.Image) -> bytes:
        picture = Image.new("RGB", self.shown)
        scaled = screen.resize((self.width, self.height), Image.Resampling.HAMMING)
        picture.paste(scaled, (self.left, self.top))
        return _png(picture)

    def zoom(self, screen: Image.Image, region: Sequence[int]) -> bytes:
        x0, y0, x1, y1 = region
        left, top = (max(0, math.floor(side)) for side in self._unscaled(x0, y0))
        right, bottom = map(min, self.real, map(math.ceil, self._unscaled(x1, y1)))
        in_picture = 0 <= x0 < x1 <= self.shown[0] and 0 <= y0 < y1 <= self.shown[1]
        if not in_picture or left >= right or top >= bottom:
            raise ToolError(f"region needs x0 < x1 and y0 < y1, inside {self._extent()}.")
        part = screen.crop((left, top, right, bottom))
        return _png(part.resize(_fitted(part.size, self.shown), Image.Resampling.BICUBIC))
