"""Messages between the workers on one task. The router stores and forwards every one."""

from typing import Any, get_args

from core import events, protocol
from core.fleet.tasks import Tasks
from core.store.ledger import Task
from core.toolspec import Json, ToolError

MOST_HOPS = 16  # Messages in one chain of replies.
MESSAGES_PER_MEMBER = 25


class Mail:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._ledger = tasks.ledger
        self._db = tasks.ledger.db
        self._awaiting: dict[Task, set[str]] = {}  # Whom each waiting agent could hear from.

    async def handle(self, task: Task, key: str, request: Json) -> Json:
        """Answer a request from `task`'s agent. Repeating a `key` changes nothing."""
        try:
            match self._tasks.host.secrets.clean(request):
                case {"op": "list"}:
                    text = self._list(task)
                case {"op": "send", "to": str(to), "text": str(body), "type": str(kind), **extra}:
                    if extra.get("task") not in (None, task.team, task.id):
                        raise ToolError(f"You can write only within your own task, {task.team}.")
                    text = self._send(
                        task, to, body, kind, str(extra.get("requestId") or f"{task.id}/{key}")
                    )
                case {"op": "inbox", "wait": int() | float() as wait, **extra}:
                    text = await self._inbox(task, f"{task.id}/{key}", wait, extra.get("sender"))
                case _:
                    raise ToolError("The router does not understand this request.")
        except ToolError as error:
            return {"text": str(error), "isError": True}
        return {"text": text}

    def task_ended(self, task: Task) -> None:
        if task.state in ("interrupted", "unknown"):
            for key in task.answers:  # Mail that was fetched for it, and never got there.
                sql = "UPDATE mail SET read_by = NULL WHERE team = ? AND read_by = ?"
                self._db.query(sql, task.team, f"{task.id}/{key}")
        if task.kind == "call" and not task.cancelling:
            self._wake(task, task.worker)

    def _colleagues(self, task: Task) -> list[str]:
        members = self._ledger.members(task.team)
        return [name for name in members if name != task.worker and task.worker in members]

    def _list(self, task: Task) -> str:
        sql = "SELECT recipient, count(*) FROM mail WHERE team = ? AND read_by IS NULL GROUP BY 1"
        unread = {row[0]: row[1] for row in self._db.query(sql, task.team)}
        lines = [
            f"You are {task.worker}, on task {task.team}, with {unread.get(task.worker, 0)} unread."
        ]
        for name in self._colleagues(task):
            worker = self._tasks.roster.workers.get(name)
            about = (
                f"{worker.state}; {worker.server.description}".rstrip("; ") if worker else "removed"
            )
            lines.append(f"- {name} ({about}): {unread.get(name, 0)} unread")
        return "\n".join(lines if len(lines) > 1 else [*lines, "No colleague is on this task."])

    def _send(self, task: Task, to: str, text: str, kind: str, request_id: str) -> str:
        sql = "SELECT id FROM mail WHERE team = ? AND sender = ? AND request_id = ?"
        if earlier := self._db.value(sql, task.team, task.worker, request_id):
            return f"Stored as message {earlier}."
        if task.cancelling:
            raise ToolError("Not sent: your task has been cancelled.")
        if to not in (colleagues := self._colleagues(task)):
            raise ToolError(
                f"{to} is not on this task. Colleagues: {', '.join(colleagues) or 'none'}."
            )
        if kind not in get_args(protocol.MailType) or len(text) > protocol.LONGEST_MAIL:
            raise ToolError(
                f"A message has a known type and at most {protocol.LONGEST_MAIL:,} characters."
            )
        self._check_caps(task, len(colleagues) + 1)
        with self._db.transaction(flush=True):
            id = self._db.insert(
                "mail", team=task.team, sender=task.worker, recipient=to,
                request_id=request_id, type=kind, text=text, hops=task.hops + 1,
            )  # fmt: skip
            self._ledger.note(
                task, task.worker, "message", f"{kind} to {to} (hop {task.hops + 1}): {text}"
            )
            self._wake(task, to)
        self._tasks.changed.notify()
        return f"Stored as message {id}."

    def _check_caps(self, task: Task, members: int) -> None:
        most = MESSAGES_PER_MEMBER * members
        if task.hops >= MOST_HOPS:
            cap = f"a chain of messages reached its cap of {MOST_HOPS}"
        elif self._db.value("SELECT count(*) FROM mail WHERE team = ?", task.team) >= most:
            cap = f"the task reached its cap of {most} messages"
        else:
            return
        self._report(task, "cap", cap)
        raise ToolError(f"Not sent: {cap}. Finish with what you have, and say what is unresolved.")

    async def _inbox(self, task: Task, reader: str, wait: float, sender: Any) -> str:
        def mail() -> list[Any]:
            return self._db.query(
                "SELECT * FROM mail WHERE team = ? AND recipient = ? AND (read_by IS NULL OR read_by = ?) ORDER BY id",
                task.team, task.worker, reader,
            )  # fmt: skip

        if wait > 0 and not mail():
            self._awaiting[task] = {sender} if sender else set(self._colleagues(task))
            try:
                patience = min(wait, protocol.LONGEST_MAIL_WAIT)
                await self._tasks.changed.until(lambda: mail() or self._stuck(task), patience)
                if not mail() and self._stuck(task):
                    self._stop_waiting(task)
            finally:
                del self._awaiting[task]
        if not (rows := mail()):
            return "No messages."
        with self._db.transaction():
            self._tasks.update(task, hops=max(task.hops, *(row["hops"] for row in rows)))
            return self._read(rows, reader)

    def _stuck(self, task: Task) -> bool:
        """Whether nobody that `task` waits for is working, or waits for someone who is."""
        tasks = (run.task for run in self._tasks.runs.values())
        running = [t for t in tasks if t.team == task.team and t.kind == "call" and not t.ended]
        awaited, reached = {*self._awaiting[task]}, {task}
        while found := [t for t in running if t.worker in awaited and t not in reached]:
            if any(other not in self._awaiting for other in found):
                return False
            reached.update(found)
            awaited.update(*(self._awaiting[other] for other in found))
        sql = "SELECT recipient FROM mail WHERE team = ? AND read_by IS NULL"
        has_mail = {row[0] for row in self._db.query(sql, task.team)}
        return not any(other.worker in has_mail for other in reached)

    def _stop_waiting(self, task: Task) -> None:
        others = [
            t.worker
            for t in self._awaiting
            if t.team == task.team and t.worker in self._awaiting[task]
        ]
        if not others:
            raise ToolError(
                "No message can come: nobody that you wait for is working on this task."
            )
        deadlock = f"{task.worker} and {', '.join(others)} were waiting on each other"
        self._report(task, "deadlock", deadlock)
        raise ToolError(f"Deadlock: {deadlock}. Send what they need, or finish.")

    def _wake(self, cause: Task, recipient: str) -> None:
        """Put `recipient` to work on its mail, unless it is at work on this task already."""
        sql = "SELECT * FROM mail WHERE team = ? AND recipient = ? AND read_by IS NULL ORDER BY id"
        rows = self._db.query(sql, cause.team, recipient)
        if all(row["type"] == "notice" for row in rows):
            return
        theirs = self._ledger.select(
            "team = ? AND worker = ? AND kind = 'call'", cause.team, recipient
        )
        worker = self._tasks.roster.workers.get(recipient)
        if not worker or any(not task.ended for task in theirs):
            return
        # The same session and folder as before, so that it answers with the task in mind.
        earlier = theirs[-1].arguments if theirs else {"session": f"task-{cause.team}"}
        text = f"You have mail about task {cause.team}. Act on it; use agent_send only if a reply is needed."
        wake = Task(
            cause.team, cause.conversation, "call", recipient,
            earlier | {"task": f"{text}\n\n{self._read(rows, 'wake')}"},
            tool=protocol.DELEGATE, step="mail", hops=max(row["hops"] for row in rows),
            background=not self._tasks.announcer.is_watched(cause.team), details={"ordered": True},
        )  # fmt: skip
        self._tasks.submit(wake, worker, rows[-1]["sender"])

    def _read(self, rows: list[Any], reader: str) -> str:
        for row in rows:
            self._db.update("mail", row["id"], read_by=reader)
        return "\n\n".join(
            f"Message {r['id']}, {r['type']} from {r['sender']}:\n{r['text']}" for r in rows
        )

    def _report(self, task: Task, kind: str, text: str) -> None:
        if task.details.get("warning") != text:
            self._ledger.note(task, "router", kind, text)
            self._tasks.update(task, details=task.details | {"warning": text})
            self._tasks.emit(events.Notice(f"Task {task.team}: {text}.", "warning"))
