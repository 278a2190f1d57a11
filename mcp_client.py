"""One MCP connection, over stdio, ssh, SSE or streamable HTTP.

Run as a script, it connects to each configured worker and lists its tools.
"""

import asyncio
import contextlib
import contextvars
import functools
import os
import re
import shlex
import signal
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from http import HTTPStatus
from typing import Any, Self

import httpx2
import mcp
import pydantic
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from core.config import ConfigError, Server, expand, find_config

Json = dict[str, Any]

CONNECT_SECONDS = 15
CLOSE_SECONDS = 6
LARGEST_MESSAGE = 256 * 2**20
MOST_TOOLS = 10_000
LOG_BYTES = 16_384
SSH_OPTIONS = (
    "BatchMode=yes",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "ConnectTimeout=10",
)
SSH_VARIABLES = ("SSH_AUTH_SOCK", "KRB5CCNAME", "XDG_RUNTIME_DIR")
SSH_ADVICE = {
    "IDENTIFICATION HAS CHANGED": "its ssh host key has changed. Find out why, then update known_hosts",
    "Host key verification failed": "its ssh host key is unknown. Run `{ssh}` once and accept the key",
    "Permission denied \\(": "ssh did not accept your key. Use ssh-add or ssh-copy-id until `{ssh}` asks for nothing",
    "researchmesh-worker.*(not found|No such file)": "researchmesh-worker is not installed there, or needs remote_command",
}

_statuses: contextvars.ContextVar[list[int]] = contextvars.ContextVar("statuses")


class LinkError(Exception):
    """No answer came. Unless `sent` is false, the request may still have been carried out."""

    def __init__(self, reason: str, *, sent: bool = True) -> None:
        super().__init__(reason)
        self.sent = sent


class ServerError(Exception):
    """The server answered with an error, or with something that is not MCP."""

    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class Payload(pydantic.BaseModel, extra="allow"):
    """Any JSON object."""


class Connection:
    """Single-use. A task of its own holds the SDK's client, which must be left where entered."""

    def __init__(self, server: Server, auth: httpx2.Auth | None = None, **options: Any) -> None:
        """`options` go to the SDK's Client."""
        self.server = server
        self.tools: list[Json] = []
        self.extensions: dict[str, Json] = {}
        self.on_tools_changed: Callable[[], None] = lambda: None
        self.lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self.http: httpx2.AsyncClient | None = None
        self._auth = auth
        self._options = options
        self._log = bytearray()
        self._read_log: Callable[[], None] = lambda: None
        self._ready = asyncio.Event()
        self._tools_stale = asyncio.Event()

    async def __aenter__(self) -> Self:
        self._owner = asyncio.create_task(self._own())
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await self._ready.wait()
        except TimeoutError:
            self.drop(f"no answer in {CONNECT_SECONDS} s{self._last_words()}")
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
        self._read_log()
        return self._log.decode(errors="replace")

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
        _statuses.set(statuses)
        try:
            async with contextlib.AsyncExitStack() as stack:
                transport = self._http(stack) if self.server.url else self._stdio(stack)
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

    def _http(self, stack: contextlib.AsyncExitStack) -> Any:
        url = _resolved(self.server.url or "")
        headers = {name: _resolved(value) for name, value in self.server.headers.items()}
        if self.server.token_env:
            headers["Authorization"] = f"Bearer {_resolved(f'${self.server.token_env}').strip()}"
        if not all(value.isascii() and value.isprintable() for value in headers.values()):
            raise ConfigError("its token or a header has characters that HTTP cannot carry")
        self.http = client = httpx2.AsyncClient(
            headers=headers,
            auth=self._auth,
            verify=_trust_store(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")),
            timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),  # Deadlines belong to the calls.
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=4),
            event_hooks={"response": [_record_status]},
        )
        stack.push_async_callback(client.aclose)
        if self.server.uses_sse:
            return sse_client(
                url,
                httpx_client_factory=lambda *_, **__: client,
                max_sse_event_size=LARGEST_MESSAGE,
            )
        return streamable_http_client(
            url,
            http_client=client,
            max_sse_event_size=LARGEST_MESSAGE,
            keep_open_on_network_error=True,
        )

    def _stdio(self, stack: contextlib.AsyncExitStack) -> Any:
        loop, (reader, writer) = asyncio.get_running_loop(), os.pipe()
        os.set_blocking(reader, False)
        leader: list[int] = []

        def read_log() -> None:
            with contextlib.suppress(BlockingIOError):
                self._log += os.read(reader, 2**20)
                if not leader and (pid := re.search(rb"(?m)^(\d+)\n", self._log)):
                    leader.append(int(pid[1]))
                    del self._log[: pid.end()]
                del self._log[:-LOG_BYTES]

        def finish() -> None:
            read_log()
            self._read_log = lambda: None
            loop.remove_reader(reader)
            os.close(reader)
            # The SDK signals nobody when the server exits in time and leaves children behind.
            for pid in leader:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)

        self._read_log = read_log
        loop.add_reader(reader, read_log)
        stack.callback(finish)
        errlog = stack.enter_context(open(writer, "w"))  # noqa: SIM115
        argv, env = _command(self.server)
        # The SDK hides the child's pid, so a shell reports its own and then becomes the server.
        arguments = ["-c", 'echo $$ >&2; exec "$@"', "sh", *argv]
        cwd = self.server.cwd and expand(self.server.cwd)
        return mcp.stdio_client(
            mcp.StdioServerParameters(command="/bin/sh", args=arguments, env=env, cwd=cwd), errlog
        )

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        if self.lost.done():
            raise LinkError(self.lost.result(), sent=False)
        statuses: list[int] = []
        token = _statuses.set(statuses)
        try:
            yield
        except (mcp.MCPError, RuntimeError, ValueError) as error:
            status = statuses[-1] if statuses else 200
            broken = mcp.ConnectionClosedError | mcp.RequestTimeoutError | mcp.SessionNotFoundError
            turned_away = status in (401, 403, 421) or isinstance(error, mcp.SessionNotFoundError)
            if not (isinstance(error, broken) or turned_away or status > 500 or self.lost.done()):
                reason = _http_status(status) if status in (413, 429) else str(error)[:2000]
                raise ServerError(reason, getattr(error, "code", 0)) from error
            self.drop(reason := self._explain(error, statuses))
            unsent = isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
            # An earlier round of the same call, such as a question, may have been answered.
            began = any(200 <= earlier < 300 for earlier in statuses)
            raise LinkError(reason, sent=began or not (unsent or turned_away)) from error
        finally:
            _statuses.reset(token)

    def _explain(self, error: BaseException, statuses: list[int]) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, ConfigError | LinkError | ServerError):
            return str(error)
        if statuses and statuses[-1] >= 400:
            return _http_status(statuses[-1]) + self._status_advice(statuses[-1])
        if isinstance(error, mcp.RequestTimeoutError):
            return "it stopped answering"
        if not isinstance(error, mcp.ConnectionClosedError | EOFError | httpx2.HTTPError):
            return f"{error}{self._last_words()}"
        if self.server.url:
            return _network_fault(error)
        for pattern, advice in SSH_ADVICE.items() if self.server.ssh else ():
            if re.search(pattern, self.log):
                return advice.format(ssh=shlex.join(["ssh", *self.server.ssh_arguments]))
        return f"{'ssh' if self.server.ssh else 'the process'} ended{self._last_words()}"

    def _status_advice(self, status: int) -> str:
        if status in (401, 403) and self.server.token_env:
            return f": it refused the token in ${self.server.token_env}"
        if status == 421:
            return ": start the worker with --allowed-host and the name in this url"
        if status == 401:
            return f": set token_env, or run /login {self.server.name}"
        return ": check the url's path and transport" if status in (404, 405) else ""

    def _last_words(self) -> str:
        lines = [line.strip()[-200:] for line in self.log.splitlines() if line.strip()]
        return f": {' | '.join(lines[-2:])}" if lines else ""


