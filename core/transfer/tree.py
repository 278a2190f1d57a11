"""Reaches the files below a root without ever following a link."""

import contextlib
import functools
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Self

import psutil

from core.transfer.entries import FileProblem, Root, decode, names_in

# O_PATH passes through a folder that may be searched but not listed.
_FOLDER = os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY)


class Tree:
    """Each step is opened from the one above, so a link swapped in meanwhile is refused too."""

    def __init__(self, root: Root) -> None:
        self._root = root
        self._open: tuple[list[bytes], int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._open:
            os.close(self._open[1])
            self._open = None

    def locate(self, path: str) -> tuple[int, bytes]:
        """The folder that holds `path`, open until the next call, and its name in there."""
        *above, name = [decode(self._root.name), *names_in(path)]
        if not self._open or self._open[0] != above:
            self.__exit__()
            self._open = (above, self._descend(above))
        return self._open[1], name

    def _descend(self, names: list[bytes]) -> int:
        folder = os.open(decode(self._root.folder), _FOLDER)
        for name in names:
            try:
                below = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
            finally:
                os.close(folder)
            folder = below
        return folder


@contextlib.contextmanager
def open_folder(above: int, name: bytes) -> Iterator[int]:
    folder = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
    try:
        yield folder
    finally:
        os.close(folder)


@contextlib.contextmanager
def open_file(folder: int, name: bytes, mode: str = "rb") -> Iterator[BinaryIO]:
    def opener(path: str, flags: int) -> int:
        # Without O_NONBLOCK, opening a pipe that has taken the file's place would never return.
        return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600, dir_fd=folder)

    with open(name, mode, opener=opener) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise FileProblem("it is no longer a regular file")
        yield file  # type: ignore[misc]


def absolute(typed: str) -> Path:
    return Path(os.path.expanduser(os.fsdecode(decode(typed)))).absolute()


def identity(path: Path) -> str:
    """The same for two paths, on whichever workers, only if they are one file."""
    status = path.lstat()
    return f"{_this_boot()} {status.st_dev} {status.st_ino}"


@functools.cache
def _this_boot() -> str:
    """Machines made from one image share their names and inode numbers, but not this."""
    boot = Path("/proc/sys/kernel/random/boot_id")
    return boot.read_text().strip() if boot.exists() else f"{os.uname()} {psutil.boot_time()}"
