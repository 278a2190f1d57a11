"""Starts the tools' child processes, and makes sure that they end."""

import asyncio
import contextlib
import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from core.toolspec import Call, ToolError

Seconds = Annotated[float, Field(gt=0, le=86_400)]  # A tool's `timeout` parameter.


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
    process = await asyncio.create_subprocess_exec(
        *argv,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        cwd=cwd or call.cwd,
        env={**call.host.secrets.child_environment(), **(env or {})},
        start_new_session=True,
    )
    try:
        async with asyncio.timeout(timeout):
            stdout, stderr = await process.communicate(stdin)
        return Finished(await process.wait(), stdout, stderr)
    except TimeoutError:
        raise ToolError(f"{Path(argv[0]).name} did not finish in {timeout:g} s.") from None
    finally:
        kill_group(process.pid)
        # This also waits for the pipes, which a child that left the group may hold for ever.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 1)
