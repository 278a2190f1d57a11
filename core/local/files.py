"""Replaces a user's file without ever leaving it half written."""

import contextlib
import os
import shutil
import stat
import uuid
from pathlib import Path

from core.toolspec import ToolError


def write_atomically(path: Path, data: bytes) -> None:
    """Write through symbolic links, keep mode and owner, and create missing parent folders."""
    target = Path(os.path.realpath(path))
    old = target.stat() if os.path.lexists(target) else None
    if old and not stat.S_ISREG(old.st_mode):
        raise ToolError(f"{path} is not a regular file.")
    if old and not os.access(target, os.W_OK):
        raise ToolError(f"{path} is read-only.")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if old:
            with contextlib.suppress(PermissionError):
                os.chown(draft, old.st_uid, old.st_gid)
            shutil.copystat(target, draft)
            os.utime(draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
