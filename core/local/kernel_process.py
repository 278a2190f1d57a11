"""One IPython kernel process. Importing this loads jupyter_client, so do it in a thread."""

import contextlib
import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from queue import Empty
from typing import Any

import zmq
from jupyter_client.kernelspec import KernelSpec, KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from core.local.capture import Reader
from core.local.process import Children
from core.toolspec import Host, Json, ToolError

START_SECONDS = 60
POLL_SECONDS = 0.1
LONGEST_SOCKET_FOLDER = 90  # A socket's whole path must fit in 107 bytes.

ARGUMENTS = [
    *("-u", "-m", "ipykernel_launcher", "-f", "{connection_file}"),
    "--HistoryManager.enabled=False",
    "--InteractiveShell.colors=nocolor",
    "--InteractiveShell.xmode=Plain",
    # Printing goes to a plain pipe instead of messages. It then stays in order with the output of
    # C code and subprocesses, survives a crash, and cannot outrun its reader.
    "--IPKernelApp.outstream_class=None",
]
# The text of displayed values takes the same pipe, to keep its place among the prints.
SET_UP = """
import contextlib, IPython
def print_text(message):
    data = message["content"].get("data", {})
    if text := data.get("text/plain"):
        print(data.get("text/markdown", text))
    message["content"]["data"] = {k: data[k] for k in ("image/png", "image/jpeg") if k in data}
    return message
shell = IPython.get_ipython()
shell.display_pub.register_hook(print_text)
shell.displayhook.register_hook(print_text)
# IPython would keep a copy of all that is ever printed.
shell._tee = lambda channel: contextlib.nullcontext()
"""


class KernelDied(Exception):
    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


class OwnInterpreter(KernelSpecManager):
    """A user's own "python3" kernel may be another interpreter, or one with no encryption."""

    argv: list[str]

    def get_kernel_spec(self, kernel_name: str) -> KernelSpec:
        return KernelSpec(argv=self.argv, metadata={"supported_encryption": ["curve"]})


def is_encrypted() -> bool:
    setting = os.environ.get("CLAUDE_KERNEL_ENCRYPTION", "").strip().lower() or "auto"
    if setting not in ("auto", "required", "off"):
        raise ToolError(f"CLAUDE_KERNEL_ENCRYPTION is {setting!r}; use auto, required or off.")
    if setting == "required" and not zmq.has("curve"):
        raise ToolError(
            "CLAUDE_KERNEL_ENCRYPTION is required, but this pyzmq has no CurveZMQ. "
            "Install one that has: pip install --force-reinstall --only-binary :all: pyzmq"
        )
    return setting != "off" and zmq.has("curve")


class KernelProcess:
    def __init__(self, host: Host, on_output: Callable[[bytes], None]) -> None:
        encryption = "required" if is_encrypted() else "disabled"
        self._job = host.resource(Children).new_job()
        self._environment = host.secrets.child_environment() | {
            "PYTHONIOENCODING": "utf-8:backslashreplace"
        }
        self._folder = Path(tempfile.mkdtemp(prefix="kernel-"))
        self.connection_file = self._folder / "connection.json"
        specs = OwnInterpreter()
        specs.argv = [*self._job.launcher, sys.executable, *ARGUMENTS]
        sockets = {"transport": "ipc", "ip": str(self._folder / "s")}
        self._manager = AsyncKernelManager(
            kernel_spec_manager=specs,
            connection_file=str(self.connection_file),
            transport_encryption=encryption,
            shutdown_wait_time=2,
            log=logging.getLogger(__name__),
            **(sockets if len(bytes(self._folder)) <= LONGEST_SOCKET_FOLDER else {}),
        )
        self._client: Any = None
        read_end, self._write_end = os.pipe()
        self.output = Reader(read_end, on_output)

    async def start(self) -> None:
        try:
            # Not in the user's folder, where a file such as random.py would break the start.
            await self._manager.start_kernel(
                cwd=str(self._folder),
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=self._write_end,
                stderr=self._write_end,
            )
        finally:
            os.close(self._write_end)
        self._client = self._manager.client()
        self._client.start_channels(stdin=False, hb=False, control=False)
        await self._client.wait_for_ready(START_SECONDS)
        await self.wait(self.submit(f"exec({SET_UP!r}, {{}})", silent=True))

    def submit(self, code: str, silent: bool = False) -> str:
        return str(self._client.execute(code, silent=silent, stop_on_error=False))

    async def wait(self, request: str, on_message: Callable[[Json], None] | None = None) -> Json:
        """The kernel's reply, once all the output of `request` has been handed on."""
        while True:
            try:
                message = await self._client.get_iopub_msg(timeout=POLL_SECONDS)
            except Empty:
                await self.check_alive()
                continue
            if message["parent_header"].get("msg_id") != request:
                continue
            self.output.read()
            if message["content"].get("execution_state") == "idle":
                return await self._reply(request)
            if on_message:
                on_message(message["content"])

    async def _reply(self, request: str) -> Json:
        # An interrupt that lands in the kernel's own code can cost the reply.
        with contextlib.suppress(Empty):
            while True:
                message = await self._client.get_shell_msg(timeout=1)
                if message["parent_header"].get("msg_id") == request:
                    return dict(message["content"])
        return {}

    async def check_alive(self) -> None:
        assert self._manager.provisioner
        if (exit_code := await self._manager.provisioner.poll()) is not None:
            raise KernelDied(exit_code)

    async def interrupt(self) -> None:
        await self._manager.interrupt_kernel()

    async def stop(self, gently: bool) -> None:
        """`gently` lets it flush the files that cells left open."""
        try:
            if self._manager.has_kernel:
                await self._manager.shutdown_kernel(now=not gently)
        finally:
            self.output.read()
            self.output.close()
            if self._client:
                for channel in (self._client.shell_channel, self._client.iopub_channel):
                    channel.stop()
                self._client.context.destroy(linger=0)
            shutil.rmtree(self._folder, ignore_errors=True)
            await self._job.end()
