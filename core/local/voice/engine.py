"""The owner of a speech engine's process.

In a thread, the native libraries could not be stopped and would write on the user's terminal.
The other end of the protocol is `engines.protocol`.
"""

import asyncio
import contextlib
import functools
import importlib.util
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from core.local.process import kill_group
from core.toolspec import Host, Json, ToolError

IMPORT_ROOT = Path(__file__).resolve().parents[3]
STOP_SECONDS = 1  # An engine that takes longer to stop is killed, and loses its loaded model.
# onnxruntime reports to its maker unless it is told not to.
PRIVATE = {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@functools.cache
def require_libraries(module: str, package: str) -> None:
    """Imports nothing and opens no device. Only success is cached."""
    import ctypes.util

    for name, source in ((module, package), ("sounddevice", "sounddevice"), ("av", "av")):
        if not importlib.util.find_spec(name):
            raise ToolError(f"{source} is not installed. Install it with: pip install {source}")
    if not ctypes.util.find_library("portaudio"):
        raise ToolError(
            "PortAudio is not installed. Install it with: "
            "sudo apt install libportaudio2 libasound2-plugins"
        )


class Engine:
    """Runs one request at a time, starting the process whenever there is none."""

    name: str  # The module in `engines`.
    library: tuple[str, str]  # What it imports, and the package that provides that.

    def __init__(self, host: Host) -> None:
        self._host = host
        self._process: asyncio.subprocess.Process | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed by aclose)
        self.turn = asyncio.Lock()

    async def request(
        self,
        action: str,
        arguments: Json,
        *,
        patience: float,
        progress: Callable[[str], None] = lambda text: None,
    ) -> Any:
        """`patience` is how long the engine may go without a sign of progress."""
        async with self.turn:
            if not self._process or self._process.returncode is not None:
                await self._start()
            self._send({"action": action, "arguments": arguments})
            try:
                reply = await self._reply(patience, progress)
            except TimeoutError:
                await self._end()
                raise ToolError(
                    f"The {self.name} made no progress for {patience:g} s, and was stopped."
                ) from None
            except BaseException:
                await self._interrupt()
                raise
        if "error" in reply:
            raise ToolError(reply["error"])
        return reply["result"]

    async def _start(self) -> None:
        await asyncio.to_thread(require_libraries, *self.library)
        self._log.seek(0)
        self._log.truncate()
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", f"{__package__}.engines.{self.name}"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=self._log,
            cwd=IMPORT_ROOT,  # `-m` imports from here, so it must not be the user's folder.
            env=self._host.secrets.child_environment() | PRIVATE,
            start_new_session=True,
            limit=2**24,
        )

    def _send(self, message: Json) -> None:
        assert self._process and self._process.stdin
        self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def _reply(self, patience: float, progress: Callable[[str], None]) -> Json:
        process = self._process
        assert process and process.stdout
        while True:
            async with asyncio.timeout(patience):
                line = await process.stdout.readline()
            if not line.endswith(b"\n"):
                await self._end()
                return {"error": self._last_words(process.returncode)}
            message: Json = json.loads(line)
            if "progress" not in message:
                return message
            if message["progress"]:
                progress(message["progress"])

    def _last_words(self, exit_code: int | None) -> str:
        self._log.seek(max(0, os.fstat(self._log.fileno()).st_size - 600))
        tail = self._log.read().decode(errors="replace").strip()
        return f"The {self.name} ended with code {exit_code}; the next call restarts it.\n{tail}"

    async def _interrupt(self) -> None:
        if not self._process:
            return
        self._send({"action": "stop"})
        stopped = False
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(STOP_SECONDS):
                    await self._reply(STOP_SECONDS, lambda text: None)
                stopped = True
        finally:
            if not stopped:
                await self._end()

    async def _end(self) -> None:
        process, self._process = self._process, None
        if process:
            if process.returncode is None:
                kill_group(process.pid)
            await process.wait()

    async def aclose(self) -> None:
        await self._end()
        async with self.turn:
            await self._end()  # A request that was waiting its turn may have started another.
            self._log.close()