def _command(server: Server) -> tuple[list[str], dict[str, str]]:
    if server.command:
        # A value that is only an unset variable is left out, as it is from this environment.
        env = {
            k: expand(v)
            for k, v in server.env.items()
            if not re.fullmatch(r"\$\{?\w+\}?", v) or expand(v) != v
        }
        return [expand(word) for word in server.command], env
    command = server.remote_command or "researchmesh-worker --attach"
    command = command if isinstance(command, str) else shlex.join(command)
    login = shlex.quote(f'export PATH="$PATH:$HOME/.local/bin"; {command}')
    *options, destination = map(expand, server.ssh_arguments)
    # The user's options come first, because ssh keeps the first value that it is given.
    argv = ["ssh", *options, "-T", *(f"-o{option}" for option in SSH_OPTIONS), "--", destination]
    env = {name: os.environ[name] for name in SSH_VARIABLES if name in os.environ}
    return [*argv, f'exec "$SHELL" -l -c {login}'], env


def _resolved(text: str) -> str:
    for name in re.findall(r"\$\{?(?:env:)?([A-Za-z_]\w*+)(?!:-)", text):
        if not os.environ.get(name):
            raise ConfigError(f"${name} is not set. Export it and start again")
    return expand(text)


@functools.cache
def _trust_store(*overrides: str | None) -> ssl.SSLContext:
    """Shared, because loading it takes longer than connecting to a worker."""
    return httpx2.create_ssl_context()


async def _record_status(response: httpx2.Response) -> None:
    # The SDK reports most statuses as one anonymous error.
    _statuses.get([]).append(response.status_code)


def _http_status(status: int) -> str:
    return f"HTTP {status} {HTTPStatus(status).phrase if status in set(HTTPStatus) else ''}".strip()


def _network_fault(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted ({error.verify_message}); see SSL_CERT_FILE"
        if isinstance(error, ConnectionRefusedError):
            return "connection refused"
        if isinstance(error, OSError) and error.strerror:
            return f"the connection failed: {error.strerror}"
    return "the connection was lost"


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
