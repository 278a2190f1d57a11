"""A server reached by URL, over SSE or streamable HTTP."""

import asyncio
import contextvars
import functools
import os
import ssl
import threading
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from core.config import ConfigError, Server, resolved
from core.link.oauth import Login

CONNECT_SECONDS = 15
LARGEST_MESSAGE = 256 * 2**20

# The SDK reports most statuses as one anonymous error, so each request collects its own.
seen_statuses: contextvars.ContextVar[list[int]] = contextvars.ContextVar("statuses")
_loading = threading.Lock()


async def http_client(server: Server, login: Login) -> httpx2.AsyncClient:
    async def observe(response: httpx2.Response) -> None:
        seen_statuses.get([]).append(response.status_code)
        login.observe(response)

    headers = {name: resolved(value) for name, value in server.headers.items()}
    if server.token_env:
        headers["Authorization"] = f"Bearer {resolved(f'${server.token_env}').strip()}"
    if not all(value.isascii() and value.isprintable() for value in headers.values()):
        raise ConfigError("its token or a header has characters that HTTP cannot carry")
    return httpx2.AsyncClient(
        headers=headers,
        auth=await login.saved(),
        verify=await asyncio.to_thread(_shared_trust_store),
        timeout=httpx2.Timeout(CONNECT_SECONDS, read=None),  # Deadlines belong to the calls.
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=4),
        event_hooks={"response": [observe]},
    )


def http_transport(server: Server, client: httpx2.AsyncClient) -> Any:
    url = resolved(server.url or "")
    if server.uses_sse:
        return sse_client(
            url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=LARGEST_MESSAGE
        )
    return streamable_http_client(
        url, http_client=client, max_sse_event_size=LARGEST_MESSAGE, keep_open_on_network_error=True
    )


def _shared_trust_store() -> ssl.SSLContext:
    try:
        with _loading:
            return _trust_store(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    except OSError as error:
        raise ConfigError(f"SSL_CERT_FILE or SSL_CERT_DIR is unreadable: {error}") from None


@functools.cache
def _trust_store(*overrides: str | None) -> ssl.SSLContext:
    """Shared, because loading it takes longer than connecting to a worker."""
    return httpx2.create_ssl_context()
