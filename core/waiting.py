"""Waiting until a condition holds."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Signal:
    """Whoever changes some state calls `notify`; those waiting on it look again."""

    def __init__(self) -> None:
        self.on_notify: Callable[[], None] = lambda: None
        self._changed = asyncio.Event()

    def notify(self) -> None:
        self.on_notify()
        self._changed.set()
        self._changed = asyncio.Event()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Whether the condition came true in time."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not condition():
                    await self._changed.wait()
        return bool(condition())

    async def unless(
        self, condition: Callable[[], object], work: Coroutine[Any, Any, T]
    ) -> T | None:
        """The result of `work`, or None if the condition came true first and it was cancelled."""
        task = asyncio.create_task(work)
        task.add_done_callback(lambda _: self.notify())
        try:
            await self.until(lambda: task.done() or condition())
        finally:
            if task.cancel():
                await asyncio.wait([task])
        return None if task.cancelled() else task.result()
