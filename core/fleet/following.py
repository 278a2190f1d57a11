"""Follows a task that a worker has accepted, by the MCP Tasks extension: pushed, or polled."""

import asyncio
import contextlib
from typing import Any

from core import events, protocol
from core.fleet.contents import read_result
from core.fleet.mail import Mail
from core.fleet.tasks import Run, Tasks
from core.fleet.worker import Worker
from core.store import archive, spending
from core.store.database import StoreError
from core.store.ledger import State, Task
from core.toolspec import Json
from mcp_client import Connection, LinkError, ServerError

ANSWER_SECONDS = 10  # Task requests answer at once, so silence means that the link is gone.
POLL_WITH_PUSH = 5
FIRST_POLL = 0.05
PAUSE_FOR_DISK = 1


class Follower:
    def __init__(self, tasks: Tasks, mail: Mail, run: Run) -> None:
        self._tasks, self._mail, self._run, self._task = tasks, mail, run, run.task
        self._answered: set[str] = set()
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._latest = ""
        self._too_late = False  # The worker has said that the task takes no more answers.

    def close(self) -> None:
        for request in self._serving.values():
            request.cancel()

    async def follow(self, worker: Worker, link: Connection) -> None:
        """Returns when the task has ended. Raises LinkError if the link goes first."""
        task, run = self._task, self._run
        pushed: list[Json] = []

        def push(state: Json) -> None:
            pushed.append(state)
            run.changed.notify()

        worker.task_listeners[task.remote_id] = push
        listening = asyncio.create_task(self._listen(link))
        pause, cancel_sent, self._latest = FIRST_POLL, False, ""
        try:
            while not task.ended:
                if task.cancelling and not cancel_sent:
                    cancel_sent, pause = True, FIRST_POLL
                    # One that has just ended may refuse; its state says what happened.
                    with contextlib.suppress(ServerError):
                        await self._ask(link, "tasks/cancel")
                if self._has_answers():
                    await self._send_answers(link)
                    pause = FIRST_POLL

                def needed(cancel_sent: bool = cancel_sent) -> object:
                    to_send = self._has_answers() or task.cancelling > cancel_sent
                    return pushed or to_send or link.lost.done()

                woken = await run.changed.until(needed, pause)
                if pushed:
                    pause = POLL_WITH_PUSH
                    self._apply(pushed.pop(0))
                elif not woken or link.lost.done():
                    state = await self._ask(link, "tasks/get", **self._events_after())
                    slowest = min(max((state.get("pollIntervalMs") or 1000) / 1000, FIRST_POLL), 30)
                    pause = min(
                        pause * 2, slowest if listening.done() else max(slowest, POLL_WITH_PUSH)
                    )
                    self._apply(state)
        finally:
            listening.cancel()
            worker.task_listeners.pop(task.remote_id, None)

    async def _ask(self, link: Connection, method: str, **params: Any) -> Json:
        return await link.request(
            method, {"taskId": self._task.remote_id, **params}, ANSWER_SECONDS
        )

    def _has_answers(self) -> bool:
        return bool(self._task.answers) and not self._too_late

    async def _send_answers(self, link: Connection) -> None:
        task, tasks, answers = self._task, self._tasks, self._task.answers
        self._answered.update(answers)
        try:
            reply = await self._ask(link, "tasks/update", inputResponses=answers)
            self._too_late = bool(self._mesh(reply).get("ended"))
        except ServerError as error:
            # Whatever its next state still asks for is asked again.
            self._answered.difference_update(answers)
            for key in answers:
                self._serving.pop(key, None)
            text = tasks.host.secrets.clean(f"{task.worker} refused the answer: {error}")
            tasks.ledger.note(task, "router", "refused", text)
            tasks.emit(events.Notice(f"Task {task.id}: {text}", "warning"))
        if not self._too_late:
            tasks.update(task, answers={k: v for k, v in task.answers.items() if k not in answers})

    def _mesh(self, reply: Json) -> Json:
        """What our own worker adds to a reply."""
        return (reply.get("_meta") or {}).get(protocol.MESH) or {} if self._task.store_id else {}

    async def _listen(self, link: Connection) -> None:
        wanted = {"taskIds": [self._task.remote_id], **self._events_after()}
        with contextlib.suppress(LinkError, ServerError):
            await link.request("subscriptions/listen", {"notifications": wanted})

    def _events_after(self) -> Json:
        return {"eventsAfter": self._task.last_event} if self._task.store_id else {}

    def _apply(self, state: Json) -> None:
        task, tasks = self._task, self._tasks
        mesh = self._mesh(state)
        self._record_events(mesh.get("events", []))
        self._run.heard_from = True
        tasks.changed.notify()
        message = str(state.get("statusMessage") or "")
        match state["status"]:
            case "completed":
                return complete(tasks, task, state["result"])
            case "failed":
                return tasks.finish(
                    task, "failed", str((state.get("error") or {}).get("message") or message)
                )
            case "cancelled":
                return tasks.finish(
                    task, "cancelled", message or "It may have done part of the work."
                )
        # A push that was on its way can be overtaken by a poll.
        if (stamp := str(state.get("lastUpdatedAt"))) < self._latest and task.store_id:
            return None
        self._latest = stamp
        asked = (state.get("inputRequests") or {}).items()
        questions = {
            k: v.get("params", {}) for k, v in asked if k not in self._answered | set(task.answers)
        }
        if questions and questions.keys() != task.questions.keys():
            tasks.ask(task, questions)
        elif not questions:
            tasks.update(task, state="working", questions={}, status=message[:500])
        for key, request in mesh.get("requests", {}).items():
            if key not in self._serving:
                self._serving[key] = asyncio.create_task(self._serve(key, request))
        return None

    async def _serve(self, key: str, request: Json) -> None:
        while True:
            try:
                reply = await self._mail.handle(self._task, key, request)
                return self._tasks.update(self._task, answers=self._task.answers | {key: reply})
            except StoreError:
                await asyncio.sleep(PAUSE_FOR_DISK)

    def _record_events(self, reported: list[Json]) -> None:
        task, ledger = self._task, self._tasks.ledger
        new = self._tasks.host.secrets.clean([e for e in reported if e["seq"] > task.last_event])
        # After a gap, a poll fetches them all again from the right place.
        if new and new[0]["seq"] == task.last_event + 1:
            with ledger.db.transaction():
                for event in new:
                    ledger.note(task, task.worker, event["kind"], event["text"], event["at"])
                    if "usage" in event:
                        spending.record(
                            ledger.db,
                            task.conversation,
                            events.Usage(**event["usage"]),
                            task.worker,
                        )
                self._tasks.update(task, last_event=new[-1]["seq"])


def complete(tasks: Tasks, task: Task, result: Json) -> None:
    text, images, is_error = read_result(
        result, archive.output_dir(tasks.ledger.db, task.conversation)
    )
    mesh = (result.get("_meta") or {}).get(protocol.MESH) or {}
    state: State = (
        "interrupted" if mesh.get("outcome") == "interrupted" else "failed" if is_error else "done"
    )
    tasks.finish(task, state, text, images=images, repository=mesh.get("repository"))
