"""The status bar: model, workers, tasks, context and cost."""

import contextlib

from core.router import Router
from core.store import spending
from core.store.database import StoreError


class StatusBar:
    def __init__(self, router: Router) -> None:
        self._router = router
        self._cost = ""

    def text(self, spending_changed: bool) -> str:
        router = self._router
        parts = [router.model.removeprefix("claude-")]
        if fleet := router.started_fleet:
            workers, tasks = (
                fleet.roster.workers.values(),
                [run.task for run in fleet.tasks.runs.values()],
            )
            if workers:
                parts.append(
                    f"{sum(bool(worker.link) for worker in workers)}/{len(workers)} workers"
                )
            if background := sum(task.background and not task.in_review for task in tasks):
                parts.append(f"{background} in background")
            if questions := sum(bool(task.questions) for task in tasks):
                parts.append(f"{questions} in /inbox")
        tokens = router.conversation.marks.tokens
        window = router.claude.dialect(
            router.model, router.host.config_file.last_good.claude.builtin_tools
        ).window
        parts.append(f"context {tokens / window:.0%}" if window else f"context {tokens:,}")
        if spending_changed:
            with contextlib.suppress(StoreError):
                spent = spending.total(router.db, router.conversation.id)
                self._cost = (
                    f"{spent.cost}, {spent.cache_share:.0%} cached" if spent.requests else ""
                )
        parts.append(
            "no API key" if router.claude.loaded and not router.claude.has_key else self._cost
        )
        return " · ".join(filter(None, parts))
