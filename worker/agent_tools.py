"""Tools for reaching whoever gave the task, and colleagues. The caller carries every request."""

import asyncio
import uuid
from typing import Annotated, Any

from pydantic import Field

from core import protocol
from core.toolspec import Call, Json, Result, Tool, tool
from worker.jobs import Job, Pending
from worker.queue import JobQueue

ANSWER_FORM = {
    "type": "object",
    "properties": {"answer": {"type": "string"}},
    "required": ["answer"],
}


class AgentTools:
    """Declared once; a call finds its job through `jobs_by_call`."""

    def __init__(self) -> None:
        self.jobs_by_call: dict[str, tuple[Job, JobQueue]] = {}
        self._ask = tool()(self.agent_ask)
        self._mail = [tool()(self.agent_list), tool()(self.agent_send), tool()(self.agent_inbox)]

    def offered(self, job: Job) -> list[Tool]:
        return [
            *([self._ask] if job.client.questions else ()),
            *(self._mail if job.client.router else ()),
        ]

    async def agent_ask(
        self, call: Call, question: Annotated[str, Field(max_length=protocol.LONGEST_MAIL)]
    ) -> Result:
        """Ask whoever gave you this task, and wait for the answer. Use it when a wrong guess
        would be costly; the answer may take hours."""
        params = {"mode": "form", "message": question, "requestedSchema": ANSWER_FORM}
        response = await self._request(
            call, "question", {"method": "elicitation/create", "params": params}, True
        )
        answer = (
            (response.get("content") or {}).get("answer")
            if response.get("action") == "accept"
            else None
        )
        return Result(str(answer)) if answer else Result("They gave no answer.", outcome="failed")

    async def agent_list(self, call: Call) -> Result:
        """List your colleagues on this task, with unread message counts."""
        return await self._mail_request(call, {"op": "list"})

    async def agent_send(
        self,
        call: Call,
        to: str,
        text: Annotated[str, Field(min_length=1, max_length=protocol.LONGEST_MAIL)],
        type: protocol.MailType,
        task_id: Annotated[str | None, "Defaults to the current task."] = None,
        request_id: Annotated[str | None, "Messages with the same one are delivered once."] = None,
    ) -> Result:
        """Send a colleague a message. Every type but notice puts them to work on it. They share
        no files with you, so include what they need."""
        message = {
            "op": "send",
            "to": to,
            "text": text,
            "type": type,
            "task": task_id,
            "requestId": request_id,
        }
        return await self._mail_request(call, message)

    async def agent_inbox(
        self,
        call: Call,
        wait_seconds: Annotated[
            float, "How long to wait if there is none.", Field(ge=0, le=protocol.LONGEST_MAIL_WAIT)
        ] = 0,
        sender: Annotated[str | None, "Whom you are waiting for."] = None,
    ) -> Result:
        """Read your unread messages. If you finish instead, later mail wakes you."""
        return await self._mail_request(
            call, {"op": "inbox", "wait": wait_seconds, "sender": sender}
        )

    async def _mail_request(self, call: Call, request: Json) -> Result:
        reply = await self._request(call, "mail", request, bool(request.get("wait")))
        return Result(str(reply.get("text")), outcome="failed" if reply.get("isError") else "done")

    async def _request(self, call: Call, kind: Any, request: Json, long_wait: bool) -> Json:
        job, queue = self.jobs_by_call[call.id]
        key, answer = uuid.uuid4().hex[:12], asyncio.get_running_loop().create_future()
        job.pending[key] = Pending(kind, call.host.secrets.clean(request), answer)
        job.report("waiting for an answer" if kind == "question" else job.status)
        try:
            if long_wait:
                async with queue.standing_aside(job):
                    await answer
            return dict(await answer)
        finally:
            job.pending.pop(key, None)
