"""Kills a working router with SIGKILL at seeded moments, and checks what a resume finds.

python -m bench.kills [KILLS]
"""

import asyncio
import collections
import itertools
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import core.fleet.fleet  # noqa: F401  Loaded once here, instead of by each forked router.
from bench.measure import heading, row
from core import events
from core.config import ConfigFile
from core.store import archive
from core.terminal.session import Session
from tests.scripted_api import Reply, ScriptedApi, call, text, thinking
from tests.support.environment import isolated_environment
from tests.support.programs import write_config
from tests.support.servers import read_log, toy_http
from tests.support.waiting import wait_for

KILLS_A_CONVERSATION = 10
LAST_WORDS = "Are you still there?"


class Model:
    """Gives each call a label, which the call leaves behind when it really runs."""

    def __init__(self):
        self.random = random.Random(0)
        self.labels = (f"call-{number}." for number in itertools.count())

    def __call__(self, request):
        if request.user_text.endswith(LAST_WORDS) or self.random.random() < 0.25:
            return "Yes."
        calls = [self.one_call() for _ in range(self.random.randint(1, 3))]
        return Reply(thinking("Hm."), *calls, text(f"Sent {next(self.labels)}", seconds=0.01))

    def one_call(self):
        label = next(self.labels)
        if self.random.random() < 0.5:
            return call("far__delegate", {"task": f"sleep 0.005 {label}"})
        return call("bash", {"command": f"echo {label} >> effects; echo did: {label}"})


def open_session(show, resume):
    return Session(ConfigFile(Path("config.toml")), show, None, attended=True, resume=resume)


async def work_until_killed(resume, journal):
    """Writes to `journal` each thing that the user has been shown as having happened."""
    numbers, streamed = itertools.count(), []

    def note(words):
        os.write(journal, f"{words}\n".encode())

    def show(event):
        match event:
            case events.Text(piece):
                streamed.append(piece)
            case events.ReplyEnded():
                note("".join(streamed))
                streamed.clear()
            case events.CallFinished(_, "done", result):
                note(result.splitlines()[0])
            case events.CallStarted() if next(numbers) % 4 == 0:
                session.router.conversation.hold(typed := f"typed-{os.getpid()}-{next(numbers)}.")
                note(typed)

    session = open_session(show, resume)
    for turn in itertools.count():
        await session.execute("/compact" if turn % 3 == 1 else "Work.")


def kill_a_router(api, resume, chance):
    """Returns what it had journalled."""
    api.requests.clear()
    with tempfile.TemporaryFile() as journal:
        if not (pid := os.fork()):
            try:
                asyncio.run(work_until_killed(resume, journal.fileno()))
            finally:
                traceback.print_exc()
                os._exit(1)
        try:
            if chance.random() < 0.9:  # The rest die as they start.
                wait_for(lambda: api.requests)
            time.sleep(chance.uniform(0, 0.3))
        finally:
            os.kill(pid, signal.SIGKILL)
            _, status = os.waitpid(pid, 0)
        assert os.waitstatus_to_exitcode(status) == -signal.SIGKILL, "it stopped by itself"
        journal.seek(0)
        return journal.read().decode().splitlines()


async def go_on(resume):
    """One more turn. Returns the conversation's id and its whole transcript."""
    seen = []
    session = open_session(seen.append, resume)
    db, id = session.router.db, session.router.conversation.id
    try:
        assert await session.execute(LAST_WORDS) == 0, seen
        assert db.value("PRAGMA quick_check") == "ok"
        return id, archive.transcript(db, id)
    finally:
        await session.router.aclose()


def outcomes(transcript):
    """Checks each result against what really ran, and counts them by kind."""
    started = [entry for entry in read_log("worker.log") if entry["event"] == "start"]
    ran = Path("effects").read_text().split() + [
        e["arguments"]["task"].split()[-1] for e in started
    ]
    times_run, counts = collections.Counter(ran), collections.Counter()
    blocks = [block for entry in transcript for block in entry.content]
    results = {b["tool_use_id"]: b["content"][0]["text"] for b in blocks if "tool_use_id" in b}
    for block in (block for block in blocks if block["type"] == "tool_use"):
        label, result = next(iter(block["input"].values())).split()[-1], results[block["id"]]
        if "did: " in result:
            kind, allowed = "finished", {1}
        elif result.startswith("Not started") or "never sent" in result.lower():
            kind, allowed = "never started", {0}
        else:
            kind, allowed = "unknown or still open", {0, 1}
        assert times_run[label] in allowed, f"{label} ran {times_run[label]} times: {result}"
        counts[kind] += 1
    return counts


def main(kills):
    counts, checked = {}, 0
    with tempfile.TemporaryDirectory() as folder, ScriptedApi() as api:
        os.chdir(folder)
        environment = isolated_environment(folder, api.url)
        os.environ.clear()
        os.environ.update(environment)
        api.respond = Model()
        Path("effects").touch()
        with toy_http("--log", "worker.log") as worker:
            write_config("config.toml", [{"name": "far", "url": worker.url}])
            for seed in range(kills):
                if seed % KILLS_A_CONVERSATION == 0:
                    id, _ = asyncio.run(go_on(None))
                shown = kill_a_router(api, id, random.Random(seed))
                _, transcript = asyncio.run(go_on(id))
                saved = json.dumps([e.content for e in transcript if e.kind != "summary"])
                lost = [words for words in shown if json.dumps(words)[1:-1] not in saved]
                assert not lost, f"seed {seed} lost {lost}"
                assert not api.rejections, f"seed {seed}: {api.rejections}"
                counts[id], checked = outcomes(transcript), checked + len(shown)
    heading("kill -9")
    row("Kills after which the conversation went on", kills, "kills", "every one")
    row("Messages and results shown before a kill, all found after it", checked, "checked")
    for kind, count in sorted(sum(counts.values(), collections.Counter()).items()):
        row(f"Calls truthfully reported as {kind}", count, "calls")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 200)
