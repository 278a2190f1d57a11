"""The record of all work given to workers, and of what happened to it."""

import json
import time
import uuid
from dataclasses import dataclass, field
from typing import Any, Literal

from core.store.database import Database, short_id, to_json
from core.toolspec import Json, ToolError

# queued: not sent yet. sending: may have arrived. asking: waits for an answer.
State = Literal[
    "queued", "sending", "working", "asking",
    "done", "failed", "cancelled", "interrupted", "never_sent", "unknown",
]  # fmt: skip
Kind = Literal["call", "shell", "copy", "review"]
JSON_COLUMNS = ("arguments", "questions", "answers", "details")
ID_LENGTH = 4


@dataclass(eq=False)
class Task:
    team: str  # The tasks that one order started, and those that their mail led to.
    conversation: str
    kind: Kind
    worker: str
    arguments: Json
    tool: str = ""
    id: str = ""
    call_id: str = ""  # The model's call that started it.
    step: str = ""  # Its part in a review, or "mail".
    address: str = ""
    request_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    store_id: str = ""  # Of our worker's database, which makes a resend to it safe.
    remote_id: str = ""  # The worker's handle, once it has accepted a durable task.
    last_event: int = 0
    hops: int = 0  # The length of the chain of messages that led here.
    state: State = "queued"
    status: str = ""
    questions: Json = field(default_factory=dict)
    answers: Json = field(default_factory=dict)  # Given, and not yet acknowledged.
    result: str = ""
    details: Json = field(default_factory=dict)
    background: bool = False
    cancelling: bool = False
    ended: bool = False
    model_told: bool = True  # False while its ending or its question is news.
    user_told: bool = True
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)

    @property
    def durable(self) -> bool:
        """Whether its result can be fetched over a later connection."""
        return bool(self.remote_id or self.store_id)

    @property
    def in_review(self) -> bool:
        return self.step not in ("", "mail")


class Ledger:
    def __init__(self, db: Database) -> None:
        self.db = db

    def new_team(self, conversation: str, members: list[str]) -> str:
        """`members` may write to each other."""
        id = self._free_id()
        self.db.insert("teams", id=id, conversation=conversation, members=to_json(members))
        return id

    def members(self, team: str) -> list[str]:
        return list(json.loads(self.db.value("SELECT members FROM teams WHERE id = ?", team)))

    def add(self, task: Task) -> None:
        task.id = task.id or self._free_id()
        self.db.insert("tasks", **_columns(vars(task)))

    def update(self, task: Task, **changes: Any) -> None:
        self.db.update("tasks", task.id, **_columns(changes))
        vars(task).update(changes)

    def select(self, where: str, *parameters: Any, limit: int = -1) -> list[Task]:
        """Oldest first. With a limit, the newest that many."""
        sql = f"SELECT * FROM tasks WHERE {where}"
        if limit > 0:
            sql += f" ORDER BY rowid DESC LIMIT {limit}"
        rows = self.db.query(sql, *parameters)
        tasks = [
            Task(**{**row, **{name: json.loads(row[name]) for name in JSON_COLUMNS}})
            for row in rows
        ]
        return sorted(tasks, key=lambda task: task.created)

    def find(self, id: str) -> list[Task]:
        """The task with this id, or all of the team that has it."""
        if not (found := self.select("id = ?1 OR team = ?1", id.lower())):
            raise ToolError(f"No task has the id {id}.")
        return found

    def open_tasks(self, conversation: str | None = None) -> list[Task]:
        # Filtered here, or SQLite would read every task that the conversation has had.
        return [t for t in self.select("NOT ended") if conversation in (None, t.conversation)]

    def news(self, conversation: str) -> list[Task]:
        return self.select("conversation = ? AND NOT model_told", conversation)

    def mark_model_told(self, tasks: list[Task]) -> None:
        """Only of the state that was reported: one reached since then is news again."""
        for task in tasks:
            sql = "UPDATE tasks SET model_told = 1 WHERE id = ? AND state = ? AND questions = ?"
            self.db.query(sql, task.id, task.state, to_json(task.questions))

    def note(self, task: Task, actor: str, kind: str, text: str, at: float | None = None) -> None:
        """Add to the audit trail."""
        self.db.insert(
            "audit",
            team=task.team,
            task=task.id,
            at=at or time.time(),
            actor=actor,
            kind=kind,
            text=text,
        )

    def audit(self, team: str, skip: int = 0) -> list[Json]:
        """In the order that the router learned of it, since machines' clocks differ."""
        sql = "SELECT at, task, actor, kind, text FROM audit WHERE team = ? ORDER BY id"
        return [dict(row) for row in self.db.query(f"{sql} LIMIT -1 OFFSET ?", team, skip)]

    def _free_id(self) -> str:
        length = ID_LENGTH
        sql = "SELECT 1 FROM tasks WHERE id = ?1 UNION SELECT 1 FROM teams WHERE id = ?1"
        while self.db.value(sql, id := short_id(length)):
            length += 1
        return id


def _columns(values: Json) -> Json:
    return {name: to_json(v) if name in JSON_COLUMNS else v for name, v in values.items()}
