"""Asks the live API what only it can answer. It spends tokens, and is not a gate.

Needs ANTHROPIC_API_KEY. CLAUDE_MODEL picks the model.
"""

import asyncio
import os
import sys

from core import events
from core.claude import ModelError
from core.model.reply import Reply
from tests.support.environment import ROOT
from tests.support.scratch import report, scratch_router

WORKERS = ("alpha", "beta")
FAN_OUT = "Give alpha the task `say hello` and beta `say hi`, each by its own delegate tool."
THINK = "/think Using no tool, work out how many primes lie between 100 and 150."
WORKERS_ONLY = "/dagent beta Delegate the task `say goodbye`."


async def refuses_duplicates(router):
    tool = {"name": "delegate", "input_schema": {"type": "object"}}
    body = {
        "model": router.model,
        "max_tokens": 16,
        "tools": [tool, tool],
        "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello."}]}],
    }
    try:
        await router.claude.stream(body, Reply())
    except ModelError as error:
        return error.failure == "rejected" and "unique" in str(error), error
    return False, "the request was accepted"


async def accepted_as_sent(scratch, line):
    """The router mends a rejected request and goes on, so a finished turn is not proof enough."""
    code = await scratch.enter(line)
    notices = [notice.text for notice in scratch.of(events.Notice)]
    unanswered = len(scratch.of(events.ReplyEnded)) - len(scratch.of(events.Usage))
    rejected = unanswered - sum("Trying again" in notice for notice in notices)
    return code == 0 and rejected <= 0, f"{rejected} rejected; {notices}; {scratch.events[-1]}"


def reached_own_process(scratch):
    machines = {event.id: event.machine for event in scratch.of(events.CallStarted)}
    answers = [(machines.get(event.id), event.text) for event in scratch.of(events.CallFinished)]
    reached = {name for name, text in answers if f"{name} did:" in text}
    return reached == set(WORKERS), answers


def called_both_at_once(scratch):
    replies = [entry for entry in scratch.router.conversation.entries if entry.kind == "reply"]
    calls = [[b for b in reply.content if b["type"] == "tool_use"] for reply in replies]
    names = [{call["name"] for call in together} for together in calls]
    both = {f"{name}__delegate" for name in WORKERS}
    return any(both <= together for together in names), names


async def run():
    toy = [sys.executable, str(ROOT / "tests/servers/toy.py"), "--name"]
    held = []

    def check(claim, finding):
        held.append(report(finding[0], claim, finding[1]))

    async with scratch_router([{"name": n, "command": [*toy, n]} for n in WORKERS]) as scratch:
        check("Unprefixed duplicate names are refused", await refuses_duplicates(scratch.router))
        roster = scratch.router.fleet.roster
        await roster.changed.until(lambda: all(w.tools for w in roster.workers.values()), 60)
        check("The full tool list is accepted", await accepted_as_sent(scratch, FAN_OUT))
        check("Prefixed calls reach the right process", reached_own_process(scratch))
        check("Claude calls both workers in one reply", called_both_at_once(scratch))
        check("A thinking turn is accepted", await accepted_as_sent(scratch, THINK))
        check("A /dagent turn after it is accepted", await accepted_as_sent(scratch, WORKERS_ONLY))
    return all(held)


def main():
    if not os.environ.get("ANTHROPIC_API_KEY"):
        return "e2e_test.py needs the live API: export ANTHROPIC_API_KEY=... It spends tokens."
    return 0 if asyncio.run(run()) else 1


if __name__ == "__main__":
    sys.exit(main())
