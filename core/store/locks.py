"""Names that one process at a time may hold. The kernel frees them when the process dies."""

import fcntl
import hashlib
import os
import struct
from pathlib import Path


class Locks:
    """Each name is one byte of a lock file, so any number of them costs one descriptor."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        self._held: set[str] = set()

    def acquire(self, name: str, *, wait: bool = False) -> bool:
        if name in self._held:
            return False
        try:
            self._set(name, fcntl.F_WRLCK, fcntl.F_OFD_SETLKW if wait else fcntl.F_OFD_SETLK)
        except BlockingIOError:
            return False
        self._held.add(name)
        return True

    def release(self, name: str) -> None:
        if name in self._held:
            self._held.remove(name)
            self._set(name, fcntl.F_UNLCK, fcntl.F_OFD_SETLK)

    def close(self) -> None:
        self._held.clear()
        os.close(self._file)

    def _set(self, name: str, kind: int, command: int) -> None:
        offset = int.from_bytes(hashlib.blake2b(name.encode(), digest_size=7).digest())
        fcntl.fcntl(self._file, command, struct.pack("hhqqi4x", kind, os.SEEK_SET, offset, 1, 0))
