"""Shows a folder, an image or part of a text file, reading no more than it shows."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from core.local.editing.splice import seek_line
from core.local.files import open_regular
from core.local.threads import Checkpoint
from core.secrets import Secrets
from core.toolspec import RESULT_LIMIT, Image, Result, ToolError

VIEW_LIMIT = RESULT_LIMIT - 500  # Leaves room for the line that says how to read on.
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
LARGEST_IMAGE = 50_000_000  # Bytes.
ENTRIES_PER_SUBFOLDER = 100
NOT_ENTERED = ("node_modules", "__pycache__")


def view(
    path: Path, name: str, lines: list[int] | None, secrets: Secrets, checkpoint: Checkpoint
) -> str | Result:
    if path.is_dir():
        return _listing(path, name, checkpoint)
    with open_regular(path, name) as file:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            if path.stat().st_size > LARGEST_IMAGE:
                raise ToolError(f"{name} is over {LARGEST_IMAGE / 1e6:g} MB. Shrink a copy first.")
            return Result(name, (Image(file.read()),))
        refuse_binary(file, name)
        match lines or [1, -1]:
            case [first, last] if first >= 1 and (last >= first or last == -1):
                return numbered(file, first, last, secrets, checkpoint, VIEW_LIMIT)
        raise ToolError(
            f"view_range is {lines}. Give [first, last], counting from 1, with -1 for the end."
        )


def refuse_binary(file: BinaryIO, name: str) -> None:
    if b"\0" in (file.read(8192) or b""):
        raise ToolError(
            f"{name} holds NUL bytes, so it is binary or UTF-16. Check with `file`; "
            "`iconv -f UTF-16 -t UTF-8` converts UTF-16 text."
        )
    file.seek(0)


def numbered(
    file: BinaryIO, first: int, last: int, secrets: Secrets, checkpoint: Checkpoint, limit: int
) -> str:
    """Lines `first` to `last` (-1 is the end), or as many as fit in about `limit` characters."""
    reached = seek_line(file, first, checkpoint)
    rows: list[str] = []
    room = limit
    for number in itertools.count(first) if last == -1 else range(first, last + 1):
        # Far more than can be shown, so that a secret at the cut is still masked.
        if not (line := file.readline(8 * limit)):
            break
        line = line.removesuffix(b"\r\n").removesuffix(b"\n")
        row = f"{number:6}\t{secrets.mask(line.decode(errors='backslashreplace'))}"
        if len(row) > room:
            if not rows:
                rows.append(f"{row[:room]}\n[line {number} is cut here; `cut -c` shows the rest]")
            else:
                rows.append(f"[more follows: view_range [{number}, {last}]]")
            break
        rows.append(row)
        room -= len(row) + 1
    if rows:
        return "\n".join(rows)
    if first == 1:
        return "[the file is empty]"
    file.seek(max(0, file.tell() - 1))
    count = reached - (file.read(1) in (b"\n", b""))
    raise ToolError(f"view_range starts at line {first}, but the file has {count} lines.")


def _listing(folder: Path, name: str, checkpoint: Checkpoint) -> str:
    """Two levels, or one if two do not fit."""
    for depth in (2, 1):
        text = f"{name} holds (sizes in bytes):"
        for count, row in enumerate(_rows(folder, "", depth, checkpoint)):
            if len(text) + len(row) > VIEW_LIMIT:
                cut = f"{text}\n[only the first {count:,} entries fit; use ls or find]"
                break
            text += f"\n{row}"
        else:
            return text if "\n" in text else f"{name} is an empty folder."
    return cut


def _rows(folder: Path, prefix: str, depth: int, checkpoint: Checkpoint) -> Iterator[str]:
    checkpoint()
    names = sorted(os.listdir(folder))
    shown = names[:ENTRIES_PER_SUBFOLDER] if prefix else names
    for name in shown:
        path = folder / name
        label = prefix + (name if name.isprintable() else repr(name))
        try:
            if path.is_symlink():
                yield f"{label} -> {os.readlink(path)}"
            elif not path.is_dir():
                yield f"{label}\t{path.stat().st_size}"
            else:
                yield f"{label}/"
                if depth > 1 and not name.startswith(".") and name not in NOT_ENTERED:
                    yield from _rows(path, f"{label}/", depth - 1, checkpoint)
        except OSError as error:
            yield f"{label}\t[{error.strerror}]"
    if len(names) > len(shown):
        yield f"{prefix}[and {len(names) - len(shown):,} more]"
