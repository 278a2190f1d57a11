"""The router: the open conversation, the model and the fleet, behind every front end."""

import asyncio
import contextlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING

from core import events, paths, prompts, startup
from core.chat import Turn
from core.claude import Claude
from core.config import ConfigError, ConfigFile
from core.conversation import Conversation
from core.fleet import reports
from core.local_tools import local_tools
from core.logs import log_to_file
from core.store import archive
from core.store.database import Database, StoreError
from core.store.ledger import Ledger, Task
from core.store.schema import ROUTER_MIGRATIONS
from core.tools import Toolset
from core.toolspec import Host, Result, UsageError

if TYPE_CHECKING:
    from core.fleet.fleet import Fleet
    from core.fleet.orders import Orders

LATEST = ""  # In place of a conversation's id.
WATCH_SECONDS = 1


class Router:
    def __init__(
        self,
        config_file: ConfigFile,
        emit: events.Emit,
        ask: events.Ask,
        *,
        attended: bool,
        resume: str | None = None,
        adopt: bool = True,
    ) -> None:
        """`attended`: a person is at the prompt. `adopt`: take up tasks left by earlier runs."""
        self.on_change: Callable[[], None] = lambda: None  # A worker or a task has changed.
        self._adopt = adopt
        self.emit, self.ask, self.attended = emit, ask, attended
        self.cwd = Path.cwd()
        self.host = Host(config_file)
        log_to_file(self.host)
        self.claude = Claude()
        self.db = Database(paths.state_dir(paths.ROUTER) / "router.db", ROUTER_MIGRATIONS)
        self.ledger = Ledger(self.db)
        self.conversation = self._open(resume)
        self.started_fleet: Fleet | None = None
        self._orders: Orders | None = None
        self._config = config_file.last_good
        self._complaint = ""
        self.refresh()
        self._watcher = asyncio.create_task(self._watch())

    @property
    def fleet(self) -> "Fleet":
        """Started on first use, so that a router with no workers never imports `mcp`."""
        if self.started_fleet is None:
            with startup.importing():
                from core.fleet.fleet import Fleet
            startup.allow_many_connections()
            self.started_fleet = Fleet(self.host, self.ledger, self.emit, self.ask, self.attended)
            self.started_fleet.tasks.changed.on_notify = lambda: self.on_change()
            if self._adopt:
                self.started_fleet.tasks.sweep()
        return self.started_fleet

    @property
    def model(self) -> str:
        return self.conversation.marks.model or self._config.model

    def orders(self, allowed: Collection[str] | None = None) -> "Orders":
        from core.fleet.orders import Orders

        if self._orders is None or self._orders.allowed != allowed:
            self._orders = Orders(self.fleet.tasks, self.conversation, allowed)
        return self._orders

    def situation(self, only: Collection[str] | None = None) -> "RouterSituation":
        return RouterSituation(self, only)

    async def turn(self, *, think: bool = False, only: Collection[str] | None = None) -> Turn:
        """`only`: withhold the local tools, and every worker but these."""
        self.refresh()
        self.connect()
        await self.claude.load()
        situation = self.situation(only)
        return Turn(self.claude, self.host, self.conversation, situation, self.emit, think=think)

    def switch(self, resume: str | None) -> None:
        """Go to a saved conversation, or with None to a new one."""
        if resume is None or self.resolve(resume) != self.conversation.id:
            previous, self.conversation, self._orders = self.conversation, self._open(resume), None
            previous.close()

    def refresh(self) -> None:
        """Apply any edit to the config file, and take up tasks that no router is driving."""
        try:
            config, self._complaint = self.host.config_file.current(), ""
        except ConfigError as error:
            config = self._config
            if str(error) != self._complaint:
                self._complaint = str(error)
                self.emit(events.Notice(f"{error} The earlier settings stay in force.", "warning"))
        if config != self._config:
            self._config = config
            self.host.secrets.add_config(config)
            self.emit(events.Notice(f"Applied the changes to {self.host.config_file.path.name}."))
            if self.started_fleet:
                self.started_fleet.roster.apply(config.workers)
        if self.started_fleet and self._adopt:
            self.started_fleet.tasks.sweep()
        if self.attended:
            self.connect()

    def connect(self) -> "Fleet | None":
        """Start on the workers, if there are any. Unattended, that waits until they are needed."""
        return self.fleet if self._config.workers else self.started_fleet

    def foreground(self) -> list[Task]:
        runs = self.started_fleet.tasks.runs.values() if self.started_fleet else ()
        return [run.task for run in runs if not run.task.background and not run.task.ended]

    def detach(self) -> None:
        """Move the foreground's tasks to the background."""
        if tasks := self.foreground():
            self.fleet.tasks.to_background(tasks)

    async def aclose(self) -> None:
        self._watcher.cancel()
        closing = [self.host.aclose(), self.claude.aclose()]
        if self.started_fleet:
            closing.append(self.started_fleet.aclose())
        for error in await asyncio.gather(*closing, return_exceptions=True):
            if error:
                self.emit(events.Notice(str(error), "error"))
        self.db.close()

    def resolve(self, resume: str) -> str:
        if resume != LATEST:
            try:
                return archive.resolve(self.db, resume)
            except LookupError as error:
                raise UsageError(str(error)) from None
        if not (latest := archive.listings(self.db, limit=1)):
            raise UsageError("There is no saved conversation to continue.")
        return latest[0].id

    def _open(self, resume: str | None) -> Conversation:
        return Conversation(
            self.db, self.host.secrets, None if resume is None else self.resolve(resume)
        )

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(WATCH_SECONDS)
            with contextlib.suppress(StoreError):  # The next turn or command reports it.
                self.refresh()


class RouterSituation:
    """What a turn of the router's model may use and is told."""

    def __init__(self, router: Router, only: Collection[str] | None) -> None:
        self.cwd = router.cwd
        self._router = router
        self._conversation = router.conversation
        self._only = only
        self._limit_stated = only is None

    async def briefing(self) -> tuple[str, Toolset]:
        router, machines = self._router, []
        tools = local_tools() if self._only is None else ()
        toolset = Toolset(tools)
        if router.connect() and router.fleet.roster.workers:
            await router.fleet.settle()
            orders, catalog = router.orders(self._only), router.fleet.catalog
            toolset = Toolset([*tools, *catalog.tools(orders)], catalog.explain(orders))
            machines = catalog.machines()
        system = prompts.router_system(self.cwd, self._conversation.created, machines)
        return router.host.secrets.clean(system), toolset

    def deliver_news(self) -> None:
        conversation, ledger = self._conversation, self._router.ledger
        if not self._limit_stated:
            self._limit_stated = True
            conversation.add_note(prompts.workers_only(list(self._only or ())))
        if news := ledger.news(conversation.id):
            with conversation.transaction():
                conversation.add_note(reports.news(news))
                ledger.mark_model_told(news)

    def open_work(self) -> str:
        tasks = self._router.ledger.open_tasks(self._conversation.id)
        return f"Tasks still open:\n{reports.listing(tasks[:200])}" if tasks else ""

    def lost_call(self, id: str) -> Result | None:
        ledger = self._router.ledger
        if not (
            tasks := ledger.select("conversation = ? AND call_id = ?", self._conversation.id, id)
        ):
            return None
        ledger.mark_model_told(tasks)
        return reports.result_of(tasks)
