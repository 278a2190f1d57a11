"""One running Chromium: its tabs, and waiting until a page has reacted."""

import asyncio
import contextlib
from typing import Any

from playwright.async_api import BrowserContext, CDPSession, Error, Frame, Page

from core.local.browser import parts, scripts
from core.local.browser.events import Events, page_of
from core.local.browser.reading import FRAME_SECONDS, Reader
from core.secrets import Secrets
from core.toolspec import ToolError

ACT_SECONDS = 5  # For an element to become visible, still and uncovered.
LOAD_SECONDS = 30
SETTLE_SECONDS = 4
FROZEN_SECONDS = 20
DOWNLOAD_SECONDS = 20  # After that it goes on in the background.
POLL_SECONDS = 0.02
MOST_TABS = 20


class Session:
    def __init__(
        self,
        context: BrowserContext,
        targets: CDPSession,
        events: Events,
        reader: Reader,
        secrets: Secrets,
    ) -> None:
        self.context, self.events, self.reader = context, events, reader
        self._targets, self._secrets = targets, secrets
        self.page = context.pages[0]
        self.alive = True
        self.reading: tuple[object, str] | None = None  # What later parts are cut from.
        self._shown: tuple[Page, str, str] | None = None
        self._opened: list[Page] = []
        self._crashed: set[Page] = set()
        context.set_default_timeout(ACT_SECONDS * 1000)
        context.set_default_navigation_timeout(LOAD_SECONDS * 1000)
        context.on("close", lambda _: setattr(self, "alive", False))
        context.on("page", self._on_page)
        context.on("dialog", events.on_dialog)
        context.on("request", events.on_request)
        context.on("response", events.on_response)
        context.on("requestfinished", events.on_finished)
        context.on("requestfailed", events.on_failed)
        self._watch(self.page)

    def _watch(self, page: Page) -> None:
        self.events.watch(page)
        page.on("crash", lambda page: self._crashed.add(page))

    def _on_page(self, page: Page) -> None:
        self._watch(page)
        self._opened.append(page)

    async def answers(self) -> bool:
        """Whether Chromium is running. Word of its death takes a while to arrive by itself."""
        with contextlib.suppress(Error, TimeoutError):
            if self.alive:
                await asyncio.wait_for(self._targets.send("Browser.getVersion"), ACT_SECONDS)
                return True
        return False

    async def close_tab(self) -> None:
        """Close the current tab and go to the one that opened it, or else the newest."""
        closing, opener = self.page, await self.page.opener()
        others = [page for page in self.context.pages if page is not closing]
        self.page = opener or (others[-1] if others else await self.context.new_page())
        self._opened.clear()
        self.events.statuses.pop(closing, None)
        await closing.close()

    async def replace_tab(self) -> None:
        frozen, self.page = self.page, await self.context.new_page()
        self._opened.clear()
        await frozen.close()
        self.events.note("The last page had frozen, so its tab was replaced.")

    async def begin(self, *, needs_page: bool) -> None:
        self.events.begin()
        if self.page in self._crashed or self.page.is_closed():
            await self.close_tab()
            if needs_page:
                raise ToolError(f"The tab has closed or crashed. The current one: {self.page.url}")
        if needs_page and self.page.url == "about:blank" and len(self.context.pages) == 1:
            raise ToolError("No page is open. Use browser_navigate first.")

    async def _command(self, method: str) -> dict[str, Any]:
        session = await self.context.new_cdp_session(self.page)
        return await session.send(method)

    async def stop_loading(self) -> None:
        await self._command("Page.stopLoading")

    async def has_history(self) -> bool:
        history = await self._command("Page.getNavigationHistory")
        earlier = history["entries"][: history["currentIndex"]]
        return any(entry["url"] != "about:blank" for entry in earlier)

    async def await_download(self) -> None:
        """Chromium gives up a navigation a moment before it announces the download."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.events.download_began.wait(), SETTLE_SECONDS)
        if self.events.downloads:
            await asyncio.wait(list(self.events.downloads), timeout=DOWNLOAD_SECONDS)

    async def _follow_tabs(self) -> None:
        if self.page.is_closed():
            self.events.note("The tab closed itself.")
            await self.close_tab()
        opened, self._opened = [page for page in self._opened if not page.is_closed()], []
        if opened:
            self.page = opened[-1]
            self.events.note("A new tab opened and is now the current one.")
        for page in [page for page in self.context.pages if page is not self.page][:-MOST_TABS]:
            self.events.note(f"An old tab was closed to make room: {page.url[:200]}")
            await page.close()

    def _is_loading(self) -> bool:
        return any(page_of(request) is self.page for request in self.events.requests)

    async def _is_idle(self) -> bool:
        frames = [frame for frame in self.page.frames if frame.parent_frame and frame.url]
        try:
            async with asyncio.timeout(FROZEN_SECONDS):
                states = await asyncio.gather(
                    self.page.evaluate(scripts.STATE), *map(_state_of, frames)
                )
        except TimeoutError:
            if self._is_loading():  # No script runs while the next page is on its way.
                return False
            raise
        except Error as error:
            if self.page.is_closed() or "context was destroyed" in error.message:
                return False
            raise
        self.events.download_likely |= "saving" in states
        # Chromium knows of a new tab well before Playwright announces it.
        targets = (await self._targets.send("Target.getTargets"))["targetInfos"]
        coming = sum(target["type"] == "page" for target in targets) > len(self.context.pages)
        return set(states) == {"idle"} and not (coming or self._opened or self.events.requests)

    async def settle(self) -> None:
        """Wait for the timers, requests, tabs and downloads that an action set off."""
        clock = asyncio.get_running_loop().time
        start = clock()
        while True:
            await self._follow_tabs()
            if self._is_loading():
                if clock() > start + LOAD_SECONDS:
                    await self.stop_loading()
                    self.events.note(f"Loading was stopped after {LOAD_SECONDS} s.")
                    break
            elif await self._is_idle():
                break
            elif clock() > start + SETTLE_SECONDS:
                self.events.note("The page was still busy, so more may appear.")
                break
            await asyncio.sleep(POLL_SECONDS)
        if self.events.download_likely or self.events.download_began.is_set():
            await self.await_download()
        await self._follow_tabs()

    async def read_page(self) -> str:
        try:
            text = await self.reader.text(self.page.main_frame)
        except Error as error:
            if "context was destroyed" not in error.message:
                raise
            await self.settle()
            text = await self.reader.text(self.page.main_frame)
        self._shown = self.page, self.page.url, self.remember("body", text)
        return self._shown[2]

    def remember(self, key: object, text: str) -> str:
        # Masked here, because a secret that is cut in two by a part's end would not be.
        self.reading = key, self._secrets.mask(text)
        return self.reading[1]

    async def heading(self) -> str:
        page, tabs = self.page, self.context.pages
        lines = [f"Page: {(await page.title())[:300]}", f"URL: {page.url[:2000]}"]
        lines += filter(None, [self.events.statuses.get(page)])
        if len(tabs) > 1:
            lines.append("Tabs (browser_back with tab=N switches):")
            lines += [
                f"{n}. {tab.url[:150]}{' (current)' * (tab is page)}"
                for n, tab in enumerate(tabs, 1)
            ]
        return "\n".join(lines)

    async def report(self, *, changes_only: bool = False) -> str:
        await self.settle()
        if self.page.url.startswith("chrome-error:"):
            failure = self.events.failures.pop(self.page, "the page")
            status = self.events.statuses.get(self.page) or "No page came"
            raise ToolError(f"{status}: could not load {failure}. browser_back returns.")
        before = self._shown
        text, heading = await asyncio.gather(self.read_page(), self.heading())
        if changes_only and before and before[:2] == (self.page, self.page.url):
            return f"{heading}\n\n{parts.changes(before[2], text)}"
        return f"{heading}\n\n{parts.show(text)}"


async def _state_of(frame: Frame) -> str:
    with contextlib.suppress(Error, TimeoutError):
        return str(await asyncio.wait_for(frame.evaluate(scripts.STATE), FRAME_SECONDS))
    return "idle"
