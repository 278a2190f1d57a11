"""Fits a page's text into results: in parts, or only what has changed."""

import itertools
import operator

from core.toolspec import ToolError

PART = 20_000  # Characters, leaving room in a result for the heading and events.


def split(text: str) -> list[str]:
    """Parts that join to give `text`, cut at line ends or spaces where there are any."""
    parts, start = [], 0
    while len(text) - start > PART:
        half, end = start + PART // 2, start + PART
        cut = text.rfind("\n", half, end) + 1 or text.rfind(" ", half, end) + 1 or end
        parts.append(text[start:cut])
        start = cut
    return [*parts, text[start:]]


def show(text: str, part: int = 1, selector: str = '"body"') -> str:
    parts = split(text)
    if part > len(parts):
        raise ToolError(f"There is no part {part}; the last is {len(parts)}.")
    if len(parts) == 1:
        return text or "(The page shows no text.)"
    onward = f" Next: browser_extract with {selector} and part={part + 1}."
    return f"{parts[part - 1]}\n[Part {part} of {len(parts)}.{onward * (part < len(parts))}]"


def _in_common(first: list[str], second: list[str]) -> int:
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))


def changes(old: str, new: str) -> str:
    """The stretch of lines that differs, or all of `new` when that is no longer."""
    before, after = old.split("\n"), new.split("\n")
    if before == after:
        return "The page's text has not changed."
    head = _in_common(before, after)
    tail = _in_common(before[head:][::-1], after[head:][::-1])
    gone, come = before[head : len(before) - tail], after[head : len(after) - tail]
    text = "\n".join(come or gone)
    if len(text) > PART or len(come or gone) >= len(after):
        return show(new)
    title = "Removed" if not come else "Changed to" if gone else "Added"
    return f"{title}, with the rest as before:\n{text}"
