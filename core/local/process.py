"""Starts the tools' child processes, and makes sure that they end, however they detach."""

import asyncio
import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from core.local import sweep
from core.toolspec import Call, Host, ToolError

Seconds = Annotated[float, Field(gt=0, le=86_400)]  # A tool's `timeout` parameter.
MARKS_PER_HOST = 1 << 24


@dataclass(frozen=True)
class Finished:
    exit_code: int
    stdout: bytes
    stderr: bytes


def require_program(names: Sequence[str], packages: str) -> str:
    """The path of the first of `names` that is installed."""
    for name in names:
        if path := shutil.which(name):
            return path
    raise ToolError(f"{names[0]} is not installed. Install it with: sudo apt install {packages}")


def describe_exit(code: int) -> str:
    if code < 0:
        return f"ended by signal {-code} ({signal.strsignal(-code)})"
    return f"exit code {code}"


def kill_group(leader: int, how: signal.Signals = signal.SIGKILL) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, how)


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


async def run_program(
    call: Call,
    argv: Sequence[str | Path],
    *,
    timeout: float,
    stdin: bytes = b"",
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> Finished:
    """Run a program with modest output. A timeout or a cancel ends it and its children."""
    job = call.host.resource(Children).new_job(call.id)
    process = await asyncio.create_subprocess_exec(
        *job.launcher,
        *argv,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        cwd=cwd or call.cwd,
        env={**call.host.secrets.child_environment(), **(env or {})},
        start_new_session=True,
    )
    is_finished = False
    try:
        async with asyncio.timeout(timeout):
            stdout, stderr = await process.communicate(stdin)
        is_finished = True
        return Finished(await process.wait(), stdout, stderr)
    except TimeoutError:
        raise ToolError(f"{Path(argv[0]).name} did not finish in {timeout:g} s.") from None
    finally:
        kill_group(process.pid)
        if not is_finished:
            await job.end()
        # This also waits for the pipes, which a child beyond our signals may hold for ever.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 1)
