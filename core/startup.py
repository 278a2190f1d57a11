"""Starting and ending quickly, in spite of SDKs that define thousands of classes."""

import contextlib
import gc
import os
import resource
import sys
from collections.abc import Iterator
from typing import NoReturn

MOST_OPEN_FILES = 65_536


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Imports make no garbage worth collecting, and what they make need not be scanned again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def allow_many_connections() -> None:
    """The usual limit of 1,024 descriptors is a few hundred workers."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, MOST_OPEN_FILES)), hard))


def leave(code: int) -> NoReturn:
    """Exit without taking the interpreter apart. Everything that matters is closed by now."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(code)
