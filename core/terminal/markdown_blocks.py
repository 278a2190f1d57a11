"""Markdown's blocks, laid out a line at a time without looking back."""

import copy
import re
from dataclasses import dataclass

from core.terminal.markdown_code import highlight
from core.terminal.markdown_inline import inline
from core.terminal.markdown_table import Table
from core.terminal.styled import BOLD, DIM, UNDERLINE, Styled, paint, styled

_QUOTES = re.compile(r"(?: *> ?){1,8}(?![=>])")
_ITEM = re.compile(r"([-*+]|\d{1,9}[.)]) +")
_HEADING = re.compile(r"(#{1,6}) +(?=\S)")
_RULE = re.compile(r"([-*_])(?: *\1){2,} *")
_FENCE = re.compile(r"(`{3,}+(?!.*`)|~{3,}+) *(.*)")
_FRAME_WIDTH = 40


@dataclass(frozen=True)
class _Fence:
    marker: str
    language: str
    indent: int
    quotes: int


class Blocks:
    """Takes lines, or pieces of long ones, and adds finished rows of ANSI text to `rows`.

    All state but `rows` is immutable, so a shallow copy can try out an unfinished line.
    """

    def __init__(self) -> None:
        self.width = 80
        self.rows: list[str] = []
        self._preview_rows: int | None = None
        self._kind = ""  # Of the last block shown.
        self._gap = False
        self._quotes = 0
        self._fence: _Fence | None = None
        self._opener = ""
        self._header: str | None = None  # A line that the next may show to be a table's first.
        self._table: Table | None = None
        self._unfinished: Styled | None = None  # The last row of a line that goes on.
        self._base = self._lead = self._hang = ""

    @property
    def in_table(self) -> bool:
        return self._table is not None and self._unfinished is None

    def preview(self, line: str, limit: int) -> list[str]:
        """The last rows that would follow if the text ended with `line`."""
        trial = copy.copy(self)
        trial.rows, trial._preview_rows = [], limit
        if line or self._unfinished:
            trial.add(line)
        trial.close()
        return trial.rows[-limit:]

    def add(self, piece: str, ends_line: bool = True) -> None:
        if self._unfinished:
            more = styled(piece) if self._kind == "code" else inline(piece, self._base)
            self._flow(self._unfinished + more, ends_line)
        elif not (self._fence and self._add_fenced(self._fence, piece, ends_line)):
            self._add_line(piece, ends_line)

    def close(self) -> None:
        """Let out whatever was waiting for more text."""
        if self._unfinished:
            self.add("")
        self._end_table()
        if self._fence and not self._preview_rows:
            self._end_fence()

    def _add_line(self, line: str, ends_line: bool) -> None:
        marks = found[0] if (found := _QUOTES.match(line)) else ""
        line, quotes = line[len(marks) :], marks.count(">")
        if quotes != self._quotes:
            self._end_table()
            if self._kind and not (quotes and self._quotes):
                self._kind = "edge of quote"
            self._quotes = quotes
        body = line.lstrip(" \t")
        may_be_row = ends_line and "|" in body and not _starts_block(body)
        if may_be_row and self._add_row(line):
            return
        self._end_table()
        if may_be_row:
            self._header = line
        else:
            self._add_block(line, ends_line)

    def _add_block(self, line: str, ends_line: bool) -> None:
        body = line.lstrip(" \t")
        indent = len(line[: len(line) - len(body)].expandtabs(4))
        item = _ITEM.match(body)
        after_marker = item.end() if item else 0
        if not body.strip():
            self._gap = True
        elif ends_line and (fence := _FENCE.match(body, after_marker)):
            if item:
                self._add_block(line[: -len(fence[0])], True)
            self._begin_fence(fence[1], fence[2].strip(), indent + after_marker)
        elif indent >= 4 and (
            self._kind in ("", "code", "heading", "edge of quote")
            or (self._gap and self._kind == "text")
        ):
            self._begin("code")
            self._flow(styled(line), ends_line)
        elif ends_line and _RULE.fullmatch(body):
            self._begin("rule")
            self._flow(styled("─" * self._room, DIM), True)
        elif heading := _HEADING.match(body):
            self._gap = True
            self._begin("heading", base=f"{BOLD};{UNDERLINE}" if heading[1] == "#" else BOLD)
            self._flow(inline(body[heading.end() :], self._base), ends_line)
        elif item:
            marker = "•" if item[1] in "-*" else item[1]
            self._begin("list", indent, marker + " ")
            self._flow(inline(body[after_marker:]), ends_line)
        else:
            in_list = (indent and self._kind in ("list", "fence")) or (
                self._kind == "list" and not self._gap
            )
            self._begin("list" if in_list else "text", indent)
            self._flow(inline(body), ends_line)

    @property
    def _room(self) -> int:
        return max(self.width - len(self._hang), 2)

    def _bars(self) -> str:
        return "│ " * min(self._quotes, self.width // 8)

    def _begin(self, kind: str, indent: int = 0, marker: str = "", base: str = "") -> None:
        """Set the margins of a new line, after a blank one if it starts a block."""
        if self._kind and (self._gap or kind != self._kind):
            bars = "" if self._kind == "edge of quote" else self._bars()
            self.rows.append(paint(bars.rstrip(), DIM))
        self._kind, self._gap, self._base = kind, False, base
        margin = "" if kind in ("code", "fence") else self._bars()
        margin += " " * min(indent, self.width // 3)
        self._lead, self._hang = margin + marker, margin + " " * len(marker)

    def _emit(self, row: str) -> None:
        lead = self._lead if row else self._lead.rstrip()
        self.rows.append((paint(lead, DIM) if "│" in lead else lead) + row)
        self._lead = self._hang

    def _flow(self, text: Styled, ends_line: bool) -> None:
        is_code = self._kind == "code"
        if is_code and ends_line and not self._unfinished and not self._preview_rows:
            # Left for the terminal to fold, a long command is still one line when copied.
            self._emit(text.ansi())
            return
        if "\t" in text.text:
            text = styled(text.text.expandtabs())
        rows = text.wrap(self._room, at_spaces=not is_code)
        self._unfinished = None if ends_line else rows.pop()
        if ends_line and rows[-1].text == "" and (len(rows) > 1 or self._lead == self._hang):
            rows.pop()
        for row in rows:
            self._emit((row if is_code else row.rstrip()).ansi())

    def _begin_fence(self, marker: str, info: str, indent: int) -> None:
        self._gap = True
        self._begin("fence")
        label = f"── {info.expandtabs(1)} " if info else ""
        self._flow(styled(label.ljust(min(self.width, _FRAME_WIDTH), "─"), DIM), True)
        self._fence = _Fence(marker, info.partition(" ")[0].lower(), indent, self._quotes)
        self._kind, self._opener = "code", ""

    def _add_fenced(self, fence: _Fence, line: str, ends_line: bool) -> bool:
        """False if the line lies outside the quote that holds the fence."""
        if fence.quotes:
            if not (marks := re.match(rf"(?: *> ?){{{fence.quotes}}}", line)):
                self._end_fence()
                return False
            line = line[marks.end() :]
        indent, body = len(line) - len(line.lstrip(" ")), line.strip()
        closes = body.startswith(fence.marker) and not body.strip(fence.marker[0])
        if closes and ends_line and indent < fence.indent + 4:
            self._end_fence()
        else:
            line = line[min(indent, fence.indent) :]
            code, self._opener = highlight(line, fence.language, self._opener)
            self._flow(code, ends_line)
        return True

    def _end_fence(self) -> None:
        self._emit(paint("─" * min(self.width, _FRAME_WIDTH), DIM))
        self._fence, self._kind, self._gap = None, "fence", True

    def _add_row(self, line: str) -> bool:
        if self._table:
            self._table = self._table.with_row(line)
            if self._table.is_due:
                self._show_rows(self._table)
        elif self._header and (table := Table.opened_by(self._header, line)):
            self._header, self._table, self._gap = None, table, True
            self._begin("table")
        return self._table is not None

    def _show_rows(self, table: Table) -> None:
        for row in table.lines(self._room, self._preview_rows):
            self._emit(row)
        self._table = table.emptied()

    def _end_table(self) -> None:
        if self._table:
            self._show_rows(self._table)
        elif self._header:
            self._add_block(self._header, True)
        self._table = self._header = None


def _starts_block(body: str) -> bool:
    return bool(_ITEM.match(body) or _HEADING.match(body) or _FENCE.match(body))
