"""One MCP connection, over stdio, ssh, SSE or streamable HTTP.

Run as a script, it connects to each configured worker and lists its tools.
"""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, Self

import httpx2
import mcp
import pydantic
from mcp import types
from mcp.client.oauth import OAuthError

from core.config import ConfigError, Server, find_config
from core.link.faults import LinkError, ServerError, explain, http_status, last_words
from core.link.oauth import Login
from core.link.stdio import Child
from core.link.web import CONNECT_SECONDS, http_client, http_transport, seen_statuses

__all__ = ["Connection", "LinkError", "Payload", "ServerError"]

Json = dict[str, Any]

CLOSE_SECONDS = 6
MOST_TOOLS = 10_000


class Payload(pydantic.BaseModel, extra="allow"):
    """Any JSON object."""


class Connection:
    """Single-use. A task of its own holds the SDK's client, which must be left where entered."""

    def __init__(self, server: Server, login: Login | None = None, **options: Any) -> None:
        """`options` go to the SDK's Client."""
        self.server = server
        self.tools: list[Json] = []
        self.extensions: dict[str, Json] = {}
        self.on_tools_changed: Callable[[], None] = lambda: None
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.http: httpx2.AsyncClient | None = None
        self._login = login or Login(server)
        self._options = options
        self._child = Child()
        self._ready = asyncio.Event()
        self._tools_stale = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._owner = asyncio.create_task(self._own())
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await self._ready.wait()
        except TimeoutError:
            self.drop(f"no answer in {CONNECT_SECONDS} s{last_words(self.log)}")
        except asyncio.CancelledError:
            await self.__aexit__()
            raise
        if self.lost.done():
            await self.__aexit__()
            raise LinkError(self.lost.result(), sent=False)
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.drop("the connection was closed")
        if self._ready.is_set():
            await asyncio.wait([self._owner], timeout=CLOSE_SECONDS)
        self._owner.cancel()
        await asyncio.wait([self._owner])

    def drop(self, reason: str) -> None:
        if not self.lost.done():
            self.lost.set_result(reason)

    @property
    def log(self) -> str:
        """The end of what a stdio server has written to its standard error."""
        return self._child.log

    async def list_tools(self) -> None:
        tools: list[Json] = []
        cursors: list[str | None] = [None]
        while len(cursors) == 1 or cursors[-1]:
            with self._translated():
                page = await self._client.list_tools(cursor=cursors[-1])
            tools += [_as_json(tool) for tool in page.tools]
            cursors.append(page.next_cursor)
            if max(len(tools), len(cursors)) > MOST_TOOLS:
                raise ServerError(f"it lists more than {MOST_TOOLS:,} tools or pages")
        if tools != self.tools:
            self.tools = tools
            self.on_tools_changed()

    async def call(
        self,
        tool: str,
        arguments: Json,
        meta: Any = None,
        on_progress: Callable[[float, float | None, str | None], Awaitable[None]] | None = None,
    ) -> Json:
        with self._translated():
            result = await self._client.call_tool(tool, arguments, None, on_progress, meta=meta)  # type: ignore[arg-type]
        return _as_json(result)

    async def request(self, method: str, params: Json, timeout: float | None = None) -> Json:
        """A method from an extension."""
        name_param = "taskId" if method.startswith("tasks/") else None
        declared = mcp.Method(method, Payload, Payload, name_param=name_param)
        with self._translated():
            result = await self._client.request(
                declared, Payload(**params), read_timeout_seconds=timeout
            )
        return result.model_extra or {}

    async def _own(self) -> None:
        statuses: list[int] = []
        seen_statuses.set(statuses)
        try:
            async with contextlib.AsyncExitStack() as stack:
                transport = await self._transport(stack)
                self._client = client = mcp.Client(
                    _noticing_the_end(transport, self._ended),
                    message_handler=self._notified,
                    validate_tool_results=False,
                    cache=None,
                    **self._options,
                )
                await stack.enter_async_context(client)
                self.extensions = client.server_capabilities.extensions or {}
                if client.server_capabilities.tools:
                    await self.list_tools()
                for job in (self._keep_tools_fresh(), self._listen_for_changes()):
                    stack.callback(asyncio.create_task(job).cancel)
                self._ready.set()
                await asyncio.shield(self.lost)
        except Exception as error:
            self.drop(self._explain(error, statuses))
        finally:
            self._ready.set()

    def _ended(self) -> None:
        # While connecting, the error that follows says more than the bare end of the stream.
        if self._ready.is_set():
            self.drop(self._explain(EOFError(), []))

    async def _notified(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._tools_stale.set()

    async def _keep_tools_fresh(self) -> None:
        while await self._tools_stale.wait():
            self._tools_stale.clear()
            with contextlib.suppress(LinkError, ServerError):
                await self.list_tools()
            await asyncio.sleep(0.1)  # A server that announces changes without end is not chased.

    async def _listen_for_changes(self) -> None:
        """Newer servers announce changes only on a stream, whose end also hints at a lost link."""
        tools = self._client.server_capabilities.tools
        pause = 1
        while tools and tools.list_changed and not self._client.session.initialize_result:
            try:
                async with self._client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._tools_stale.set()
            except (mcp.MCPError, RuntimeError) as error:
                if getattr(error, "code", None) == types.METHOD_NOT_FOUND:
                    return
            self._tools_stale.set()
            await asyncio.sleep(pause := min(pause * 2, 60))

    async def _transport(self, stack: contextlib.AsyncExitStack) -> Any:
        if not self.server.url:
            return self._child.transport(self.server, stack)
        self.http = await http_client(self.server, self._login)
        stack.push_async_callback(self.http.aclose)
        return http_transport(self.server, self.http)

    def _explain(self, error: BaseException, statuses: list[int]) -> str:
        return explain(self.server, error, statuses, self.log)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        if self.lost.done():
            raise LinkError(self.lost.result(), sent=False)
        statuses: list[int] = []
        token = seen_statuses.set(statuses)
        try:
            yield
        except OAuthError as error:
            reason = self._explain(error, statuses)
            if error.reason == "insufficient_scope":  # The link and its other calls are sound.
                raise ServerError(reason) from error
            self.drop(reason)
            raise LinkError(reason, sent=_began(statuses)) from error
        except (mcp.MCPError, RuntimeError, ValueError) as error:
            status = statuses[-1] if statuses else 200
            broken = mcp.ConnectionClosedError | mcp.RequestTimeoutError | mcp.SessionNotFoundError
            turned_away = status in (401, 403, 421) or isinstance(error, mcp.SessionNotFoundError)
            if not (isinstance(error, broken) or turned_away or status > 500 or self.lost.done()):
                reason = http_status(status) if status in (413, 429) else str(error)[:2000]
                raise ServerError(reason, getattr(error, "code", 0)) from error
            self.drop(reason := self._explain(error, statuses))
            unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            raise LinkError(reason, sent=_began(statuses) or not (unsent or turned_away)) from error
        finally:
            seen_statuses.reset(token)


def _began(statuses: list[int]) -> bool:
    """An earlier round of the same call, such as a question, may have been answered."""
    return any(200 <= status < 300 for status in statuses)


def _as_json(model: pydantic.BaseModel) -> Json:
    return model.model_dump(by_alias=True, mode="json", exclude_none=True)


@contextlib.asynccontextmanager
async def _noticing_the_end(transport: Any, ended: Callable[[], None]) -> AsyncIterator[Any]:
    """The SDK tells nobody that an idle server has gone, so watch its stream of messages."""

    class Watched(contextlib.nullcontext[None]):
        async def __aiter__(self) -> AsyncIterator[Any]:
            async for message in incoming:
                yield message
            ended()

    async with transport as (incoming, outgoing):
        yield Watched(), outgoing


async def _list_all(servers: list[Server]) -> bool:
    async def listing(server: Server) -> tuple[bool, list[str]]:
        try:
            async with Connection(server) as connection:
                names = [f"  {tool['name']}" for tool in connection.tools]
                return True, [f"{server.name}: {len(names)} tools", *names]
        except LinkError as error:
            return False, [f"{server.name}: down: {error}"]

    listings = await asyncio.gather(*map(listing, servers))
    for line in [line for _, lines in listings for line in lines] or ["No worker is configured."]:
        print(line if line.isprintable() else ascii(line))
    return all(up for up, _ in listings)


if __name__ == "__main__":
    import argparse
    import logging

    logging.disable()
    parser = argparse.ArgumentParser(description="List each configured worker's tools.")
    parser.add_argument("--config", metavar="FILE")
    try:
        workers = find_config(parser.parse_args().config).last_good.workers
    except ConfigError as fault:
        parser.exit(2, f"{fault}\n")
    sys.exit(0 if asyncio.run(_list_all(workers)) else 1)
