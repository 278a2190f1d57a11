"""Tables whose cells fold to fit, laid out a row at a time."""

import re
from dataclasses import dataclass, replace
from itertools import zip_longest

from core.terminal.markdown_inline import inline
from core.terminal.styled import BOLD, DIM, Styled, paint, styled

Row = tuple[Styled, ...]
_CELL = re.compile(r"((?:\\.|`[^`]*`|[^|])*+)\|")
_DELIMITER = re.compile(r":?-+:?")
_GUTTER = "  "
_NARROWEST_FOLD = 6
# Rows wait until this much is known of the columns' widths; later ones go out as they come.
_HELD_ROWS, _HELD_CHARACTERS = 30, 4000


@dataclass(frozen=True)
class Table:
    header: Row
    delimiters: tuple[str, ...]
    widest: tuple[int, ...]
    held: tuple[Row, ...] = ()
    started: bool = False

    @staticmethod
    def opened_by(header: str, delimiter: str) -> "Table | None":
        if "|" not in delimiter:
            return None
        names, marks = _cells(header), _cells(delimiter)
        if len(names) != len(marks) or not all(map(_DELIMITER.fullmatch, marks)):
            return None
        row = tuple(inline(name, BOLD) for name in names)
        return Table(row, tuple(marks), tuple(max(cell.width, 1) for cell in row))

    def with_row(self, line: str) -> "Table":
        cells, last = _cells(line), len(self.header) - 1
        # Surplus cells join the last one, where GitHub would drop them.
        row = tuple(map(inline, [*cells[:last], " | ".join(cells[last:])]))
        widths = zip_longest(self.widest, (cell.width for cell in row), fillvalue=0)
        return replace(self, widest=tuple(map(max, widths)), held=(*self.held, row))

    @property
    def is_due(self) -> bool:
        size = sum(len(cell.text) for row in self.held for cell in row)
        return self.started or len(self.held) >= _HELD_ROWS or size >= _HELD_CHARACTERS

    def emptied(self) -> "Table":
        return replace(self, held=(), started=True)

    def lines(self, width: int, enough: int | None = None) -> list[str]:
        """The rows held, or just `enough` lines' worth of the last ones."""
        widths = self._widths(width)
        lines: list[str] = []
        for row in reversed(self.held):
            lines[:0] = self._grid(row, widths) if widths else self._record(row, width)
            if enough and len(lines) >= enough:
                return lines
        if self.started:
            return lines
        if widths:
            rule = paint(_GUTTER.join("─" * each for each in widths), DIM)
            return [*self._grid(self.header, widths), rule, *lines]
        return lines[1:] or self._record((), width)[1:]

    def _widths(self, width: int) -> list[int] | None:
        """Narrow columns keep their width and wide ones share the rest; None if too many."""
        room, widths = width - len(_GUTTER) * (len(self.widest) - 1), list(self.widest)
        for done, column in enumerate(sorted(range(len(widths)), key=widths.__getitem__)):
            share = room // (len(widths) - done)
            if share < min(widths[column], _NARROWEST_FOLD):
                return None
            widths[column] = min(widths[column], share)
            room -= widths[column]
        return widths

    def _grid(self, row: Row, widths: list[int]) -> list[str]:
        lines = []
        folded = (cell.wrap(width) for cell, width in zip(row, widths, strict=False))
        for cells in zip_longest(*folded, fillvalue=Styled()):
            parts = []
            for cell, width, mark in zip(cells, widths, self.delimiters, strict=False):
                spare = width - cell.width
                left = 0 if mark[-1] != ":" else spare // 2 if mark[0] == ":" else spare
                parts.append(" " * left + cell.ansi() + " " * (spare - left))
            lines.append(_GUTTER.join(parts).rstrip(" "))
        return lines

    def _record(self, row: Row, width: int) -> list[str]:
        lines = [""]
        for name, cell in zip_longest(self.header, row, fillvalue=Styled()):
            lines += [part.rstrip().ansi() for part in (name + styled(": ") + cell).wrap(width)]
        return lines


def _cells(line: str) -> list[str]:
    cells = _CELL.findall(line.strip().removeprefix("|") + " |")
    if len(cells) > 1 and not cells[-1].strip():
        cells.pop()
    return [cell.strip().replace("\\|", "|") for cell in cells]
