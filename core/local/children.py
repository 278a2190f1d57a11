"""Owns every process that a command starts, however it detaches, until the program ends."""

import asyncio
import os
import resource
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass

from core.local import sweep
from core.local.process import require_program
from core.toolspec import Host

MARKS_PER_HOST = 1 << 24


@dataclass(frozen=True)
class Job:
    """One command and all that descends from it."""

    mark: int
    launcher: tuple[str, ...]  # Put this before the command's argv, and give it a new session.

    async def end(self, leader: int | None = None) -> None:
        """`leader` is the command's pid, unless it has been reaped."""
        leaders = [leader] if leader else []
        await asyncio.shield(asyncio.to_thread(sweep.sweep, {self.mark}, leaders))


class Children:
    def __init__(self, host: Host) -> None:
        self._prlimit = require_program(["prlimit"], "util-linux")
        first = (1 << 62) + int.from_bytes(os.urandom(4)) * MARKS_PER_HOST
        self._marks = range(first, first + MARKS_PER_HOST)
        self._unused = iter(self._marks)
        self._by_call: dict[str, list[int]] = {}
        # Its input closes when this program dies, even by SIGKILL.
        last_rites = [sys.executable, "-IS", sweep.__file__, str(first), str(self._marks.stop)]
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", 'read _; exec "$@"', "watchdog", *last_rites],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=host.secrets.child_environment(),
            start_new_session=True,
        )

    def new_job(self, call_id: str | None = None) -> Job:
        """A job that belongs to no call is left for its owner to end on exit."""
        mark = next(self._unused)
        if call_id is not None:
            self._by_call.setdefault(call_id, []).append(mark)
        if resource.getrlimit(sweep.RLIMIT_LOCKS)[1] != resource.RLIM_INFINITY:
            return Job(mark, ())  # No mark fits, so only the command's session can be found.
        return Job(mark, (self._prlimit, f"--locks={mark}:", "--"))

    async def end_calls(self, call_ids: Iterable[str]) -> None:
        marks = {mark for call_id in call_ids for mark in self._by_call.get(call_id, ())}
        if marks:
            await asyncio.shield(asyncio.to_thread(sweep.sweep, marks))

    async def aclose(self) -> None:
        await self.end_calls(self._by_call)
        with self._watchdog:
            self._watchdog.kill()
