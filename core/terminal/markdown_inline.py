"""Emphasis, code spans and links within one line. All else, HTML and `&amp;` too, is text."""

import re
from functools import cache
from typing import TYPE_CHECKING

from core.terminal.styled import BOLD, CYAN, DIM, ITALIC, STRIKE, UNDERLINE, Styled, joined, styled

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_inline import StateInline

_MAY_HOLD_MARKUP = re.compile(r"[*`\\]|~~|\]\(|(?<!\w)_")
_EMPHASIS = {"strong": BOLD, "em": ITALIC, "s": STRIKE}
# `handlers[i](event)` is code, not a link.
_LINK = re.compile(r"(?<![A-Za-z0-9\])])!?\[([^\[\]]+)\]\(((?:[^()]|\([^()]*\))++)\)")
# Fewer than CommonMark's, so that `\\host\share` and `\.txt` keep their backslashes.
_ESCAPE = re.compile(r"\\([*_`~|#<>\[\]])")
# CommonMark takes several of these for emphasis, and would drop the marks.
_LITERAL = re.compile(
    r"""
      \\\\ | __+                                    # __init__.py
    | (?<=[A-Za-z0-9]) \*++ (?=[A-Za-z0-9])         # a*b*c, 2**8
    | (?<=/) \*++ (?=/|\.\w)                        # src/**/x
    | (?<=/) [*_] (?![*_])                          # build/*
    | [*_] (?=/|\.\w)                               # *.py
    | \*{4,}
    """,
    re.VERBOSE,
)


def inline(source: str, base: str = "") -> Styled:
    """`source` with its markup turned into styles, on top of the SGR code `base`."""
    source = source.replace("\t", "    ")
    if not _MAY_HOLD_MARKUP.search(source):
        return styled(source, base)
    return joined(_spans(source, [base] if base else []))


def _spans(source: str, active: list[str]) -> list[tuple[str, str]]:
    def code(*more: str) -> str:
        return ";".join(dict.fromkeys([*active, *more]))

    spans, parser = [], _parser()
    for token in parser.inline.parse(source, parser, {}, []):
        if token.nesting > 0:
            active.append(_EMPHASIS[token.tag])
        elif token.nesting < 0:
            active.pop()
        elif token.type == "link":
            spans += _spans(token.content, [*active, UNDERLINE])
            if token.info != token.content:
                spans += [(" ", code()), (f"({token.info})", code(DIM))]
        else:
            spans.append((token.content, code(CYAN) if token.type == "code_inline" else code()))
    return spans


def _own_rules(state: "StateInline", silent: bool) -> bool:
    """Only markdown-it's own link rule, which is off, would ask for a `silent` match."""
    if found := _LITERAL.match(state.src, state.pos):
        state.pending += found[0]
    elif found := _ESCAPE.match(state.src, state.pos):
        state.pending += found[1]
    elif found := _LINK.match(state.src, state.pos):
        token = state.push("link", "", 0)
        token.content, token.info = found.groups()
    else:
        return False
    state.pos = found.end()
    return True


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("zero").enable(["backticks", "emphasis", "strikethrough"])
    parser.inline.ruler.after("text", "own", _own_rules)
    # Rules are compiled at first use, which is not safe while another thread warms up.
    parser.parseInline("*a*")
    return parser
