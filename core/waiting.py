"""Waiting until a condition holds."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class Signal:
    """Whoever changes some state calls `notify`; those waiting on it look again."""

    def __init__(self) -> None:
        self.on_notify: Callable[[], None] = lambda: None
        self._waiting: set[asyncio.Event] = set()

    def notify(self) -> None:
        self.on_notify()
        for changed in self._waiting:
            changed.set()

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Whether the condition came true in time."""
        # Not asyncio.timeout: before Python 3.11.3 it misfires in a task that was once cancelled,
        # and this is how such a task waits for its workers to stop.
        changed, expired = asyncio.Event(), asyncio.Event()

        def expire() -> None:
            expired.set()
            changed.set()

        timer = None if timeout is None else asyncio.get_running_loop().call_later(timeout, expire)
        self._waiting.add(changed)
        try:
            while not (holds := bool(condition())) and not expired.is_set():
                changed.clear()
                await changed.wait()
        finally:
            self._waiting.remove(changed)
            if timer:
                timer.cancel()
        return holds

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
