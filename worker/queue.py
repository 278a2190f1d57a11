"""Runs delegations one at a time, in order, and picks up what an earlier process left."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from core import protocol
from core.store.database import StoreError
from core.toolspec import Json, ToolError
from core.waiting import Signal
from worker.jobs import Job, JobStore

MOST_OPEN_JOBS = 100
STEPS_RECALLED = 40


def tool_result(text: str, outcome: str, **details: object) -> Json:
    content = [{"type": "text", "text": text}]
    return {
        "content": content,
        "isError": outcome != "done",
        "_meta": {protocol.MESH: {"outcome": outcome, **details}},
    }


class JobQueue:
    def __init__(
        self, store: JobStore, owner: str, work: Callable[[Job, "JobQueue"], Awaitable[Json]]
    ) -> None:
        """`owner` names this worker among those that share the account's database."""
        self.store = store
        self._owner = owner
        self._work = work
        self._open: dict[Job, asyncio.Task[None]] = {}
        self._standing_aside: set[Job] = set()
        self._unsaved: dict[str, Job] = {}  # Finished, but the disk would not take the result.
        self._holder: Job | None = None
        self._changed = Signal()
        self._closing = False
        for id in store.left_open(owner):
            self.find(id)

    def submit(self, job: Job) -> Job:
        """A job whose id is already known is that same job, and is not run again."""
        if known := self.find(job.id):
            return known
        self._save_unsaved()
        if len(self._open) >= MOST_OPEN_JOBS:
            raise ToolError(f"Not taken: {MOST_OPEN_JOBS} delegations are already open here.")
        if self._closing and not job.client.tasks:
            raise ToolError("Not taken: the worker is stopping.")
        if not self._closing:  # Otherwise it is only stored, and the next start runs it.
            self.store.db.locks.acquire(f"job {job.id}")
        self.store.add(job, self._owner)
        if not self._closing:
            self._enqueue(job)
        return job

    def find(self, id: str) -> Job | None:
        if live := next((job for job in self._open if job.id == id), self._unsaved.get(id)):
            return live
        locks = self.store.db.locks
        orphaned = locks.acquire(f"job {id}")
        job = self.store.get(id)
        if job and orphaned and job.state == "queued" and job.client.tasks and not self._closing:
            self._enqueue(job)
            return job
        if job and orphaned and (job.state == "running" or not (job.ended or job.client.tasks)):
            self._interrupted(job)
        locks.release(f"job {id}")
        return job

    def runs_here(self, job: Job) -> bool:
        return job in self._open

    def cancel(self, job: Job) -> None:
        ours = job in self._open
        # While stopping, a queued job is nobody's, and must not be left for the next start.
        if job.state == "queued" and (ours or self._closing):
            self._end(job, "cancelled", tool_result("It had not started.", "cancelled"))
        if ours and not self._open[job].cancelling():
            self._open[job].cancel()

    @contextlib.asynccontextmanager
    async def standing_aside(self, job: Job) -> AsyncIterator[None]:
        """While `job` waits for someone else, other sessions may use the machine."""
        self._standing_aside.add(job)
        self._holder = None
        self._advance()
        try:
            yield
        finally:
            self._standing_aside.discard(job)
            self._advance()
        await self._changed.until(lambda: self._holder is job)

    async def aclose(self) -> None:
        """The running job is interrupted. Queued tasks stay queued, for the next start."""
        self._closing = True
        for job, task in self._open.items():
            if job.state == "queued" and not job.client.tasks:
                self._interrupted(job)  # Its caller has no way to come back for it.
            if not task.cancelling():  # A second cancel would cut its clean-up short.
                task.cancel()
        await asyncio.gather(*self._open.values(), return_exceptions=True)
        self._save_unsaved()

    def _enqueue(self, job: Job) -> None:
        job.report(f"queued behind {len(self._open)}" if self._holder else "starting")
        self._open[job] = task = asyncio.create_task(self._run(job))
        task.add_done_callback(lambda _: self._forget(job))
        self._advance()

    def _forget(self, job: Job) -> None:
        del self._open[job]
        if job.id not in self._unsaved:
            self.store.db.locks.release(f"job {job.id}")
        if self._holder is job:
            self._holder = None
        self._advance()

    def _advance(self) -> None:
        sessions = set()
        for job in () if self._holder else self._open:
            if job not in self._standing_aside and job.session not in sessions:
                self._holder = job
                self._changed.notify()
                return
            sessions.add(job.session)

    async def _run(self, job: Job) -> None:
        await self._changed.until(lambda: self._holder is job)
        try:
            self.store.set_state(job, "running")
            result = await self._work(job, self)
        except asyncio.CancelledError:
            if self._closing:
                return self._interrupted(job)
            return self._end(job, "cancelled", tool_result(self._so_far(job), "cancelled"))
        except (ToolError, StoreError) as error:
            result = tool_result(str(error), "failed")
        except Exception as error:
            logging.getLogger(__name__).exception("job %s", job.id)
            result = tool_result(f"The worker failed: {type(error).__name__}: {error}", "failed")
        return self._end(job, "completed", result)

    def _interrupted(self, job: Job) -> None:
        text = f"Interrupted: the worker stopped before this task finished. It was not run again.\n{self._so_far(job)}"
        self._end(job, "completed", tool_result(text, "interrupted"))

    def _end(self, job: Job, state: str, result: Json) -> None:
        try:
            result["_meta"][protocol.MESH] |= self.store.cost(job)
            self.store.set_state(job, state, result)
        except StoreError:
            vars(job).update(state=state, result=result)
            self._unsaved[job.id] = job
            job.report("")

    def _save_unsaved(self) -> None:
        with contextlib.suppress(StoreError):
            for job in list(self._unsaved.values()):
                self.store.set_state(job, job.state, job.result)
                del self._unsaved[job.id]
                self.store.db.locks.release(f"job {job.id}")

    def _so_far(self, job: Job) -> str:
        events = [event for event in self.store.events(job) if event["kind"] != "cost"]
        steps = [f"- {event['kind']}: {event['text'][:300]}" for event in events]
        if len(steps) > STEPS_RECALLED + 1:  # The first says where it was working.
            steps[1:-STEPS_RECALLED] = ["- …"]
        return "\n".join(["What it had done:", *steps]) if steps else "It had run no tool."
