"""Starts the browser when it is needed, replaces it when it dies, and bounds every call."""

import asyncio
import contextlib
import re
import shutil
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path

from playwright.async_api import Error, Playwright, async_playwright

from core.local.browser import launch, scripts
from core.local.browser.events import Events
from core.local.browser.reading import Reader
from core.local.browser.session import Session
from core.toolspec import Call, Host, ToolError

CALL_SECONDS = 70.0
CLOSE_SECONDS = 5.0
OBSTACLES = re.compile(
    r"intercepts pointer events|is not (visible|enabled|stable|editable)|outside"
)
RESTARTED = "Chromium had stopped, so a new one was started. Its tabs and logins are gone."


class Browser:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._reader = Reader()
        self._playwright: Playwright | None = None
        self._folder: Path | None = None
        self._starting: asyncio.Task[Session] | None = None

    async def _start(self, events: Events) -> Session:
        launch.hide_secrets_from_driver(self._host)
        self._playwright = await async_playwright().start()
        self._folder = Path(tempfile.mkdtemp(prefix="researchmesh-"))
        try:
            context = await launch.launch(
                self._playwright, self._folder, sandbox=launch.can_sandbox()
            )
        except Error as error:
            if not launch.can_sandbox() or "sandboxing failed" not in error.message.lower():
                raise
            context = await launch.launch(self._playwright, self._folder, sandbox=False)
            events.note("This system does not allow Chromium's sandbox, so it runs without.")
        await context.add_init_script(scripts.WATCH)
        assert context.browser
        targets = await context.browser.new_browser_cdp_session()
        return Session(context, targets, events, self._reader, self._host.secrets)

    async def _session(self, call: Call) -> Session:
        events = Events(call.output_dir)
        if self._starting and self._starting.done() and not await self._is_running():
            if not self._starting.exception():
                events.note(RESTARTED)
            await self.aclose()
        self._starting = self._starting or asyncio.create_task(self._start(events))
        try:
            # A start that is abandoned half way would leave processes with no owner.
            return await asyncio.shield(self._starting)
        except Error as error:
            raise ToolError(f"Chromium did not start: {error.message[:1500]}") from None

    async def _is_running(self) -> bool:
        assert self._starting
        return not self._starting.exception() and await self._starting.result().answers()

    async def run(
        self, call: Call, work: Callable[[Session], Awaitable[str]], *, needs_page: bool
    ) -> str:
        session = await self._session(call)
        events = session.events
        events.output_dir = call.output_dir
        try:
            async with asyncio.timeout(CALL_SECONDS):
                await session.begin(needs_page=needs_page)
                text = await work(session)
            return "\n".join([*events.take_notes(), text])
        except asyncio.CancelledError:
            with contextlib.suppress(Error, TimeoutError):
                await asyncio.wait_for(session.stop_loading(), 1)
            call.output_so_far = "\n".join(events.take_notes())
            raise
        except TimeoutError:
            fault = "The page stopped answering, so its tab was closed."
            try:
                await asyncio.wait_for(session.close_tab(), CLOSE_SECONDS)
            except (Error, TimeoutError):
                session.alive = False
        except Error as error:
            running = await session.answers()
            fault = _explain(error) if running else "Chromium died. The next call starts a new one."
        except ToolError as error:
            fault = str(error)
        finally:
            events.dialog_answer = None
        raise ToolError("\n".join([*events.take_notes(), fault]))

    async def aclose(self) -> None:
        starting, self._starting = self._starting, None
        if starting:
            with contextlib.suppress(Error, ToolError):
                for download in (await starting).events.downloads:
                    download.cancel()
        playwright, self._playwright = self._playwright, None
        if playwright:
            await playwright.stop()  # The driver closes Chromium, and kills it if need be.
        folder, self._folder = self._folder, None
        if folder:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


def _explain(error: Error) -> str:
    """Playwright's first line, and from its log what stood in the way."""
    first, *log = error.message.splitlines() or [""]
    obstacles = [line.strip(" -") for line in log if OBSTACLES.search(line)]
    return " ".join([re.sub(r"^\w+\.\w+: (Error: )?", "", first), *obstacles[-1:]])[:1500]
