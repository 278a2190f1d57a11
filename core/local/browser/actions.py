"""What each browser tool does with a running session."""

import asyncio
import contextlib
import re

from playwright.async_api import Error
from playwright.async_api import TimeoutError as TimedOut

from core.local.browser import forms, parts, scripts
from core.local.browser.reading import matches
from core.local.browser.session import LOAD_SECONDS, SETTLE_SECONDS, Session
from core.toolspec import Call, ToolError

WHOLE_PAGE = ("body", "html", ":root")


async def navigate(session: Session, url: str) -> str:
    session.events.statuses.pop(session.page, None)  # about: and data: make no request.
    try:
        await session.page.goto(url, wait_until="commit")
    except TimedOut:
        try:
            await session.stop_loading()
        except Error:  # The server has answered, but the old page is frozen and will not leave.
            await session.replace_tab()
            return await navigate(session, url)
        raise ToolError(f"{url} did not answer in {LOAD_SECONDS} s.") from None
    except Error as error:
        if "Download is starting" in error.message:
            await session.await_download()
            return "The address is a download, so the tab has not changed."
        if "interrupted by another navigation" not in error.message:
            await _await_error_page(session, error)
            raise
        session.events.note("Another navigation came in between, so check the URL.")
    return await session.report()


async def _await_error_page(session: Session, error: Error) -> None:
    """Chromium's error page is on its way, and would interrupt the next call."""
    if re.search(r"net::ERR_(?!ABORTED)", error.message):
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(session.events.error_page_shown.wait(), SETTLE_SECONDS)
    if status := session.events.statuses.get(session.page):
        session.events.note(status)


async def back(session: Session, tab: int | None) -> str:
    tabs = session.context.pages
    if tab:
        if tab > len(tabs):
            raise ToolError(f"There is no tab {tab}; the last is {len(tabs)}.")
        session.page = tabs[tab - 1]
    elif await session.has_history():
        try:
            await session.page.go_back(wait_until="commit")
        except Error as error:
            await _await_error_page(session, error)
            if "ERR_CACHE_MISS" not in error.message:
                raise
            raise ToolError(
                "That page was the answer to a form, which was not sent again. Go back once more."
            ) from None
    elif len(tabs) > 1 and session.page is not tabs[0]:
        await session.close_tab()
        session.events.note("The tab had no earlier page, so it was closed.")
    else:
        raise ToolError("There is no earlier page.")
    return await session.report()


async def click(session: Session, selector: str) -> str:
    _, element = await session.reader.one(session.page, selector)
    try:
        await element.click(no_wait_after=True)  # Or a slow page would look like a failed click.
    except Error:
        if not session.page.is_closed() or not await session.answers():
            raise
    return await session.report(changes_only=True)


async def fill(session: Session, call: Call, selector: str, values: list[str], submit: bool) -> str:
    chooser = session.events.chooser
    if selector == "file-chooser" and chooser and chooser.page is session.page:
        element = chooser.element
    else:
        _, found = await session.reader.one(session.page, selector)
        element = (await found.evaluate_handle(scripts.FIELD)).as_element() or found
    if not await forms.fill(call, element, values):
        session.events.note(
            "The field does not hold exactly that value: the page cut or reformatted it."
            + " It was not submitted." * submit
        )
    elif submit:
        await element.press("Enter", no_wait_after=True)
    return await session.report(changes_only=True)


async def extract(
    session: Session, selector: str, limit: int, part: int, attribute: str | None, scroll: bool
) -> str:
    if scroll:
        found, _ = await matches(session.page, selector, limit)
        in_first_frame = [element for frame, element in found if frame is found[0][0]]
        await in_first_frame[-1].evaluate(scripts.SCROLL)
        await session.settle()
        session.reading = None
    whole = selector.strip() in WHOLE_PAGE and not attribute
    key = "body" if whole else (selector, limit, attribute)
    # Later parts come from the same reading, or a page that moves would lose or repeat lines.
    if part > 1 and session.reading and session.reading[0] == key:
        text = session.reading[1]
    elif whole:
        text = await session.read_page()
    else:
        found, count = await matches(session.page, selector, limit)
        texts = await session.reader.texts(found, attribute)
        if count > 1:
            texts = [_tally(len(texts), count, "matches")] + [
                f"[{number}] {text}" for number, text in enumerate(texts, 1)
            ]
        text = session.remember(key, "\n".join(texts) or "(The element has no text.)")
    if whole:
        return f"{await session.heading()}\n\n{parts.show(text, part)}"
    return parts.show(text, part, "the same arguments")


async def links(session: Session, contains: str, limit: int) -> str:
    everything = await session.reader.links(session.page.main_frame)
    wanted = contains.casefold()
    distinct: dict[tuple[str, str], str] = {}
    # A visible link speaks for its hidden twins.
    for name, url, mark in everything:
        if wanted in f"{name}\n{url}".casefold() and "ref=" not in distinct.get((name, url), ""):
            distinct[name, url] = mark
    lines = [f"[{name[:200]}]{mark} {url}" for (name, url), mark in distinct.items()][:limit]
    return "\n".join([_tally(len(lines), len(distinct), "links"), *lines])


def _tally(shown: int, count: int, things: str) -> str:
    if shown == count:
        return f"{count:,} {things}."
    return f"The first {shown:,} of {count:,} {things}; raise limit for more."
