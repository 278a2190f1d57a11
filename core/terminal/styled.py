"""Text with an SGR code for each character: cheap to slice, wrap and paint.

rich's `Text` needs a console to wrap, which is too slow to do for every redraw.
"""

from dataclasses import dataclass
from itertools import groupby

from rich.cells import cell_len, chop_cells

BOLD, DIM, ITALIC, UNDERLINE, STRIKE = "1", "2", "3", "4", "9"
RED, GREEN, BLUE, MAGENTA, CYAN = "31", "32", "34", "35", "36"
_ROOM_FOR_COMBINING_MARKS = 16


@dataclass(frozen=True, slots=True)
class Styled:
    text: str = ""
    codes: tuple[str, ...] = ()

    def __add__(self, other: "Styled") -> "Styled":
        return Styled(self.text + other.text, self.codes + other.codes)

    def __getitem__(self, part: slice) -> "Styled":
        return Styled(self.text[part], self.codes[part])

    @property
    def width(self) -> int:
        return cell_len(self.text)

    def rstrip(self) -> "Styled":
        return self[: len(self.text.rstrip(" "))]

    def ansi(self) -> str:
        parts, start = [], 0
        for code, run in groupby(self.codes):
            end = start + len(list(run))
            parts.append(paint(self.text[start:end], code))
            start = end
        return "".join(parts)

    def wrap(self, width: int, *, at_spaces: bool = True) -> list["Styled"]:
        """One or more rows of at most `width` cells. Only the spaces at a break are dropped."""
        rows: list[Styled] = []
        text, start = self.text, 0
        while True:
            ahead = text[start : start + width + _ROOM_FOR_COMBINING_MARKS]
            chopped = [ahead[:width]] if ahead.isascii() else chop_cells(ahead, width)
            # chop_cells gives nothing for text that has no width.
            end = start + len(next(filter(None, chopped), ahead))
            if end >= len(text):
                return [*rows, self[start:]]
            if at_spaces and (space := text.rfind(" ", start, end + 1)) > start:
                end = space
            rows.append(self[start:end])
            start = end
            while at_spaces and text.startswith(" ", start):
                start += 1


def styled(text: str, code: str = "") -> Styled:
    return Styled(text, (code,) * len(text))


def joined(spans: list[tuple[str, str]]) -> Styled:
    """Pairs of text and code as one text."""
    codes: list[str] = []
    for text, code in spans:
        codes += [code] * len(text)
    return Styled("".join(text for text, _ in spans), tuple(codes))


def paint(text: str, code: str) -> str:
    return f"\x1b[{code}m{text}\x1b[0m" if code and text else text
