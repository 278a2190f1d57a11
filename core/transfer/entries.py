"""What the two ends of a copy say about files, and the limits that they share.

A path is percent-encoded bytes, so that any name survives JSON and a change of locale.
"""

import errno
import hashlib
import os
import stat
from typing import Annotated, Literal, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from pydantic import Field

BLOCK = 2 * 2**20  # What one request carries, and what one checksum covers.
LARGEST_FILE = 16 * 2**40
MOST_ENTRIES = 500_000
LONGEST_PATH = 4096
UNFINISHED = ".researchmesh-partial-"
CHANGED = "it changed while it was being copied"

Kind = Literal["file", "folder", "link", "special", "unreadable"]
Encoded = Annotated[str, Field(max_length=3 * LONGEST_PATH)]
Size = Annotated[int, Field(ge=0, le=LARGEST_FILE)]


class CopyError(Exception):
    """The copy cannot go on."""


class FileProblem(CopyError):
    """One file cannot be copied, but the others can."""


class Root(NamedTuple):
    """The top of a source or a destination. Links are followed up to `folder`, and no further."""

    folder: Encoded
    name: Encoded


class Entry(NamedTuple):
    path: Encoded  # Below the root; empty for the root itself.
    kind: Kind
    size: Size = 0
    mode: Annotated[int, Field(ge=0, le=0o7777)] = 0
    mtime_ns: Annotated[int, Field(gt=-(2**63), lt=2**63)] = 0
    version: Annotated[str, Field(max_length=100)] = ""  # Changes when the file does.
    detail: Encoded = ""  # A link's target, or why it is not copied.


class Block(NamedTuple):
    checksum: str = ""
    data: bytes = b""
    problem: str = ""


def encode(path: str | bytes) -> str:
    return quote(os.fsencode(path))


def decode(path: str) -> bytes:
    return unquote_to_bytes(path)


def shown(path: str) -> str:
    text = decode(path).decode(errors="backslashreplace")
    return text if text.isprintable() else repr(text)


def names_in(path: str) -> list[bytes]:
    """The steps down from the root. This is the check that keeps a sent name inside it."""
    raw = decode(path)
    names = raw.split(b"/") if raw else []
    if b"\0" in raw or {b"", b".", b".."}.intersection(names):
        raise CopyError(f"The source sent a name that is not a path inside it: {shown(path)}")
    return names


def entry_of(path: str, name: bytes, folder: int | None = None) -> Entry:
    status = os.lstat(name, dir_fd=folder)
    common = (stat.S_IMODE(status.st_mode), status.st_mtime_ns, version_of(status))
    if stat.S_ISLNK(status.st_mode):
        return Entry(path, "link", 0, *common, encode(os.readlink(name, dir_fd=folder)))
    if stat.S_ISDIR(status.st_mode):
        return Entry(path, "folder", 0, *common)
    if not stat.S_ISREG(status.st_mode):
        return Entry(path, "special", detail="it is a device, a pipe or a socket")
    if status.st_size > LARGEST_FILE:
        return Entry(path, "unreadable", detail=f"it is over {LARGEST_FILE // 2**40} TiB")
    return Entry(path, "file", status.st_size, *common)


def version_of(status: os.stat_result) -> str:
    return f"{status.st_ino:x}.{status.st_size:x}.{status.st_mtime_ns:x}.{status.st_ctime_ns:x}"


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def problem_of(error: OSError | FileProblem) -> str:
    """Why one file failed. A fault that every later file would meet too ends the copy."""
    if isinstance(error, FileProblem):
        return str(error)
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
        raise CopyError(error.strerror) from error
    return error.strerror or str(error)
