"""Markdown shown as it streams in.

Each line is laid out once, when it is whole, and a long line in pieces that depend on its text
alone. So the work is linear, and the result is the same however the text was chunked.
"""

import re

from core.terminal.markdown_blocks import Blocks
from core.terminal.safe_text import visible

TAIL_ROWS = 12
# The most that a redraw parses again. A longer table row is shown as plain text.
_PIECE, _TABLE_ROW = 600, 2000
_SPAN_OR_SPACE = re.compile(r"`[^`]*`?|\*\*[^*]*(?:\*\*)?|\*\w[^*]*\*?|\[[^\]]*(?:\]\([^)]*)?|( )")
_COMMON_LANGUAGES = ("python", "bash", "json", "yaml", "toml", "diff", "javascript", "sql")


class MarkdownStream:
    """One reply: `feed` it text, `render` it at any time, and `finish` it."""

    def __init__(self) -> None:
        self._blocks = Blocks()
        self._fed: list[str] = []
        self._rest = ""
        self._tail = ""

    def feed(self, text: str) -> None:
        self._fed.append(text)

    def render(self, width: int) -> tuple[str, str]:
        """Whole lines that are now final, each given once, and the tail to show below them."""
        if not self._fed and width == self._blocks.width:
            return "", self._tail
        self._advance(width)
        self._tail = "\n".join(self._blocks.preview(self._rest, TAIL_ROWS))
        return self._take_final(), self._tail

    def finish(self, width: int) -> str:
        """All that `render` has not given as final. The stream then starts afresh."""
        self._advance(width)
        if self._rest:
            self._blocks.add(self._rest)
        self._blocks.close()
        final = self._take_final()
        self._blocks, self._fed, self._rest, self._tail = Blocks(), [], "", ""
        return final

    def _advance(self, width: int) -> None:
        blocks, fed = self._blocks, "".join(self._fed)
        blocks.width = max(width, 2)
        # Only the next character tells a CRLF from a carriage return that has to be shown.
        self._fed = ["\r"] if fed.endswith("\r") else []
        text, start = self._rest + visible(fed), 0
        while True:
            limit = _TABLE_ROW if blocks.in_table else _PIECE
            if (end := text.find("\n", start, start + limit + 1)) >= 0:
                blocks.add(text[start:end])
                start = end + 1
            elif len(text) - start > limit:
                piece = _first_piece(text[start : start + limit])
                blocks.add(piece, ends_line=False)
                start += len(piece)
            else:
                break
        self._rest = text[start:]

    def _take_final(self) -> str:
        rows, self._blocks.rows = self._blocks.rows, []
        return "".join(row + "\n" for row in rows)


def render_markdown(text: str, width: int) -> str:
    stream = MarkdownStream()
    stream.feed(text)
    return stream.finish(width)


def warm_up() -> None:
    """Load the parser, the table of character widths and the common lexers."""
    fences = "".join(f"```{language}\nx\n```\n" for language in _COMMON_LANGUAGES)
    render_markdown(f"**語**\n{fences}", 80)


def _first_piece(text: str) -> str:
    """The start of an overlong line, up to a space outside any markup if there is one."""
    outside = [found.end() for found in _SPAN_OR_SPACE.finditer(text) if found[1]]
    for end in (*outside[-1:], text.rfind(" ") + 1):
        if end > len(text) // 4:
            return text[:end]
    return text
