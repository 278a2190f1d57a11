"""Helpers for tests of the tools that run commands."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.environment import ROOT
from tests.support.waiting import until

PRELUDE = """
import asyncio, sys
from pathlib import Path
from core.config import ConfigFile
from core.toolspec import Call, Host
folder = Path(sys.argv[1])
call = Call(Host(ConfigFile(folder / "config.toml")), folder, folder / "outputs")
"""


def program(folder, code, **options):
    """Another process, in which `code` has a `call` that works in `folder`."""
    return subprocess.Popen([sys.executable, "-c", PRELUDE + code, folder], cwd=ROOT, **options)


async def pid_in(path):
    return int(await until(lambda: path.exists() and path.read_text().strip()))


async def cancel(task):
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def saved_file(text):
    return Path(re.search(r"(?:is in|are in|goes to) (/.*)\]", text)[1])
