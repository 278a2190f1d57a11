"""What saving and resuming cost, and whether each request repeats the one before.

python -m bench.conversations
"""

import asyncio
import itertools
import os
import statistics
import tempfile
import time
from unittest import mock

from bench.measure import heading, median_ms, row
from core import events
from core.claude import Claude
from core.toolspec import Result
from tests.loop.rig import Rig, here, repeats_prefix
from tests.scripted_api import Reply, ScriptedApi, thinking
from tests.support.environment import isolated_environment

MODEL = "claude-sonnet-5-5"


def save_a_step(conversation, number):
    """Every write that the loop makes for a reply with one call and a 2 KB result."""
    call = {"type": "tool_use", "id": f"t{number}", "name": "bash", "input": {"command": "ls"}}
    start = time.perf_counter()
    with conversation.transaction():
        conversation.add_reply([{"type": "text", "text": "Looking. " * 30}, call])
        conversation.record_usage(events.Usage(MODEL, 10, 100, 5000, 600), 5710)
    conversation.start_call(call)
    conversation.finish_call(call["id"], Result("a line of output\n" * 120))
    conversation.close_step()
    return (time.perf_counter() - start) * 1000


async def measure(api, folder):
    rig = Rig(folder, Claude())
    api.script(*[Reply(thinking("Hm."), "Looking.", here("look"))] * 49, "Done.")
    assert (await rig.begin()).answer == "Done."
    repeated = sum(repeats_prefix(*pair) for pair in itertools.pairwise(api.requests))
    times = [save_a_step(rig.conversation, number) for number in range(950)]
    prefix = rig.claude.dialect(MODEL, True).prefix("", tuple(rig.tools))

    def resume():
        rig.reopen()
        assert len(rig.conversation.messages(prefix)) == 2000

    heading("Conversations")
    row("Saving a step, median", statistics.median(times), "ms", "target 1 ms")
    row("Saving a step, mean with checkpoints", statistics.mean(times), "ms", "target 1 ms")
    row("Resuming 2,000 messages", await median_ms(resume), "ms", "target 200 ms")
    row("Of 49 later requests, repeating the last byte for byte", repeated, "requests", "all")
    rig.db.close()
    await rig.claude.aclose()


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedApi() as api,
        mock.patch.dict(os.environ, isolated_environment(folder, api.url), clear=True),
    ):
        asyncio.run(measure(api, folder))
