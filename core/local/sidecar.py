"""Runs a tool's library code in a child Python, where a cancel or a deadline can end it.

A thread cannot be stopped inside a C library or a regular expression, and a crash there
would take the conversation with it. The child stays between calls, so imports are paid once.
"""

import asyncio
import contextlib
import importlib
import os
import pickle
import queue
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from core.local.process import kill_group
from core.toolspec import Call, Host, ToolError

LENGTH_BYTES = 8
GRACE_SECONDS = 1.0  # For an interrupted library to remove a file that it has half written.
START = "import sys; sys.path.append(sys.argv[1]); from core.local.sidecar import serve; serve()"

# In the child: called from another thread, to stop a library that does not notice signals.
ON_CANCEL: list[Callable[[], object]] = []


class Sidecar:
    """A `Host` resource. Subclass it to give a tool a child of its own."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._process: asyncio.subprocess.Process | None = None
        self._scratch = ""

    async def run(self, call: Call, function: str, *arguments: Any, timeout: float) -> Any:
        """The result of `module:function`, run in `call.cwd`. Its errors become ToolError."""
        if not self._process or self._process.returncode is not None:
            await self.aclose()
            self._process = await self._start()
        process = self._process
        assert process.stdin and process.stdout
        try:
            async with asyncio.timeout(timeout):
                process.stdin.write(_frame((call.cwd, function, arguments)))
                await process.stdin.drain()
                length = int.from_bytes(await process.stdout.readexactly(LENGTH_BYTES))
                failed, result = pickle.loads(await process.stdout.readexactly(length))
        except BaseException as error:
            await self.aclose()
            if isinstance(error, TimeoutError):
                raise ToolError(f"Stopped: it did not finish in {timeout:g} s.") from None
            if isinstance(error, asyncio.IncompleteReadError | ConnectionError):
                raise ToolError(
                    f"The tool's process died (status {process.returncode}), perhaps for lack "
                    "of memory. The next call starts a new one."
                ) from None
            raise
        if failed:
            raise ToolError(result)
        return result

    async def _start(self) -> asyncio.subprocess.Process:
        self._scratch = tempfile.mkdtemp(prefix="researchmesh-")
        # -P: a module in the user's folder must not stand in for a library.
        argv = ["-P", "-X", "utf8", "-c", START, str(Path(__file__).parents[2])]
        return await asyncio.create_subprocess_exec(
            sys.executable,
            *argv,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.DEVNULL,
            env=self._host.secrets.child_environment() | {"TMPDIR": self._scratch},
            start_new_session=True,
        )

    async def aclose(self) -> None:
        process, self._process = self._process, None
        try:
            if process and process.returncode is None:
                assert process.stdin
                process.stdin.close()
                kill_group(process.pid, signal.SIGINT)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(process.wait(), GRACE_SECONDS)
        finally:
            if process and process.returncode is None:
                kill_group(process.pid)
                await process.wait()
            if self._scratch:
                await asyncio.to_thread(shutil.rmtree, self._scratch, ignore_errors=True)
                self._scratch = ""


def _frame(message: Any) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(LENGTH_BYTES) + data


def _listen(pipe: BinaryIO, requests: "queue.SimpleQueue[bytes]") -> None:
    while length := pipe.read(LENGTH_BYTES):
        requests.put(pipe.read(int.from_bytes(length)))
    # The parent has cancelled, or has been killed.
    for stop in tuple(ON_CANCEL):
        with contextlib.suppress(Exception):  # The work may have just ended.
            stop()
    time.sleep(GRACE_SECONDS)
    _leave()


def _leave() -> None:
    try:
        shutil.rmtree(os.environ["TMPDIR"], ignore_errors=True)
    finally:
        os._exit(0)


def serve() -> None:
    """The child's main loop."""
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nothing = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1):  # A library that prints or reads must not touch the pipes.
        os.dup2(nothing, standard)
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()  # Some libraries turn KeyboardInterrupt into an error of their own.
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    try:
        while not interrupted.is_set():
            outgoing.write(_frame(_answer(*pickle.loads(requests.get()))))
            outgoing.flush()
    finally:
        _leave()


def _answer(cwd: Path, function: str, arguments: tuple[Any, ...]) -> tuple[bool, Any]:
    module, name = function.split(":")
    try:
        os.chdir(cwd)
        return False, getattr(importlib.import_module(module), name)(*arguments)
    except (ToolError, OSError) as error:
        return True, str(error)
    except Exception as error:
        return True, f"{type(error).__name__}: {error}"


def installed(*packages: str) -> str:
    """For --doctor: the packages' versions, found without importing them."""
    from importlib import metadata

    try:
        return ", ".join(f"{name} {metadata.version(name)}" for name in packages)
    except metadata.PackageNotFoundError as error:
        raise ToolError(f"{error.name} is missing. Run: pip install {error.name}") from None
