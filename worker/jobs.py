"""The worker's record of its delegations. A released migration is never edited."""

import asyncio
import json
import time
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from core.events import Usage
from core.store.database import Database, to_json
from core.store.schema import CONVERSATIONS_1
from core.toolspec import Json
from core.waiting import Signal

JOBS_1 = """
CREATE TABLE identity (id TEXT NOT NULL);
INSERT INTO identity VALUES (lower(hex(randomblob(16))));
CREATE TABLE jobs (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    arguments TEXT NOT NULL,
    client TEXT NOT NULL,
    state TEXT NOT NULL,
    result TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL
);
CREATE INDEX open_jobs ON jobs (state) WHERE state IN ('queued', 'running');
CREATE TABLE job_events (
    job TEXT NOT NULL REFERENCES jobs,
    seq INTEGER NOT NULL,
    event TEXT NOT NULL,
    PRIMARY KEY (job, seq)
);
CREATE TABLE sessions (id TEXT PRIMARY KEY, conversation TEXT NOT NULL, place TEXT NOT NULL);
"""
WORKER_MIGRATIONS = (CONVERSATIONS_1 + JOBS_1,)


@dataclass(frozen=True)
class Client:
    """What the caller can do, which decides how it is answered and what the agent may use."""

    tasks: bool = False
    questions: bool = False
    router: bool = False
    wants_diff: bool = False


@dataclass(frozen=True)
class Pending:
    """Something that the agent has asked of the caller."""

    kind: Literal["question", "mail"]
    request: Json
    answer: asyncio.Future[Json]


@dataclass(eq=False)
class Job:
    id: str
    arguments: Json
    client: Client
    state: Literal["queued", "running", "completed", "cancelled"] = "queued"
    result: Json = field(default_factory=dict)
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)
    # These live only as long as the process that runs it.
    status: str = ""
    pending: dict[str, Pending] = field(default_factory=dict)
    changed: Signal = field(default_factory=Signal)

    @property
    def ended(self) -> bool:
        return self.state in ("completed", "cancelled")

    @property
    def session(self) -> str:
        return str(self.arguments.get("session") or "default")

    def next_moment(self) -> float:
        """Clients order states by it, so it advances even if the clock is set back."""
        return max(time.time(), self.updated + 1e-5)

    def report(self, status: str, moment: float | None = None) -> None:
        self.status, self.updated = status, moment or self.next_moment()
        self.changed.notify()


class JobStore:
    def __init__(self, db: Database) -> None:
        self.db = db
        self.id: str = db.value("SELECT id FROM identity")

    def add(self, job: Job, owner: str) -> None:
        with self.db.transaction(flush=True):
            self.db.insert(
                "jobs", id=job.id, owner=owner, arguments=to_json(job.arguments),
                client=to_json(vars(job.client)), state=job.state, result=to_json(job.result),
                created=job.created, updated=job.updated,
            )  # fmt: skip

    def set_state(self, job: Job, state: Any, result: Json | None = None) -> None:
        now = job.next_moment()
        # Flushed, so that a power cut cannot make a job that has started look queued.
        with self.db.transaction(flush=True):
            self.db.update("jobs", job.id, state=state, result=to_json(result or {}), updated=now)
        job.state, job.result = state, result or {}
        job.report("", now)

    def get(self, id: str) -> Job | None:
        for row in self.db.query("SELECT * FROM jobs WHERE id = ?", id):
            arguments, client, result = (
                json.loads(row[k]) for k in ("arguments", "client", "result")
            )
            return Job(
                id,
                arguments,
                Client(**client),
                row["state"],
                result,
                row["created"],
                row["updated"],
            )
        return None

    def left_open(self, owner: str) -> list[str]:
        sql = (
            "SELECT id FROM jobs WHERE state IN ('queued', 'running') AND owner = ? ORDER BY rowid"
        )
        return [row[0] for row in self.db.query(sql, owner)]

    def log(self, job: Job, kind: str, text: str, **extra: Any) -> None:
        seq = 1 + (self.db.value("SELECT max(seq) FROM job_events WHERE job = ?", job.id) or 0)
        event = {"seq": seq, "at": time.time(), "kind": kind, "text": text, **extra}
        self.db.insert("job_events", job=job.id, seq=seq, event=to_json(event))

    def cost(self, job: Job) -> Json:
        """From the log, so that a task that was cancelled or interrupted has one too."""
        spent = [event for event in self.events(job) if event["kind"] == "cost"]
        counts = [count.name for count in fields(Usage) if count.type is int]
        prices = [event.get("dollars") for event in spent]
        return {
            "usage": {name: sum(event["usage"].get(name, 0) for event in spent) for name in counts},
            "dollars": None if None in prices else sum(filter(None, prices)),
        }

    def events(self, job: Job, after: int = 0) -> list[Json]:
        sql = "SELECT event FROM job_events WHERE job = ? AND seq > ? ORDER BY seq"
        return [json.loads(row[0]) for row in self.db.query(sql, job.id, after)]
