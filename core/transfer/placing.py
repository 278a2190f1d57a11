"""The steps by which a file gets its name only once it is whole."""

import contextlib
import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from core.transfer.entries import (
    UNFINISHED,
    Entry,
    checksum,
)

Token = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
DAMAGED = "its checksum does not match what was sent"


@contextlib.contextmanager
def drafted(folder: int) -> Iterator[bytes]:
    name = f"{UNFINISHED}{secrets.token_hex(8)}".encode()
    try:
        yield name
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)


def give_name(source: int, draft: bytes, folder: int, name: bytes, overwrite: bool) -> None:
    if not overwrite:
        try:
            # Unlike a rename, a link fails if the name has been taken since it was looked up.
            return os.link(draft, name, src_dir_fd=source, dst_dir_fd=folder)
        except OSError as error:
            has_no_links = error.errno in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS)  # As on FAT.
            if not has_no_links or exists(folder, name):
                raise
    return os.rename(draft, name, src_dir_fd=source, dst_dir_fd=folder)


def stamp(descriptor: int, entry: Entry, mode: int) -> None:
    set_mode(descriptor, mode)
    os.utime(descriptor, ns=(entry.mtime_ns,) * 2)


def set_mode(descriptor: int, mode: int) -> None:
    with contextlib.suppress(PermissionError):  # FAT and some network shares have no modes.
        os.fchmod(descriptor, mode)


def exists(folder: int, name: bytes) -> bool:
    try:
        os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return False
    return True


def partial_name(name: bytes) -> bytes:
    return f"{UNFINISHED}{checksum(name)[:24]}".encode()


def discard_partial(folder: int, name: bytes) -> None:
    if exists(folder, partial_name(name)):
        shutil.rmtree(partial_name(name).decode(), ignore_errors=True, dir_fd=folder)
