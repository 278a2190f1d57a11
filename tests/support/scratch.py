"""A router whose files are thrown away. It needs only what requirements.txt installs."""

import contextlib
import os
import tempfile
from pathlib import Path
from unittest import mock

import tomlkit

from core.config import ConfigFile
from core.terminal.session import Session


class Scratch:
    def __init__(self, config):
        self.events = []
        self.session = Session(config, self.events.append, _nobody, attended=False, resume=None)
        self.router = self.session.router

    async def enter(self, line):
        """Returns the exit code. Only this line's events are kept."""
        self.events.clear()
        return await self.session.execute(line)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


async def _nobody(question, choices):
    return None


@contextlib.asynccontextmanager
async def scratch_router(servers):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        config = Path(folder, "config.toml")
        config.write_text(tomlkit.dumps({"mcp": {"servers": servers}}))
        homes = dict.fromkeys(("XDG_STATE_HOME", "XDG_DATA_HOME", "CLAUDE_MEMORY_DIR"), folder)
        with mock.patch.dict(os.environ, homes):
            scratch = Scratch(ConfigFile(config))
            try:
                yield scratch
            finally:
                await scratch.router.aclose()


def report(held, claim, detail=""):
    print(f"{'ok  ' if held else 'FAIL'} {claim}" + ("" if held else f"\n     {detail}"))
    return bool(held)
