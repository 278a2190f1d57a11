"""A router in this process, and a scripted model for real workers."""

import asyncio
import json

from core import events
from core.config import ConfigFile
from core.terminal.session import Session
from tests.scripted_api import Reply, call
from tests.support.waiting import until


class Driver:
    """A router in this process, and everything that it has reported."""

    def __init__(self, config, resume=None, attended=True):
        self.events = []
        self.answers = []  # What the user will type when asked.
        self.questions = []
        self.config = config
        self.session = Session(
            ConfigFile(config), self.events.append, self._ask, attended=attended, resume=resume
        )
        self.router = self.session.router
        self._closed = False

    async def _ask(self, question, choices):
        self.questions.append(question)
        return self.answers.pop(0) if self.answers else None

    async def enter(self, line):
        return await self.begin(line)

    def begin(self, line):
        return asyncio.create_task(self.session.execute(line))

    async def output(self, line, code=0):
        """What a command prints, its errors included."""
        start = len(self.events)
        actual = await self.enter(line)
        lines = []
        for event in self.events[start:]:
            if isinstance(event, events.Table):
                lines += [" | ".join(row) for row in event.rows]
            elif isinstance(event, events.Output | events.Notice):
                lines.append(event.text)
            elif isinstance(event, events.TurnEnded):
                lines.append(event.reason or event.answer)
        assert actual == code, lines
        return "\n".join(lines)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def notices(self):
        return [notice.text for notice in self.of(events.Notice)]

    @property
    def tasks(self):
        return self.router.ledger.select("1")

    async def reaches(self, state, index=-1):
        await until(lambda: self.tasks and self.tasks[index].state == state)
        return self.tasks[index]

    async def close(self):
        if not self._closed:
            self._closed = True
            await self.router.aclose()


def obedient(request):
    """A worker's model that does as its task says, one line a step, then reports the results.

    `$ COMMAND` runs in bash, `TOOL {json}` calls that tool, `say TEXT` is the report.
    """
    results, task = [], ""
    for message in request.messages:
        blocks = message["content"] if message["role"] == "user" else []
        if texts := [block["text"] for block in blocks if block["type"] == "text"]:
            results, task = [], texts[-1]
        results += [b["content"][0]["text"] for b in blocks if b["type"] == "tool_result"]
    steps = [line for line in task.splitlines() if line.startswith(("$ ", "say ")) or " {" in line]
    if len(results) >= len(steps):
        return Reply("\n".join(results) or f"did: {task}")
    word, _, rest = steps[len(results)].partition(" ")
    if word == "say":
        return Reply(rest)
    return Reply(call("bash", {"command": rest}) if word == "$" else call(word, json.loads(rest)))
