"""Short runs of the two endurance benchmarks."""

import subprocess
import sys

from bench.long_conversation import converse
from tests.support.environment import ROOT


def test_kills_lose_nothing_and_leave_conversations_that_go_on():
    command = [sys.executable, "-m", "bench.kills", "12"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "reported as finished" in run.stdout


async def test_a_long_conversation_with_screenshots_goes_through_both_compactions(
    api, tmp_path, rejections
):
    transcript = await converse(api, tmp_path, steps=300, window=28_000)
    summaries = [entry.content[0]["type"] for entry in transcript if entry.kind == "summary"]
    assert summaries.count("compaction") >= 2
    assert summaries.count("text") >= 2
    assert len(rejections()) == 2  # Each model's first overflow tells it the window.
