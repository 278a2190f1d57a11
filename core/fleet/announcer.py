"""Tells the user of each ending and question, unless a waiting caller is about to."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from core import events
from core.fleet.reports import question_of
from core.store.database import StoreError
from core.store.ledger import Ledger, Task


class Wait:
    """The tasks that one caller waits for: those it named, and those that their teams gain."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.teams = {task.team for task in tasks}
        self.ids = {task.id for task in tasks}
        self._since = time.time()

    def covers(self, task: Task) -> bool:
        gained = task.created >= self._since or task.in_review
        return task.id in self.ids or (task.team in self.teams and gained)


class Announcer:
    """A task is marked as told only once it has been shown, so a crash hides nothing."""

    def __init__(self, ledger: Ledger, emit: events.Emit, attended: bool) -> None:
        """`attended`: a person sees announcements as they are made."""
        self._ledger = ledger
        self._emit = emit
        self._attended = attended
        self._waits: list[Wait] = []
        self._watched: Counter[str] = Counter()

    def is_watched(self, team: str) -> bool:
        return team in self._watched

    @contextlib.contextmanager
    def waiting(self, tasks: Sequence[Task]) -> Iterator[Wait]:
        wait, locks = Wait(tasks), self._ledger.db.locks
        self._waits.append(wait)
        self._watched += Counter(wait.teams)
        for team in wait.teams:
            locks.acquire(f"watch {team}")  # So that no other router announces them.
        try:
            yield wait
        finally:
            self._waits.remove(wait)
            self._watched -= Counter(wait.teams)
            for team in wait.teams - self._watched.keys():
                locks.release(f"watch {team}")

    def announce(self, task: Task) -> None:
        if self._attended and not task.user_told and not any(w.covers(task) for w in self._waits):
            self._ledger.update(task, user_told=True)
            text = task.result if task.ended else question_of(task)
            self._emit(events.TaskAnnounced(task.id, task.worker, task.state, text))

    def overdue(self) -> list[Task]:
        """What nobody has shown, and no caller in any router is waiting for."""
        if not self._attended:
            return []
        return [
            task
            for id, team in self._ledger.db.query("SELECT id, team FROM tasks WHERE NOT user_told")
            if not any(id in wait.ids for wait in self._waits) and not self._watched_elsewhere(team)
            for task in self._ledger.select("id = ?", id)
        ]

    def mark_shown(self, tasks: Sequence[Task]) -> None:
        if not (untold := [task for task in tasks if not task.user_told]):
            return
        for task in untold:
            task.user_told = True
        # A full disk must not keep the results from being shown.
        with contextlib.suppress(StoreError), self._ledger.db.transaction():
            for task in untold:
                self._ledger.update(task, user_told=True)

    def _watched_elsewhere(self, team: str) -> bool:
        if self.is_watched(team):
            return False
        free = self._ledger.db.locks.acquire(f"watch {team}")
        self._ledger.db.locks.release(f"watch {team}")
        return not free
