"""The bash tool: a fresh shell for each command."""

import asyncio
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from core.local.capture import Capture, Masker, Reader, SavedOutput, decoder, with_notes
from core.local.process import Children, describe_exit, require_program
from core.local.sweep import GRACE_SECONDS
from core.toolspec import Call, Host, Result, ToolError, tool

TIMEOUT_SECONDS = 120
LONGEST_ARGUMENT = 128 * 1024 - 1  # Linux's limit, in bytes.
STRAGGLER_SECONDS = 0.05  # For the `tee` in `command > >(tee log)`, which outlasts the shell.


@dataclass(frozen=True)
class ShellResult:
    exit_code: int | None  # None after a timeout; negative when a signal ended the shell.
    output: str  # Both streams, masked and clipped.
    timed_out: bool


class BackgroundOutput:
    """Goes on reading the pipes that background processes hold, so that they can write."""

    def __init__(self, host: Host) -> None:
        self._readers: list[Reader] = []

    def adopt(self, call: Call, reader: Reader) -> str:
        """Returns a note for the model."""
        saved, text, masker = SavedOutput(call), decoder(), Masker(call.host.secrets)
        reader.sink = lambda data: saved.write(masker.feed(text.decode(data)))
        reader.pause_seconds = 0.005
        self._readers = [reader, *(r for r in self._readers if not r.closed.is_set())]
        where = f"goes to {saved.path}" if saved.path else "is dropped"
        return f"still running in the background; further output {where}"

    async def aclose(self) -> None:
        # Their writers are being ended now, and a broken pipe would cut their clean-up short.
        await asyncio.gather(*(reader.settle(GRACE_SECONDS) for reader in self._readers))
        for reader in self._readers:
            reader.close()


def bash_argv(call: Call, command: str) -> list[str]:
    program = require_program(["bash"], "bash")
    try:
        script = os.fsencode(command)
    except UnicodeEncodeError as error:
        raise ToolError(f"The command is not valid text: {error}") from None
    if b"\0" in script:
        raise ToolError("A command cannot hold a NUL character. Write it as \\0 for printf.")
    if len(script) <= LONGEST_ARGUMENT:
        return [program, "-c", "--", command, "bash"]
    path = call.new_output(".sh")
    path.write_bytes(script)
    return [program, str(path)]


async def run_shell(call: Call, command: str, timeout: float) -> ShellResult:
    """Run `command` in `call.cwd`. Any number of these may run at once."""
    argv = bash_argv(call, command)
    job = call.host.resource(Children).new_job(call.id)
    capture = Capture(call)
    read_end, write_end = os.pipe()
    reader = Reader(read_end, capture.feed)
    process = None
    try:
        try:
            process = await asyncio.create_subprocess_exec(
                *job.launcher,
                *argv,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=write_end,
                stderr=write_end,
                cwd=call.cwd,
                env=call.host.secrets.child_environment(),
                start_new_session=True,  # With no terminal, it cannot take the user's keys.
            )
        finally:
            os.close(write_end)
        async with asyncio.timeout(timeout):
            exit_code = await process.wait()
        await reader.settle(STRAGGLER_SECONDS)
    except BaseException as error:
        try:
            await job.end(process.pid if process and process.returncode is None else None)
        finally:
            reader.read()
            reader.close()
            output = capture.finish()
            if isinstance(error, asyncio.CancelledError):
                call.output_so_far = output
        if isinstance(error, TimeoutError):
            return ShellResult(None, output, timed_out=True)
        raise
    output = capture.finish()
    if not reader.closed.is_set():
        output = with_notes(output, call.host.resource(BackgroundOutput).adopt(call, reader))
    return ShellResult(exit_code, output, timed_out=False)


async def end_children(host: Host, call_ids: Iterable[str]) -> None:
    """End whatever the commands of these calls left running."""
    await host.resource(Children).end_calls(call_ids)


def check_shell(host: Host) -> str:
    require_program(["prlimit"], "util-linux")
    return require_program(["bash"], "bash")


@tool(builtin_type="bash_20250124", check=check_shell)
async def bash(
    call: Call,
    command: Annotated[str | None, "The command to run."] = None,
    restart: Annotated[bool, "Not needed: every call has a new shell."] = False,
) -> str | Result:
    """Run a bash command, with no input and no terminal, for up to 120 s. Each call is a new
    shell: `cd` and variables do not carry over. End a long job with `&` to leave it running.
    """
    if not command:
        if restart:
            return "Ready. Every call starts a new shell, so there was nothing to restart."
        raise ToolError("Give the command to run.")
    result = await run_shell(call, command, TIMEOUT_SECONDS)
    if result.exit_code == 0:
        return with_notes(result.output)
    if result.exit_code is None:
        ending = (
            f"stopped after {TIMEOUT_SECONDS} s, with its children. "
            "Run a long job in the background: COMMAND >LOG 2>&1 &"
        )
    else:
        ending = describe_exit(result.exit_code)
    return Result(with_notes(result.output, ending), outcome="failed")


TOOLS = [bash]
