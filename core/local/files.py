"""Opens and replaces users' files without hanging on them or leaving them half written."""

import errno
import os
import shutil
import stat
import uuid
from pathlib import Path
from typing import BinaryIO

from core.toolspec import ToolError


def open_regular(path: Path, name: str | None = None) -> BinaryIO:
    """Open for reading. A pipe or a device is refused unopened: it might never answer."""
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        raise ToolError(f"{name or path} does not exist.") from None
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "a pipe, socket or device"
        raise ToolError(f"{name or path} is {kind}, not a regular file.")
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY), "rb")


def write_atomically(path: Path, data: bytes) -> None:
    """Write through links, keep mode and owner, and create missing parent folders.

    A file that a new one cannot stand in for is rewritten in place: one with hard links, another
    user's, one that is mounted, or one in a folder that we cannot write to.
    """
    target = Path(os.path.realpath(path))
    old = target.stat() if os.path.lexists(target) else None
    if old and not stat.S_ISREG(old.st_mode):
        raise ToolError(f"{path} is not a regular file.")
    if old and not os.access(target, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    if old and old.st_nlink > 1:
        _overwrite(target, data)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        _replace(target, data, old)
    except OSError as error:
        if not old or error.errno not in (errno.EACCES, errno.EPERM, errno.EBUSY, errno.EROFS):
            raise OSError(error.errno, error.strerror, str(path)) from None  # Not the draft's name.
        _overwrite(target, data)


def _replace(target: Path, data: bytes, old: os.stat_result | None) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if old:
            os.chown(draft, old.st_uid, old.st_gid)
            shutil.copystat(target, draft)
            os.utime(draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _overwrite(target: Path, data: bytes) -> None:
    with target.open("r+b") as file:
        size = os.fstat(file.fileno()).st_size
        if len(data) > size:
            try:  # Claim the space first, so that a full disk leaves the old content.
                os.posix_fallocate(file.fileno(), size, len(data) - size)
            except OSError:
                file.truncate(size)
                raise
        file.write(data)
        file.truncate()
        os.fsync(file.fileno())
