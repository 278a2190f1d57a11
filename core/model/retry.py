"""Waits between attempts at a request that failed for a passing reason."""

import asyncio
import random

from core import events
from core.claude import ModelError

PAUSES = (0.1, 0.5, 2, 5, 10)
LONGEST_PAUSE = 120


class Retries:
    def __init__(self, emit: events.Emit) -> None:
        self._emit = emit
        self._pauses = iter(PAUSES)

    async def wait(self, error: ModelError) -> None:
        """Return when it is time to try again, or raise if that is not worth doing."""
        cause = str(error).rstrip(".")
        if error.retry_after > LONGEST_PAUSE:
            raise ModelError("fatal", f"{cause}. It asks for a wait of {error.retry_after:.0f} s.")
        pause = next(self._pauses, None)
        if pause is None:
            raise ModelError("fatal", f"{cause}. Gave up after {len(PAUSES) + 1} attempts.")
        # Jitter keeps a fleet that shares one rate limit from retrying in step.
        pause = max(pause * random.uniform(0.7, 1), error.retry_after)
        self._emit(events.Notice(f"{cause}. Trying again in {pause:.1f} s.", "warning"))
        await asyncio.sleep(pause)
