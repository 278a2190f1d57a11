"""A scripted conversation with screenshots, long enough for several compactions.

python -m bench.long_conversation [STEPS]
"""

import asyncio
import itertools
import os
import sys
import tempfile
import time
from unittest import mock

from bench.measure import heading, row
from core.claude import Claude
from core.store import archive
from tests.loop.rig import Rig, here, there
from tests.scripted_api import Reply, ScriptedApi, computer_call, thinking
from tests.support.environment import isolated_environment

STEPS_A_TURN = 50
MODELS = ("claude-sonnet-5-5", "claude-haiku-4-5")  # The API's compaction, then a written summary.


async def converse(api, folder, steps, window):
    """Returns the transcript."""
    numbers = itertools.count(1)

    def respond(request):
        if not request.tools:
            return "A summary."
        if (number := next(numbers)) % STEPS_A_TURN == 0:
            return "Done."
        work = (here, there)[number % 2](f"step {number}", text="some output ", times=100)
        return Reply(thinking("Hm."), computer_call("screenshot") if number % 3 == 0 else work)

    api.respond, api.context_window, api.keep_requests = respond, window, False
    rig, turns = Rig(folder, Claude()), steps // STEPS_A_TURN
    try:
        for turn in range(turns):
            if turn in (0, turns // 2):
                rig.conversation.choose_model(MODELS[bool(turn)])
            ending = await rig.begin(f"Turn {turn}.")
            assert ending.status == "done", ending
            rig.reopen()
        assert len(rig.ran) == steps - turns
        assert all("too long" in rejection for rejection in api.rejections), api.rejections
        return archive.transcript(rig.db, rig.conversation.id)
    finally:
        rig.db.close()
        await rig.claude.aclose()


def main(steps):
    with (
        tempfile.TemporaryDirectory() as folder,
        ScriptedApi() as api,
        mock.patch.dict(os.environ, isolated_environment(folder, api.url), clear=True),
    ):
        start = time.perf_counter()
        transcript = asyncio.run(converse(api, folder, steps, window=200_000))
        seconds = time.perf_counter() - start
    heading(f"{steps:,} steps, a third of them screenshots, in a 200,000-token window")
    row("Compactions", sum(entry.kind == "summary" for entry in transcript), "times")
    row("Requests rejected as too long, all recovered", len(api.rejections), "requests")
    row("A step, the scripted API's share included", seconds / steps * 1000, "ms")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
