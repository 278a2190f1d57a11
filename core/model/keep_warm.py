"""Keeps the prompt cache alive while a long call runs, for as long as that pays."""

import asyncio
from collections.abc import Callable

from core import events
from core.claude import Claude, ModelError
from core.model.dialect import Dialect
from core.toolspec import Json

INTERVAL = 270  # The cache lasts 300 s from its last read.
# A refresh costs at most 0.1 of the input price and a rewrite 1.25, so the twelfth is a loss.
MOST_REFRESHES = 11


async def keep_warm(
    claude: Claude,
    dialect: Dialect,
    body: Json,
    record: Callable[[events.Usage], None],
) -> None:
    """Start it as `body` is sent, and cancel it before the next request."""
    if "cache_control" not in body or not dialect.model.priced_cache:
        return
    if body.get("thinking", {}).get("type") == "enabled":
        return  # A thinking budget must be below max_tokens, which a refresh sets to 0.
    loop = asyncio.get_running_loop()
    sent_at = loop.time()
    for count in range(1, MOST_REFRESHES + 1):
        await asyncio.sleep(sent_at + count * INTERVAL - loop.time())
        if not dialect.allows("cache refresh"):
            return
        try:
            usage = (await claude.refresh_cache(body)).usage(dialect.model_id)
        except ModelError as error:
            if error.failure == "rejected":
                dialect.reject("cache refresh")
            return
        if usage:
            record(usage)
        if not usage or not usage.cache_read:
            return  # It had lapsed, as after a suspend, or is too short to be cached.
