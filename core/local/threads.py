"""Runs blocking file work off the event loop, in a way that a cancel really stops."""

import asyncio
import contextlib
import threading
from collections.abc import Callable

from core.toolspec import Call, Result

Checkpoint = Callable[[], None]  # Raises Stopped once the call has been cancelled.
STOP_SECONDS = 5  # A thread stuck on a dead network mount must not hold up the cancel.


class Stopped(Exception):
    pass


async def in_thread(call: Call, work: Callable[[Checkpoint], str | Result]) -> str | Result:
    """If a cancel comes too late to stop `work`, the model is shown what it did."""
    cancelled = threading.Event()

    def checkpoint() -> None:
        if cancelled.is_set():
            raise Stopped

    running = asyncio.get_running_loop().run_in_executor(None, work, checkpoint)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        cancelled.set()
        with contextlib.suppress(Exception):
            result = await asyncio.wait_for(running, STOP_SECONDS)
            call.output_so_far = result if isinstance(result, str) else result.text
        raise
