"""The browser tools: one headless Chromium that lives between calls."""

import asyncio
import importlib
import re
import sys
from typing import Annotated, Any

from pydantic import Field

from core.local.browser import launch
from core.local.sidecar import installed
from core.toolspec import Call, ToolError, tool

Selector = Annotated[str, Field(min_length=1), "A ref such as e12, or CSS, or text=Words."]
Accept = Annotated[bool, "Answer OK to a confirm or prompt dialog. Otherwise it is dismissed."]
Limit = Annotated[int, Field(ge=1, le=5000)]

ACTIONS = "core.local.browser.actions"
LOCAL_HOST = re.compile(r"(localhost|[\d.]+|\[[\da-f:]+\]|[\w-]+(?=:\d))(:\d+)?([/?#]|$)", re.I)


def _load() -> None:
    installed("playwright")
    importlib.import_module("core.local.browser.owner")
    importlib.import_module(ACTIONS)


async def _act(call: Call, action: str, *arguments: Any, answer: str | None = None) -> str:
    if not hasattr(sys.modules.get(ACTIONS), action):
        await asyncio.to_thread(_load)
    from core.local.browser import actions
    from core.local.browser.owner import Browser
    from core.local.browser.session import Session

    async def work(session: Session) -> str:
        session.events.dialog_answer = answer
        return str(await getattr(actions, action)(session, *arguments))

    return await call.host.resource(Browser).run(call, work, needs_page=action != "navigate")


def _address(call: Call, url: str) -> str:
    url = url.strip()
    if re.match(r"(?i)(https?|file)://|(data|about):", url):
        return url
    if url.startswith(("/", "./", "../", "~")):
        return call.path(url).as_uri()
    if LOCAL_HOST.match(url):
        return f"http://{url}"
    if re.match(r"[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)", url):
        # report.html is a file if there is one, although it looks like a host.
        is_file = url.endswith((".html", ".htm")) and call.path(url).is_file()
        return call.path(url).as_uri() if is_file else f"https://{url}"
    raise ToolError(f"{url!r} is not an http, https or file address.")


@tool(check=launch.check)
async def browser_navigate(call: Call, url: str) -> str:
    """Open a URL in a headless browser that runs JavaScript and keeps logins between calls.
    Returns the page as text, with a [ref=e12] on whatever can be clicked or filled."""
    return await _act(call, "navigate", _address(call, url))


@tool(check=launch.check)
async def browser_links(
    call: Call,
    contains: Annotated[str, "Only links with this in their text or URL."] = "",
    limit: Limit = 50,
) -> str:
    """List the current page's links with their URLs."""
    return await _act(call, "links", contains, limit)


@tool(check=launch.check)
async def browser_click(
    call: Call,
    selector: Selector,
    accept_dialog: Accept = False,
    dialog_text: Annotated[str | None, "The answer to a prompt dialog."] = None,
) -> str:
    """Click an element. Returns the new page or what changed, and any dialog, tab or download."""
    answer = "" if accept_dialog and dialog_text is None else dialog_text
    return await _act(call, "click", selector, answer=answer)


@tool(check=launch.check)
async def browser_fill(
    call: Call,
    selector: Selector,
    value: Annotated[
        str | list[str],
        'Text; an option of a select; "true" or "false" for a checkbox or radio button; or the '
        "path of a file to upload. A list gives several options or files.",
    ],
    submit: Annotated[bool, "Press Enter afterwards."] = False,
    accept_dialog: Accept = False,
) -> str:
    """Set a form field, replacing what it held."""
    values = [value] if isinstance(value, str) else value
    answer = "" if accept_dialog else None
    return await _act(call, "fill", call, selector, values, submit, answer=answer)


@tool(check=launch.check)
async def browser_extract(
    call: Call,
    selector: Selector,
    limit: Limit = 20,
    part: Annotated[int, Field(ge=1), "Which part of a long text."] = 1,
    attribute: Annotated[str | None, "Return this attribute instead of the text."] = None,
    scroll: Annotated[bool, "Scroll to its end first, so that the page loads more."] = False,
) -> str:
    """Read the elements that match, in every frame. "body" reads the whole page again."""
    return await _act(call, "extract", selector, limit, part, attribute, scroll)


@tool(check=launch.check)
async def browser_back(
    call: Call, tab: Annotated[int | None, Field(ge=1), "Switch to this tab instead."] = None
) -> str:
    """Go to the previous page. A new tab that has none is closed."""
    return await _act(call, "back", tab)


TOOLS = [
    browser_navigate,
    browser_links,
    browser_click,
    browser_fill,
    browser_extract,
    browser_back,
]
