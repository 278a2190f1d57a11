"""Edits to a file's bytes. Whatever lies outside the change is kept exactly."""

import codecs
import io
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import BinaryIO

from core.toolspec import ToolError

CHUNK = 1 << 18
LISTED_MATCHES = 10
LINE_END = re.compile(rb"\r?\n")


@dataclass(frozen=True)
class Edit:
    content: bytes
    first_line: int
    last_line: int


def seek_line(file: BinaryIO, line: int, checkpoint: Callable[[], None] = lambda: None) -> int:
    """Move to the start of `line`, or to the end. Returns the number of the line reached."""
    file.seek(0)
    if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        file.seek(0)
    reached = 1
    while reached < line and (chunk := file.read(CHUNK)):
        checkpoint()
        if reached + (ends := chunk.count(b"\n")) >= line:
            file.seek(file.tell() - len(chunk.split(b"\n", line - reached)[-1]))
            return line
        reached += ends
    return reached


def replace(content: bytes, old: bytes, new: bytes) -> Edit:
    """LF in `old` matches either line end. With a CR in `old`, both texts are taken exactly."""
    if not old:
        raise ToolError("old_str is empty. To add text, use insert or create.")
    if old == new:
        raise ToolError("old_str and new_str are the same, so there is nothing to change.")
    if b"\r" in old:
        start = _only_match(content, old)
        return _splice(content, start, start + len(old), new)
    plain = content.replace(b"\r\n", b"\n") if b"\r" in content else content
    found = _only_match(plain, old)
    # Text given only as context stays untouched, with whatever line ends it has.
    before = _shared_length(old, new)
    after = _shared_length(old[before:][::-1], new[before:][::-1])
    start, end = (_offset(content, plain, at) for at in (found + before, found + len(old) - after))
    ends = itertools.chain(
        LINE_END.findall(content, start, end), itertools.repeat(_line_end_near(content, end))
    )
    changed = re.sub(rb"(?<!\r)\n", lambda _: next(ends), new[before : len(new) - after])
    return _splice(content, start, end, changed)


def insert(content: bytes, after_line: int, text: bytes) -> Edit:
    top = _line_start(content, 1)
    is_unended = len(content) > top and not content.endswith(b"\n")
    lines = content.count(b"\n") + is_unended
    if not 0 <= after_line <= lines:
        raise ToolError(f"insert_line is {after_line}, but must be from 0 to {lines}.")
    if is_unended and after_line == lines:
        text = b"\n" + text
    elif not text.endswith(b"\n"):
        text += b"\n"
    at = _line_start(content, after_line + 1)
    line_end = _line_end_near(content, max(0, at - 1))
    return _splice(content, at, at, re.sub(rb"(?<!\r)\n", line_end, text))


def _splice(content: bytes, start: int, end: int, text: bytes) -> Edit:
    if not text.isascii() and not _is_utf8(content):
        raise ToolError(
            "The file is not UTF-8, so adding characters outside ASCII would mix two encodings. "
            "Nothing was changed. Keep to ASCII, or convert the file with iconv first."
        )
    whole, first = memoryview(content), content.count(b"\n", 0, start) + 1
    return Edit(b"".join([whole[:start], text, whole[end:]]), first, first + text.count(b"\n"))


def _shared_length(one: bytes, other: bytes) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _only_match(content: bytes, old: bytes) -> int:
    starts: list[int] = []
    at = -1
    while len(starts) <= LISTED_MATCHES and (at := content.find(old, at + 1)) >= 0:
        starts.append(at)
    if not starts:
        raise ToolError(f"old_str was not found, so nothing was changed. {_hint(content, old)}")
    if len(starts) > 1:
        lines = [str(content.count(b"\n", 0, at) + 1) for at in starts[:LISTED_MATCHES]]
        more = " and more" if len(starts) > LISTED_MATCHES else ""
        raise ToolError(
            f"old_str occurs more than once (lines {', '.join(lines)}{more}), so nothing was "
            "changed. Include more of the text around it."
        )
    return starts[0]


def _hint(content: bytes, old: bytes) -> str:
    if not content:
        return "The file is empty."
    if (not old.isascii() or b"\\x" in old) and not _is_utf8(content):
        return "The file is not UTF-8: match only ASCII text, or convert it with iconv first."
    first_line = old.strip().partition(b"\n")[0].strip()
    if first_line and (at := content.find(first_line)) >= 0:
        line = content.count(b"\n", 0, at) + 1
        return f"Its first line is at line {line}: compare the whitespace and the lines after it."
    return "View the file and copy the text exactly."


def _is_utf8(content: bytes) -> bool:
    try:
        content.decode()
    except UnicodeDecodeError:
        return False
    return True


def _line_start(content: bytes, line: int) -> int:
    file = io.BytesIO(content)
    seek_line(file, line)
    return file.tell()


def _offset(content: bytes, plain: bytes, at: int) -> int:
    """Where offset `at` of `plain`, which has LF for each CRLF, lies in `content`."""
    line_start = plain.rfind(b"\n", 0, at) + 1
    if not line_start or len(plain) == len(content):
        return at
    return _line_start(content, plain.count(b"\n", 0, at) + 1) + at - line_start


def _line_end_near(content: bytes, at: int) -> bytes:
    end = content.find(b"\n", at)
    if end < 0:
        end = content.rfind(b"\n")
    return b"\r\n" if end > 0 and content[end - 1 : end] == b"\r" else b"\n"
