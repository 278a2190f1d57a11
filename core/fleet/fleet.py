"""The fleet's parts, wired together, and how they start and stop."""

import functools

from core import events
from core.fleet import reports
from core.fleet.catalog import Catalog
from core.fleet.copy import drive_copy
from core.fleet.direct_shell import drive_shell
from core.fleet.mail import Mail
from core.fleet.remote_call import RemoteCall
from core.fleet.review import Review
from core.fleet.roster import Roster, name_some
from core.fleet.tasks import Run, Tasks
from core.store.ledger import Ledger, Task
from core.toolspec import Host

CATCH_UP_SECONDS = 2
HANDOVER_SECONDS = 10


class Fleet:
    def __init__(
        self, host: Host, ledger: Ledger, emit: events.Emit, ask: events.Ask, attended: bool
    ) -> None:
        self.roster = Roster(emit, ask, host.secrets)
        self.tasks = tasks = Tasks(ledger, self.roster, host, emit, attended)
        self.catalog = Catalog(self.roster, emit)
        self._emit = emit
        self.mail = mail = Mail(tasks)
        tasks.on_end = mail.task_ended
        tasks.drivers = {
            "call": lambda run: RemoteCall(tasks, mail, run).drive(),
            "review": lambda run: Review(tasks, run).drive(),
            "copy": functools.partial(drive_copy, tasks),
            "shell": functools.partial(drive_shell, tasks),
        }
        self.roster.apply(host.config_file.last_good.workers)

    async def settle(self) -> None:
        """Wait briefly for first connections, and for news of the tasks that were taken over."""
        await self.roster.first_connections()

        def behind() -> list[Run]:
            runs = self.tasks.runs.values()
            awaited = [
                run for run in runs if run.adopted and run.task.durable and not run.heard_from
            ]
            return [run for run in awaited if run.worker and run.worker.link]

        if not await self.tasks.changed.until(lambda: not behind(), CATCH_UP_SECONDS):
            for run in behind():
                run.heard_from = True

    def current_task(self, worker: str) -> Task | None:
        runs = self.tasks.runs.values()
        return next((r.task for r in runs if r.task.worker == worker and not r.task.ended), None)

    async def aclose(self) -> None:
        tasks = self.tasks
        try:
            await tasks.changed.until(self._ready_to_leave, HANDOVER_SECONDS)
        finally:
            left = [run for run in tasks.runs.values() if not run.task.ended]
            await tasks.aclose()
            try:
                self._account_for(left)
            finally:
                await self.roster.aclose()

    def _ready_to_leave(self) -> bool:
        """Whether everything that can still be given to a worker has been."""
        for run in self.tasks.runs.values():
            task, worker = run.task, run.worker
            if task.ended or task.kind != "call" or not worker or worker.state == "down":
                continue
            next_in_line = task.state == "queued" and worker.mesh and worker.link
            if next_in_line or not self.tasks.handed_over([task]) or (task.answers and worker.link):
                return False
        return True

    def _account_for(self, runs: list[Run]) -> None:
        going_on, later, lost = [], [], []
        for run in runs:
            task, label = run.task, f"{run.task.id} on {run.task.worker}"
            if task.kind == "review" or task.state == "queued":
                later.append(label)
            elif task.durable and run.worker and run.worker.outlives_router:
                going_on.append(label)
            else:
                lost.append(label)
                if not task.durable:
                    self.tasks.finish(task, "unknown", "the router exited while it was running")
        asking = [run.task for run in runs if run.task.state == "asking"]
        for task in asking:
            self._emit(events.Notice(reports.outcome_text(task, for_model=False)))
        if going_on:
            self._emit(
                events.Notice(
                    f"Still running: {name_some(going_on)}. Start again and /wait to collect."
                )
            )
        if later:
            self._emit(events.Notice(f"To go on when the router next starts: {name_some(later)}."))
        if lost:
            self._emit(
                events.Notice(
                    f"Cannot outlive the router, so ending now: {name_some(lost)}.", "warning"
                )
            )
