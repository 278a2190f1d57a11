"""Turns pages into text with references, and references and selectors into elements."""

import asyncio
import contextlib
import itertools
import re
from typing import Any

from playwright.async_api import ElementHandle, Error, Frame, Page

from core.local.browser import scripts
from core.toolspec import ToolError

APPEAR_SECONDS = 3  # For a selector to match.
FRAME_SECONDS = 3  # A frame that is frozen or not yet loaded never answers.
POLL_SECONDS = 0.05
REFERENCE = re.compile(r"\s*\[?(?:(?:aria-)?ref=)?((f\d+)?e\d+)\]?\s*")

Found = tuple[Frame, ElementHandle]


class Reader:
    """No reference is given out twice, so an old one cannot hit another page's element."""

    def __init__(self) -> None:
        self._next = 1
        self._frame_numbers = itertools.count(1)

    async def _read(self, frame: Frame, job: str, **options: Any) -> list[Any]:
        prefix = f"f{next(self._frame_numbers)}e" if frame.parent_frame else "e"
        answer = await frame.evaluate(
            scripts.READ, {"job": job, "prefix": prefix, "next": self._next, **options}
        )
        if answer["found"] is None:
            raise ToolError("The text is over 20 million characters. Extract a part by selector.")
        if answer["prefix"] == "e":
            self._next = max(self._next, answer["next"])
        return list(answer["found"])

    async def _inside(self, parent: Frame, reference: str, read: Any) -> Any:
        with contextlib.suppress(Error, TimeoutError):
            async with asyncio.timeout(FRAME_SECONDS):
                holder = await _referenced(parent, reference)
                if holder and (frame := await holder.content_frame()):
                    return await read(frame)
        return None

    async def _with_frames(self, frame: Frame, text: str) -> str:
        pieces = text.split("\0")
        inner = await asyncio.gather(*(self._inside(frame, r, self.text) for r in pieces[1::2]))
        pieces[1::2] = [
            "[frame that did not load]" if part is None else part and f"[frame]\n{part}\n[/frame]"
            for part in inner
        ]
        return "".join(pieces)

    async def text(self, frame: Frame) -> str:
        return await self._with_frames(frame, "".join(await self._read(frame, "text")))

    async def texts(self, found: list[Found], attribute: str | None) -> list[str]:
        texts = []
        for frame, group in itertools.groupby(found, lambda match: match[0]):
            roots = [element for _, element in group]
            for text in await self._read(frame, "text", roots=roots, attribute=attribute):
                texts.append(await self._with_frames(frame, text))
        return texts

    async def describe(self, frame: Frame, element: ElementHandle) -> str:
        return str((await self._read(frame, "field", roots=[element]))[0])

    async def links(self, frame: Frame) -> list[list[str]]:
        """The name, address and reference of each."""
        found = await self._read(frame, "links")
        frames = [entry for entry in found if isinstance(entry, str)]
        inner = await asyncio.gather(*(self._inside(frame, r, self.links) for r in frames))
        inside = dict(zip(frames, inner, strict=True))
        return [
            link
            for entry in found
            for link in ((inside[entry] or []) if isinstance(entry, str) else [entry])
        ]

    async def one(self, page: Page, selector: str) -> Found:
        """The one element meant. Hidden matches count only when no visible one does."""
        found, count = await matches(page, selector, 10)
        if count > 1:
            with contextlib.suppress(ToolError):
                found, count = await matches(page, f"{selector} >> visible=true", 10, patience=0)
        if count > 1:
            choices = [await self.describe(*match) for match in found]
            raise ToolError(
                f"{selector} matches {count} elements, so none was used. Give one's ref:\n"
                + "\n".join(choices)
            )
        return found[0]


async def _referenced(frame: Frame, reference: str) -> ElementHandle | None:
    element = (await frame.evaluate_handle(scripts.FIND, reference)).as_element()
    return element if element and await element.evaluate("e => e.isConnected") else None


async def _matches_in(frame: Frame, selector: str, limit: int) -> tuple[list[Found], int]:
    if reference := REFERENCE.fullmatch(selector):
        if bool(reference[2]) != bool(frame.parent_frame):
            return [], 0
        element = await _referenced(frame, reference[1])
        return ([(frame, element)], 1) if element else ([], 0)
    locator = frame.locator(selector)
    count = await locator.count()
    if count > 10 * limit:  # A handle for each of thousands of matches takes seconds.
        groups = await asyncio.gather(*(locator.nth(n).element_handles() for n in range(limit)))
        elements = [element for group in groups for element in group]
    else:
        elements = await locator.element_handles() if count else []
    return [(frame, element) for element in elements], count


async def _matches_in_child(frame: Frame, selector: str, limit: int) -> tuple[list[Found], int]:
    with contextlib.suppress(Error, TimeoutError):
        if frame.url:  # A lazy frame has none until it is scrolled to.
            return await asyncio.wait_for(_matches_in(frame, selector, limit), FRAME_SECONDS)
    return [], 0


async def matches(
    page: Page, selector: str, limit: int, patience: float | None = None
) -> tuple[list[Found], int]:
    """The first `limit` matches in all frames, and how many there are."""
    clock = asyncio.get_running_loop().time
    deadline = clock() + (APPEAR_SECONDS if patience is None else patience)
    while True:
        answers = await asyncio.gather(
            _matches_in(page.main_frame, selector, limit),
            *(_matches_in_child(f, selector, limit) for f in page.frames if f.parent_frame),
        )
        if found := [match for group, _ in answers for match in group]:
            return found[:limit], sum(count for _, count in answers)
        if REFERENCE.fullmatch(selector):
            raise ToolError(
                f'{selector} is not on the page any more. Use browser_extract with "body" to get '
                "the current refs."
            )
        if clock() >= deadline:
            raise ToolError(f"Nothing matches {selector} on {page.url}.")
        await asyncio.sleep(POLL_SECONDS)
