"""One worker: the task that connects to it, reconnects, and keeps its tool list."""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from mcp import types
from mcp.client import ClientExtension, NotificationBinding, ResultClaim

from core import VERSION, events, protocol
from core.config import Server, expand
from core.fleet import forms
from core.link.oauth import Login
from core.secrets import Secrets
from core.toolspec import Json
from core.waiting import Signal
from mcp_client import Connection, LinkError, Payload, ServerError

QUICK_ATTEMPT = 3  # A call waits this long for a reconnect, unless the last took longer to fail.
STEADY_AFTER = 10  # A link that lasted this long starts its backoff afresh.


@dataclass(frozen=True)
class Surroundings:
    """What every worker needs of the fleet."""

    emit: events.Emit
    ask: events.Ask
    secrets: Secrets
    on_change: Callable[["Worker"], None]
    longest_pause: Callable[["Worker"], float]


class Worker:
    def __init__(self, server: Server, around: Surroundings, delay: float = 0) -> None:
        self.server = server
        self.address = address_of(server)
        self.state: Literal["connecting", "up", "down"] = "connecting"
        self.reason = ""
        self.connection: Connection | None = None
        self.tools: list[Json] = []  # Kept while it is down, so that the tool list stays put.
        self.mesh: Json = {}  # What our own worker says of itself; empty for other servers.
        self.latency: float | None = None
        self.log = ""
        self.task_listeners: dict[str, Callable[[Json], None]] = {}
        self.changed = Signal()
        self.login = Login(server, around.secrets.add_value)
        self._around = around
        self._attempts = 0
        self._fails_slowly = False
        self._hurry = False
        self._supervisor = asyncio.create_task(self._supervise(delay))

    @property
    def name(self) -> str:
        return self.server.name

    @property
    def link(self) -> Connection | None:
        return self.connection if self.connection and not self.connection.lost.done() else None

    @property
    def encryption(self) -> str:
        url = expand(self.server.url or "").lower()
        if not url:
            return "ssh" if self.server.ssh else "local"
        return "TLS" if url.startswith("https") else "none"

    @property
    def outlives_router(self) -> bool:
        return bool(self.mesh.get("outlivesClient", self.server.url))

    def parameters(self, tool: str) -> Json | None:
        """The named tool's parameters, or None if it has no such tool."""
        found = next((listed for listed in self.tools if listed["name"] == tool), None)
        return found and dict(found["inputSchema"].get("properties") or {})

    async def connected(self) -> Connection:
        """The live connection. One that is down gets one more quick attempt."""
        await self.changed.until(lambda: self.state != "connecting")
        if not self.link and not self._fails_slowly:
            attempts = self._attempts
            self.retry_now()
            # One that has only just been lost is most likely restarting.
            patience = QUICK_ATTEMPT if self.state == "down" else None
            await self.changed.until(lambda: self.link or self._attempts > attempts, patience)
        if link := self.link:
            return link
        raise LinkError(f"{self.name} is down: {self.reason}", sent=False)

    async def probe_if_down(self) -> None:
        with contextlib.suppress(LinkError):
            await self.connected()

    def retry_now(self) -> None:
        self._hurry = True
        self.changed.notify()

    async def sign_in(self, show: Callable[[str, str], Awaitable[None]]) -> None:
        """Log in, and connect with the new tokens. A link that has a login reads them itself."""
        await self.probe_if_down()  # Its refusal says where to log in.
        await self.login.sign_in(show)
        if (link := self.link) and link.http and not link.http.auth:
            link.drop("it is reconnecting with the new login")
        self._fails_slowly = False
        attempts = self._attempts
        if not self.link:
            self.retry_now()
            await self.changed.until(lambda: self._attempts > attempts)
        await self.connected()

    async def probe(self, timeout: float) -> None:
        """Measure the round trip, and find out whether a quiet link is still there."""
        start = time.monotonic()
        with contextlib.suppress(LinkError, ServerError, TimeoutError):
            async with asyncio.timeout(timeout):
                if self.state != "connecting":
                    link, start = await self.connected(), time.monotonic()
                    self.latency = None
                    await link.list_tools()
                    self.latency = time.monotonic() - start
        if self.state == "up" and not self.link:
            await self.changed.until(lambda: self.link or self.state == "down", timeout)

    async def aclose(self) -> None:
        self._supervisor.cancel()
        await asyncio.wait([self._supervisor])
        self.state, self.reason, self._fails_slowly = "down", "it was removed", True
        self.changed.notify()

    async def _supervise(self, delay: float) -> None:
        await asyncio.sleep(delay)
        pause = 0.0
        while True:
            started, self._hurry = time.monotonic(), False
            connection = self._new_connection()
            try:
                async with connection:
                    self._came_up(connection)
                    self.reason = self._around.secrets.clean(await asyncio.shield(connection.lost))
                    self._changed()
                if time.monotonic() - started > STEADY_AFTER:
                    pause = 0
            except LinkError as error:
                self._fails_slowly = time.monotonic() - started > QUICK_ATTEMPT
                self._went_down(str(error))
                if not self.connection:  # Never up, so it is not merely restarting.
                    pause = max(pause, 1)
            self.log = self._around.secrets.clean(connection.log)
            await self.changed.until(lambda: self._hurry, pause)
            pause = min(max(pause * 2, 0.1), self._around.longest_pause(self))

    def _new_connection(self) -> Connection:
        return Connection(
            self.server,
            self.login,
            client_info=types.Implementation(name="researchmesh-router", version=VERSION),
            elicitation_callback=self._elicit,
            extensions=[TasksExtension(self._task_pushed)],
        )

    def _came_up(self, connection: Connection) -> None:
        def take_tools() -> None:
            self.tools = self._around.secrets.clean(connection.tools)
            self._changed()

        if self.state == "down":
            self._around.emit(events.Notice(f"{self.name} is up."))
        self.state, self.reason, self.connection = "up", "", connection
        self.mesh = connection.extensions.get(protocol.MESH) or {}
        self._attempts, self._fails_slowly = self._attempts + 1, False
        connection.on_tools_changed = take_tools
        take_tools()

    def _went_down(self, reason: str) -> None:
        self.reason = self._around.secrets.clean(reason)
        if self.state != "down":
            self._around.emit(events.Notice(f"{self.name} is down: {self.reason}", "warning"))
        self.state, self._attempts, self._hurry = "down", self._attempts + 1, False
        self._changed()

    def _changed(self) -> None:
        self.changed.notify()
        self._around.on_change(self)

    async def _elicit(
        self, context: object, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        request = params.model_dump(by_alias=True, mode="json", exclude_none=True)
        return types.ElicitResult(**await forms.fill_in(self._around.ask, self.name, request))

    async def _task_pushed(self, params: Payload) -> None:
        state = params.model_extra or {}
        if listener := self.task_listeners.get(str(state.get("taskId"))):
            listener(state)


def address_of(server: Server) -> str:
    """Stands for where the server is, without storing a URL that may hold a secret."""
    return hashlib.sha256(ascii([server.url, server.command, server.ssh]).encode()).hexdigest()[:16]


def same_connection(old: Server, new: Server) -> bool:
    return old == replace(
        new, description=old.description, tags=old.tags, timeout_seconds=old.timeout_seconds
    )


class TaskHandle(types.Result):
    result_type: Literal["task"]
    task_id: str


class TasksExtension(ClientExtension):
    """Opts in to Tasks. A handle comes back under `_meta`, for the ledger to follow."""

    identifier = protocol.TASKS

    def __init__(self, on_pushed: Any) -> None:
        self._on_pushed = on_pushed

    def claims(self) -> list[ResultClaim[Any]]:
        async def pass_on(handle: TaskHandle, context: object) -> types.CallToolResult:
            return types.CallToolResult(
                content=[], _meta={protocol.TASKS: {"handle": handle.task_id}}
            )

        return [ResultClaim(result_type="task", model=TaskHandle, resolve=pass_on)]

    def notifications(self) -> list[NotificationBinding[Any]]:
        return [
            NotificationBinding(
                method="notifications/tasks", params_type=Payload, handler=self._on_pushed
            )
        ]
