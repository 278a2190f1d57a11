"""Syntax colours for a fenced block, one line at a time."""

from functools import cache
from typing import TYPE_CHECKING

from core.terminal.styled import BLUE, BOLD, CYAN, DIM, GREEN, MAGENTA, RED, Styled, joined, styled

if TYPE_CHECKING:
    from pygments.lexer import Lexer

# No yellow, white or black: each vanishes on some background.
_THEME = {
    "Token.Comment": DIM,
    "Token.Comment.Preproc": MAGENTA,
    "Token.Keyword": MAGENTA,
    "Token.Operator.Word": MAGENTA,
    "Token.Literal.String": GREEN,
    "Token.Literal.Number": CYAN,
    "Token.Name.Builtin": CYAN,
    "Token.Name.Variable": CYAN,
    "Token.Name.Class": BOLD,
    "Token.Name.Function": BOLD,
    "Token.Name.Tag": BLUE,
    "Token.Generic.Inserted": GREEN,
    "Token.Generic.Deleted": RED,
    "Token.Generic.Heading": BOLD,
    "Token.Generic.Subheading": CYAN,
    "Token.Generic.Prompt": DIM,
}
_SPANS_LINES = ("Token.Literal.String", "Token.Comment.Multiline")
_LONGEST_COLOURED = 300  # Some lexers are quadratic in a line's length.


def highlight(line: str, language: str, opener: str) -> tuple[Styled, str]:
    """The coloured line, and the `opener` to pass with the next one.

    Lexers cannot resume, so the line that opened a string or comment is lexed again before each
    line inside it.
    """
    if language not in _languages() or len(line) > _LONGEST_COLOURED:
        return styled(line), opener
    source = f"{opener}{line}\n"
    tokens = [
        (text, str(kind)) for _, kind, text in _lexer(language).get_tokens_unprocessed(source)
    ]
    coloured = joined([(text, _colour(kind)) for text, kind in tokens])
    if coloured.text != source:  # A few lexers drop or rewrite text.
        return styled(line), ""
    last_kind = next(kind for text, kind in reversed(tokens) if text)
    still_open = last_kind.startswith(_SPANS_LINES)
    return coloured[len(opener) : -1], (opener or source) if still_open else ""


@cache
def _colour(kind: str) -> str:
    return kind and (_THEME.get(kind) or _colour(kind.rpartition(".")[0]))


@cache
def _languages() -> frozenset[str]:
    """Built-in names only: asking pygments for another makes it search every installed package."""
    from pygments.lexers import get_all_lexers

    return frozenset(name for _, names, _, _ in get_all_lexers(plugins=False) for name in names)


@cache
def _lexer(language: str) -> "Lexer":
    from pygments.lexers import get_lexer_by_name

    return get_lexer_by_name(language)
