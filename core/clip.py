"""Shortens long text to its head and tail, and names the file that holds all of it."""

from collections.abc import Callable
from pathlib import Path

from core.toolspec import RESULT_LIMIT


def clip(text: str, save: Callable[[], Path], limit: int = RESULT_LIMIT) -> str:
    """`text` in at most `limit` characters. If that loses any, all of it goes to `save()`."""
    if len(text) <= limit:
        return text
    try:
        path = save()
        path.write_bytes(text.encode(errors="backslashreplace"))
        whereabouts = saved_in(path)
    except OSError as error:
        whereabouts = not_saved(error)
    return join_ends(text[:limit], text[-limit:], len(text), whereabouts, limit)


def saved_in(path: Path) -> str:
    return f"all of it is in {path}"


def not_saved(error: OSError) -> str:
    return f"it could not be saved: {error.strerror or error}"


def join_ends(head: str, tail: str, length: int, whereabouts: str, limit: int) -> str:
    """The two ends of a text of `length` characters, around a line on what is left out."""

    def gap(omitted: int) -> str:
        return f"\n[{omitted:,} of {length:,} characters omitted; {whereabouts}]\n"

    room = max(0, limit - len(gap(length)))
    head, tail = head[: room // 2], tail[max(0, len(tail) - (room - room // 2)) :]
    return (head + gap(length - len(head) - len(tail)) + tail)[:limit]
