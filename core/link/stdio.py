"""A server reached through a child process: a command here, or ssh."""

import asyncio
import contextlib
import os
import re
import shlex
import signal
from typing import Any

import mcp

from core.config import Server, expand

LOG_BYTES = 16_384
SSH_OPTIONS = (
    "BatchMode=yes",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "ConnectTimeout=10",
)
SSH_VARIABLES = ("SSH_AUTH_SOCK", "KRB5CCNAME", "XDG_RUNTIME_DIR")


class Child:
    """Starts the process, keeps the end of its standard error, and ends its whole group."""

    def __init__(self) -> None:
        self._log = bytearray()
        self._reader: int | None = None
        self._leader: int | None = None

    @property
    def log(self) -> str:
        self._read_log()
        return self._log.decode(errors="replace")

    def transport(self, server: Server, stack: contextlib.AsyncExitStack) -> Any:
        self._reader, writer = os.pipe()
        os.set_blocking(self._reader, False)
        asyncio.get_running_loop().add_reader(self._reader, self._read_log)
        stack.callback(self._finish, self._reader)
        errlog = stack.enter_context(open(writer, "w"))  # noqa: SIM115
        argv, env = _command(server)
        # The SDK hides the child's pid, so a shell reports its own and then becomes the server.
        arguments = ["-c", 'echo $$ >&2; exec "$@"', "sh", *argv]
        cwd = server.cwd and expand(server.cwd)
        return mcp.stdio_client(
            mcp.StdioServerParameters(command="/bin/sh", args=arguments, env=env, cwd=cwd), errlog
        )

    def _read_log(self) -> None:
        if self._reader is None:
            return
        with contextlib.suppress(BlockingIOError):
            self._log += os.read(self._reader, 2**20)
            if not self._leader and (pid := re.search(rb"(?m)^(\d+)\n", self._log)):
                self._leader = int(pid[1])
                del self._log[: pid.end()]
            del self._log[:-LOG_BYTES]

    def _finish(self, reader: int) -> None:
        self._read_log()
        self._reader = None
        asyncio.get_running_loop().remove_reader(reader)
        os.close(reader)
        # The SDK signals nobody when the server exits in time and leaves children behind.
        if self._leader:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._leader, signal.SIGKILL)


def _command(server: Server) -> tuple[list[str], dict[str, str]]:
    if server.command:
        # A value that is only an unset variable is left out, as it is from this environment.
        env = {
            k: expand(v)
            for k, v in server.env.items()
            if not re.fullmatch(r"\$\{?\w+\}?", v) or expand(v) != v
        }
        return [expand(word) for word in server.command], env
    command = server.remote_command or "researchmesh-worker --attach"
    command = command if isinstance(command, str) else shlex.join(command)
    login = shlex.quote(f'export PATH="$PATH:$HOME/.local/bin"; {command}')
    *options, destination = map(expand, server.ssh_arguments)
    # The user's options come first, because ssh keeps the first value that it is given.
    argv = ["ssh", *options, "-T", *(f"-o{option}" for option in SSH_OPTIONS), "--", destination]
    env = {name: os.environ[name] for name in SSH_VARIABLES if name in os.environ}
    return [*argv, f'exec "$SHELL" -l -c {login}'], env
