"""The python tool: cells in one IPython kernel that lives between calls."""

import asyncio
import base64
import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from core.local.capture import ESCAPE, Capture, with_notes
from core.local.process import Seconds, describe_exit
from core.toolspec import Call, Host, Image, Json, Result, ToolError, tool

if TYPE_CHECKING:
    from core.local.kernel_process import KernelProcess

MOST_IMAGES = 10
INTERRUPTS = 3  # A second apart. A kernel that heeds none of them is killed.
VARIABLES_GONE = "all variables are gone; the next cell gets a new kernel"


def _load() -> None:
    try:
        importlib.import_module("core.local.kernel_process")
    except ImportError as error:
        raise ToolError(f"{error}. Run: pip install jupyter_client ipykernel") from None


class Cell:
    """What one cell shows, other than by printing."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self.images: list[Image] = []
        self.notes: list[str] = []
        self.images_left_out = 0

    def receive(self, content: Json) -> None:
        if content.get("ename") == "StdinNotImplementedError":
            self.notes.append("a cell cannot ask for input; use interactive_run for that")
        elif "traceback" in content:
            lines = (line.rstrip("\n") for line in content["traceback"])
            self._capture.write(ESCAPE.sub("", "\n".join(lines)) + "\n")
        data = content.get("data", {})
        if image := data.get("image/png") or data.get("image/jpeg"):
            if len(self.images) < MOST_IMAGES:
                self.images.append(Image(base64.b64decode(image)))
            else:
                self.images_left_out += 1
        elif text := data.get("text/plain"):
            self._capture.write(f"{text}\n")


class Kernel:
    def __init__(self, host: Host) -> None:
        self._host = host
        self.process: KernelProcess | None = None
        self._cwd: Path | None = None
        self._capture: Capture | None = None  # Between cells, it keeps what their threads print.

    async def run(self, call: Call, code: str, timeout: float) -> Result:
        await asyncio.to_thread(_load)
        from core.local.kernel_process import KernelDied

        if not call.cwd.is_dir():
            raise ToolError(f"The working folder {call.cwd} does not exist.")
        notes = []
        try:
            if self.process:
                await self.process.check_alive()
        except KernelDied as death:
            await self.stop(gently=False)
            notes.append(
                f"the kernel had died ({describe_exit(death.exit_code)}), and so this "
                "cell ran in a new one: earlier variables are gone"
            )
        process = self.process or await self._start(call)
        capture = self._capture = self._capture or Capture(call)
        capture.call, capture.shows_progress = call, True
        cell, succeeded = Cell(capture), False
        try:
            succeeded = await self._execute(process, call.cwd, code, timeout, cell)
        except KernelDied as death:
            await self.stop(gently=False)
            cell.notes.append(
                f"the kernel died ({describe_exit(death.exit_code)}); {VARIABLES_GONE}"
            )
        finally:
            if cell.images_left_out:
                cell.notes.append(f"{cell.images_left_out} more images are not shown")
            text = call.output_so_far = with_notes(capture.finish(), *notes, *cell.notes)
            self._listen_quietly(call)
        return Result(text, tuple(cell.images), "done" if succeeded else "failed")

    async def _execute(
        self, process: "KernelProcess", cwd: Path, code: str, timeout: float, cell: Cell
    ) -> bool:
        if cwd != self._cwd:
            process.submit(f"__import__('os').chdir({bytes(cwd)!r})", silent=True)
            self._cwd = cwd
        # A task of its own, so that no message is lost when we stop waiting in order to interrupt.
        running = asyncio.create_task(process.wait(process.submit(code), cell.receive))
        try:
            reply = await asyncio.wait_for(asyncio.shield(running), timeout)
        except TimeoutError:
            cell.notes.append(f"the cell was still running after {timeout:g} s")
            await self._interrupt(process, running, cell)
            return False
        except asyncio.CancelledError:
            await self._interrupt(process, running, cell)
            raise
        for payload in reply.get("payload", ()):
            cell.receive(payload)  # The help that `name?` asks for.
            if payload["source"] == "ask_exit" and not payload.get("keepkernel"):
                await self.stop(gently=True)
                cell.notes.append(f"the kernel exited; {VARIABLES_GONE}")
        return reply.get("status") == "ok"

    async def _interrupt(
        self, process: "KernelProcess", running: asyncio.Task[Json], cell: Cell
    ) -> None:
        try:
            for _ in range(INTERRUPTS):
                if not running.done():
                    await process.interrupt()
                    await asyncio.wait([running], timeout=1)
        finally:
            if running.done() and not running.exception():
                cell.notes.append("it was interrupted; variables are kept")
            else:
                running.cancel()
                cell.notes.append(f"the kernel was ended to stop it; {VARIABLES_GONE}")
                await self.stop(gently=False)

    async def _start(self, call: Call) -> "KernelProcess":
        from core.local.kernel_process import KernelDied, KernelProcess

        start_up = Capture(call)
        process = self.process = KernelProcess(self._host, start_up.feed)
        try:
            await process.start()
        except BaseException as error:
            await self.stop(gently=False)
            if isinstance(error, RuntimeError | KernelDied):
                raise ToolError(f"The kernel did not start: {error}\n{start_up.finish()}") from None
            raise
        self._listen_quietly(call)
        return process

    def _listen_quietly(self, call: Call) -> None:
        self._capture = Capture(call)
        self._capture.shows_progress = False
        if self.process:
            self.process.output.sink = self._capture.feed

    async def stop(self, gently: bool) -> None:
        process, self.process, self._cwd = self.process, None, None
        if process:
            await asyncio.shield(process.stop(gently))

    async def aclose(self) -> None:
        await self.stop(gently=True)


def _check(host: Host) -> str:
    _load()
    from importlib.metadata import PackageNotFoundError, version

    from core.local.kernel_process import is_encrypted

    try:
        kernel = f"ipykernel {version('ipykernel')}"
    except PackageNotFoundError:
        raise ToolError("ipykernel is not installed. Run: pip install ipykernel") from None
    return f"{kernel}, {'encrypted' if is_encrypted() else 'not encrypted'}"


@tool(check=_check)
async def python(
    call: Call,
    code: str,
    timeout: Annotated[Seconds, "Seconds before the cell is interrupted."] = 60,
    restart: Annotated[bool, "Start a new kernel first, losing all variables."] = False,
) -> str | Result:
    """Run a cell in a persistent IPython kernel: variables and imports carry over between calls.
    Returns what it prints, its last value, and any plots. `%pip install NAME` adds a package.
    """
    kernel = call.host.resource(Kernel)
    if restart:
        await kernel.stop(gently=True)
        if not code.strip():
            return f"Restarted: {VARIABLES_GONE}."
    try:
        code.encode()
    except UnicodeEncodeError as error:
        raise ToolError(f"The code is not valid text: {error}") from None
    return await kernel.run(call, code, timeout)


TOOLS = [python]
