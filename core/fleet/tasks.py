"""Runs the ledger's open tasks, and lets callers wait for, cancel and answer them."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from core import events, protocol
from core.fleet.announcer import Announcer
from core.fleet.reports import question_of
from core.fleet.roster import Roster
from core.fleet.worker import Worker
from core.store.database import StoreError
from core.store.ledger import Kind, Ledger, State, Task
from core.tools import Queues
from core.toolspec import Host, summarize
from core.waiting import Signal

CANCEL_SECONDS = 3  # After this, an unconfirmed cancel goes on in the background.
OTHER_ROUTERS_POLL = 0.25
AUDITED_RESULT = 20_000
ENDING = ("state", "result", "details", "questions", "ended", "model_told", "user_told", "updated")


@dataclass(eq=False)
class Run:
    """A task that this router is driving."""

    task: Task
    worker: Worker | None
    source: Worker | None = None  # The other end of a copy.
    changed: Signal = field(default_factory=Signal)
    adopted: bool = False  # From an earlier run of the router.
    heard_from: bool = False
    driver: asyncio.Task[None] = field(init=False)


class Tasks:
    def __init__(
        self, ledger: Ledger, roster: Roster, host: Host, emit: events.Emit, attended: bool
    ) -> None:
        self.ledger = ledger
        self.roster = roster
        self.host = host
        self.emit = emit
        self.queues = Queues(lambda: host.config_file.last_good.router.max_parallel)
        self.runs: dict[str, Run] = {}
        self.changed = Signal()
        self.drivers: dict[Kind, Callable[[Run], Awaitable[None]]] = {}
        self.on_end: Callable[[Task], None] = lambda task: None
        self.announcer = Announcer(ledger, emit, attended)
        self._unsaved: dict[str, Task] = {}  # Ended, but the disk would not take it.
        self._complaint = ""
        roster.in_use = lambda worker: any(
            worker in (run.worker, run.source) for run in self.runs.values()
        )
        roster.on_change = self._worker_changed

    def submit(self, task: Task, worker: Worker | None, actor: str) -> Task:
        """Record the task, then start it."""
        task.arguments = self.host.secrets.clean(task.arguments)
        task.address = worker.address if worker else ""
        with self.ledger.db.transaction():
            self.ledger.add(task)
            self.ledger.note(
                task,
                actor,
                task.tool or task.kind,
                f"to {task.worker}: {summarize(task.arguments)}",
            )
        self.ledger.db.locks.acquire(f"task {task.id}")
        self._start(Run(task, worker))
        return task

    def update(self, task: Task, **changes: Any) -> None:
        changes = {
            k: v for k, v in self.host.secrets.clean(changes).items() if getattr(task, k) != v
        }
        if not changes:
            return
        with self.ledger.db.transaction():
            self.ledger.update(task, **changes, updated=time.time())
            if "state" in changes:
                self.ledger.note(task, task.worker, "state", task.state)
        self._notify(task)

    def finish(self, task: Task, state: State, result: str, **details: Any) -> None:
        # A review reports for its steps, and the user's own commands are not the model's business.
        private = task.in_review or (task.kind in ("shell", "copy") and not task.call_id)
        vars(task).update(
            state=state,
            result=self.host.secrets.clean(result),
            details=task.details | self.host.secrets.clean(details),
            questions={},
            ended=True,
            model_told=private,
            user_told=task.in_review,
            updated=time.time(),
        )
        try:
            self._save_ending(task)
        except StoreError as error:
            # The result is still handed to whoever waits, and is saved once there is room.
            self._unsaved[task.id] = task
            self._complain(error)
        self._notify(task)

    def ask(self, task: Task, questions: dict[str, Any]) -> None:
        with self._all_or_nothing(task):
            self.update(
                task, state="asking", questions=questions, model_told=False, user_told=False
            )
            self.ledger.note(task, task.worker, "question", question_of(task))
        self.announcer.announce(task)

    def answer(self, task: Task, answer: dict[str, Any], actor: str) -> None:
        """Answer the task's first open question. It is sent when the worker can be reached."""
        (key, _), *rest = task.questions.items()
        with self._all_or_nothing(task):
            given = answer.get("content") or {"action": answer["action"]}
            said = self.host.secrets.clean("; ".join(map(str, given.values())))
            self.ledger.note(task, actor, "answer", said)
            self.update(task, answers=task.answers | {key: answer}, questions=dict(rest))
            if not rest:
                self.update(task, state="working", model_told=True, user_told=True)

    def current(self, tasks: Sequence[Task]) -> list[Task]:
        """For the tasks that run here, the live objects in place of copies from the ledger."""
        return [self._live(task.id) or task for task in tasks]

    def find(self, id: str) -> list[Task]:
        return self.current(self.ledger.find(id))

    def to_background(self, tasks: Sequence[Task]) -> None:
        if moving := [task for task in tasks if not task.ended and not task.background]:
            with self.ledger.db.transaction():
                for task in moving:
                    self.update(task, background=True)

    async def cancel(self, tasks: Sequence[Task], actor: str) -> None:
        with self.ledger.db.transaction():
            for task in tasks:
                if not task.ended and not task.cancelling:
                    self.update(task, cancelling=True)
                    self.ledger.note(task, actor, "cancel", "requested")
        for task in tasks:
            if self.stranded(task):
                self._abandon(task)
        await self.wait(
            list(tasks), lambda all_: all(t.ended for t in all_), timeout=CANCEL_SECONDS
        )

    def give_up_on(self, tasks: Sequence[Task]) -> None:
        """Close the tasks that were already told to stop, and whose worker is still down."""
        for task in tasks:
            run = self.runs.get(task.id)
            if run and run.worker and task.cancelling and task.durable and not run.worker.link:
                run.driver.cancel()
                self.finish(task, "unknown", "it was given up on while its worker was down")

    async def wait(
        self,
        tasks: list[Task],
        settled: Callable[[list[Task]], bool],
        progress: Callable[[list[Task]], None] = lambda tasks: None,
        timeout: float | None = None,
    ) -> None:
        """Keep `tasks` current, adding those that their teams gain, until they are settled."""

        def look() -> bool:
            for run in self.runs.values():
                if run.task.id not in wait.ids and wait.covers(run.task):
                    wait.ids.add(run.task.id)
                    tasks.append(run.task)
            progress(tasks)
            return settled(tasks)

        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with self.announcer.waiting(tasks) as wait:
            while (left := deadline - time.monotonic()) > 0:
                if await self.changed.until(look, min(left, OTHER_ROUTERS_POLL)):
                    return
                self.catch_up(tasks)

    def catch_up(self, tasks: Sequence[Task]) -> None:
        """Bring up to date the copies of tasks that something else is driving."""
        for task in tasks:
            if not task.ended and task is not self._live(task.id):
                for fresh in self.current(self.ledger.select("id = ?", task.id)):
                    vars(task).update(vars(fresh))

    def handed_over(self, tasks: Sequence[Task]) -> bool:
        """Whether each call has reached its worker, or is known to be waiting here."""
        return not any(
            (task.state == "queued" and not task.status)
            or (task.state == "sending" and self._will_acknowledge(task))
            for task in tasks
        )

    def _will_acknowledge(self, task: Task) -> bool:
        worker = self.roster.workers.get(task.worker)
        return bool(worker and worker.link and protocol.TASKS in worker.link.extensions)

    def sweep(self) -> None:
        """Take over what no router is driving, and hear what other routers have asked for."""
        self._save_unsaved()
        for task in self.ledger.open_tasks():
            if run := self.runs.get(task.id):
                asked = ("cancelling", "answers", "questions", "state")
                if any(getattr(task, name) != getattr(run.task, name) for name in asked):
                    vars(run.task).update({name: getattr(task, name) for name in asked})
                    run.changed.notify()
            else:
                self._adopt(task)
        for task in self.current(self.announcer.overdue()):
            self.announcer.announce(task)

    async def aclose(self) -> None:
        drivers = [run.driver for run in self.runs.values()]
        for driver in drivers:
            driver.cancel()
        await asyncio.gather(*drivers, return_exceptions=True)
        with contextlib.suppress(StoreError):  # It has been reported.
            self._save_unsaved()

    def stranded(self, task: Task) -> bool:
        """Whether it is open, but went to a worker that no running router has in its config."""
        return not task.ended and task.id not in self.runs and not self._adopt(task)

    def _save_ending(self, task: Task) -> None:
        with self.ledger.db.transaction():
            self.ledger.update(task, **{name: getattr(task, name) for name in ENDING})
            self.ledger.note(task, task.worker, "state", task.state)
            if task.result:
                self.ledger.note(task, task.worker, "result", task.result[:AUDITED_RESULT])
            self.on_end(task)
        with contextlib.suppress(StoreError):  # A sweep will announce it.
            self.announcer.announce(task)

    def _save_unsaved(self) -> None:
        for task in list(self._unsaved.values()):
            self._save_ending(task)
            del self._unsaved[task.id]
            self._let_go(task)

    def _let_go(self, task: Task) -> None:
        """Not while its ending is unsaved: another router would take it for a lost task."""
        if not self._live(task.id):
            self.ledger.db.locks.release(f"task {task.id}")

    def _notify(self, task: Task) -> None:
        if run := self.runs.get(task.id):
            run.changed.notify()
        self.changed.notify()

    def _complain(self, error: StoreError) -> None:
        if str(error) != self._complaint:
            self._complaint = str(error)
            self.emit(events.Notice(self._complaint, "warning"))

    def _live(self, id: str) -> Task | None:
        return self.runs[id].task if id in self.runs else self._unsaved.get(id)

    def _adopt(self, task: Task) -> bool:
        """Whether some router now has the task in hand."""
        if not self.ledger.db.locks.acquire(f"task {task.id}"):
            return True
        try:
            self._take_over(task)
        finally:
            self._let_go(task)
        return task.ended or task.id in self.runs

    def _take_over(self, task: Task) -> None:
        # Its last driver may have finished it between our reading and our locking.
        vars(task).update(vars(self.ledger.select("id = ?", task.id)[0]))
        if task.ended:
            return
        if task.state == "queued" and not (task.background or task.step or task.kind == "review"):
            self.finish(task, "never_sent", "the router stopped before its turn came")
        elif task.state != "queued" and not (task.durable or task.kind == "review"):
            self.finish(task, "unknown", "the router stopped while it was running")
        elif worker := self.roster.holder_of(task):
            self.update(task, background=True)
            self._start(Run(task, worker, adopted=True))

    def _abandon(self, task: Task) -> None:
        state: State = "never_sent" if task.state == "queued" else "unknown"
        self.finish(
            task, state, f"{task.worker} is no longer configured, so it could not be reached"
        )

    def _start(self, run: Run) -> None:
        self.runs[run.task.id] = run
        run.driver = asyncio.create_task(self._drive(run))
        self.changed.notify()

    async def _drive(self, run: Run) -> None:
        task = run.task
        try:
            # The transaction around its submission may have been rolled back.
            if self.ledger.db.value("SELECT 1 FROM tasks WHERE id = ?", task.id):
                await self.drivers[task.kind](run)
        except StoreError as error:
            # The ledger still has it open, so a later sweep takes it up again.
            self._complain(error)
            task.background = True
        except Exception as error:
            logging.getLogger(__name__).exception("task %s", task.id)
            state: State = "never_sent" if task.state == "queued" else "unknown"
            self.finish(task, state, f"following it failed: {type(error).__name__}: {error}")
        finally:
            del self.runs[task.id]
            self._let_go(task)
            self.roster.close_retired()
            self.changed.notify()

    def _worker_changed(self, worker: Worker) -> None:
        for run in self.runs.values():
            if run.worker is worker or run.task.worker == worker.name:
                run.changed.notify()
        self.changed.notify()

    @contextlib.contextmanager
    def _all_or_nothing(self, task: Task) -> Iterator[None]:
        before = dict(vars(task))
        try:
            with self.ledger.db.transaction():
                yield
        except BaseException:
            vars(task).update(before)
            raise
