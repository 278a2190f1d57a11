"""One delegation: a turn of the agent loop in the session's conversation."""

import asyncio
import json
import os
from pathlib import Path

from core import events, prompts
from core.chat import Turn
from core.claude import Claude, ModelError
from core.conversation import Conversation
from core.local.shell import end_children
from core.local_tools import local_tools
from core.model.prices import price
from core.store.database import short_id, to_json
from core.store.spending import Spending
from core.tools import Toolset
from core.toolspec import Call, Host, Json, Result, ToolError
from worker.agent_tools import AgentTools
from worker.jobs import Job
from worker.queue import JobQueue, tool_result
from worker.repository import Place, Repository, instructions

ROLE = (
    "You are Claude, working alone on this machine on a task that another agent or a person has "
    "delegated to you. See it through and check the outcome. Only your last message goes back, "
    "so make it a complete report: what is now true, the evidence, and anything left undone."
)
LONGEST_EVENT = 2000


class Agent:
    """What all delegations on this machine share."""

    def __init__(self, host: Host, claude: Claude) -> None:
        self.host = host
        self.claude = claude
        self.agent_tools = AgentTools()

    async def work(self, job: Job, queue: JobQueue) -> Json:
        locks, name = queue.store.db.locks, f"session {job.session}"
        while not locks.acquire(name):
            job.report("waiting for another worker on this account to finish with the session")
            await asyncio.sleep(0.2)
        try:
            self.claude.require_key()
            self.host.config()
            return await Delegation(self, job, queue).run()
        except ModelError as error:
            raise ToolError(str(error)) from None
        finally:
            locks.release(name)


class Delegation:
    def __init__(self, agent: Agent, job: Job, queue: JobQueue) -> None:
        self._agent, self._job, self._queue = agent, job, queue
        self._host, self._db = agent.host, queue.store.db
        self._calls: dict[str, str] = {}
        self._said: list[str] = []
        self._system = ""
        self.cwd = Path.cwd()

    async def run(self) -> Json:
        job, db = self._job, self._db
        db.query("INSERT OR IGNORE INTO sessions VALUES (?, ?, '{}')", job.session, short_id(12))
        (session,) = db.query("SELECT * FROM sessions WHERE id = ?", job.session)
        conversation = Conversation(db, self._host.secrets, session["conversation"])
        try:
            repository = Repository(Call(self._host, self.cwd, conversation.output_dir))
            earlier = Place(**json.loads(session["place"]))
            place = await repository.enter(
                earlier, job.arguments.get("cwd"), bool(job.arguments.get("worktree"))
            )
            db.update("sessions", job.session, place=to_json(vars(place)))
            self.cwd = Path(place.cwd or self.cwd)
            if place.worktree:
                self._log("notice", f"Working on branch {place.branch}, in {place.worktree}.")
            parts = [
                ROLE,
                prompts.this_machine(self.cwd, conversation.created),
                prompts.LOCAL_TOOLS,
            ]
            self._system = self._host.secrets.clean(
                "\n\n".join([*parts, instructions(place)]).strip()
            )
            ending = await self._turn(conversation)
            try:
                summary, report = await repository.leave(place, job.client.wants_diff)
            except ToolError as error:
                summary, report = str(error), None
        finally:
            conversation.close()
        reason = ending.reason and f"Unfinished on {os.uname().nodename}: {ending.reason}"
        text = (
            "\n\n".join(filter(None, [reason, ending.answer, summary]))
            or "The agent gave no report."
        )
        return dict(self._host.secrets.clean(tool_result(text, ending.status, repository=report)))

    async def briefing(self) -> tuple[str, Toolset]:
        self._job.report("thinking")
        return self._system, Toolset([*local_tools(), *self._agent.agent_tools.offered(self._job)])

    def deliver_news(self) -> None:
        """Mail is fetched with agent_inbox, so nothing arrives between steps."""

    def open_work(self) -> str:
        return ""

    def lost_call(self, id: str) -> Result | None:
        return None

    async def _turn(self, conversation: Conversation) -> events.TurnEnded:
        think = bool(self._job.arguments.get("thinking"))
        turn = Turn(self._agent.claude, self._host, conversation, self, self._hear, think=think)
        ending = await turn.run(self._job.arguments["task"])
        if ending.status == "interrupted":
            await end_children(self._host, self._calls)
            raise asyncio.CancelledError
        return ending

    def _hear(self, event: events.Event) -> None:
        match event:
            case events.Text(text):
                self._said.append(text)
            case events.CallStarted(id, _, tool, summary):
                self._calls[id] = tool
                self._agent.agent_tools.jobs_by_call[id] = (self._job, self._queue)
                if said := "".join(self._said).strip():
                    self._log("said", said)
                self._said.clear()
                self._job.report(self._log("call", f"{tool} {summary}")[:200])
            case events.CallFinished(id, outcome, text):
                self._agent.agent_tools.jobs_by_call.pop(id, None)
                self._log("returned", f"{self._calls.get(id)} {outcome}: {text}")
            case events.Usage(model):
                dollars = price(event)
                cost = Spending(1, dollars=dollars or 0, unpriced=dollars is None).cost
                self._log(
                    "cost",
                    f"{model}: {event.total_input:,} in, {event.output:,} out, {cost}",
                    usage=vars(event),
                    dollars=dollars,
                )
            case events.Notice(text):
                self._job.report(self._log("notice", text)[:200])

    def _log(self, kind: str, text: str, **extra: object) -> str:
        text = str(self._host.secrets.clean(text))[:LONGEST_EVENT]
        self._queue.store.log(self._job, kind, text, **extra)
        return text
