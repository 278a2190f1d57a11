"""HTTP with a deadline, a size limit, and failures put into words."""

import asyncio
import os
import re
import socket
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pydantic_core import from_json

from core.config import Embeddings, Vision, expand
from core.local.optional import section
from core.toolspec import Host, Json, ToolError

if TYPE_CHECKING:
    import httpx

MAX_REPLY_BYTES = 256_000_000
EXCERPT_BYTES = 500
LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


def shown(url: str) -> str:
    """`url` without the parts that may hold a password or a key."""
    return re.sub(r"(?<=//)[^/]*@|[?#].*", "", url)


def excerpt(host: Host, body: bytes) -> str:
    # Masked before it is cut, because half a key would no longer be recognised.
    text = host.secrets.mask(body[: 20 * EXCERPT_BYTES].decode(errors="replace"))
    return text.strip()[:EXCERPT_BYTES] or "(empty)"


class HttpError(ToolError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Http:
    """One client for all calls, because loading the trust store is slow."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._client: httpx.AsyncClient | None = None

    async def fetch(
        self, method: str, url: str, *, timeout: float, limit: int, **options: Any
    ) -> bytes:
        """The body of a successful reply. `timeout` covers the whole exchange."""
        self._client = self._client or await asyncio.to_thread(_new_client)
        import httpx

        body = bytearray()
        try:
            async with (
                asyncio.timeout(timeout),
                self._client.stream(method, url, **options) as reply,
            ):
                async for chunk in reply.aiter_bytes():
                    body += chunk
                    if len(body) > limit:
                        raise ToolError(f"{shown(url)} sent more than {limit / 1e6:g} MB.")
        except TimeoutError:
            raise HttpError(f"{shown(url)} did not answer in {timeout:g} s.") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise HttpError(f"The request to {shown(url)} failed: {_cause(error)}") from None
        if reply.is_success:
            return bytes(body)
        moved_to = reply.headers.get("location")
        detail = f"moved to {shown(moved_to)}" if moved_to else excerpt(self._host, bytes(body))
        status = reply.status_code
        raise HttpError(f"{shown(url)} answered HTTP {status}: {detail}", status)

    async def aclose(self) -> None:
        if self._client:
            await self._client.aclose()


def _new_client() -> "httpx.AsyncClient":
    import ssl

    import httpx

    return httpx.AsyncClient(
        verify=ssl.create_default_context(),
        timeout=None,
        # llama.cpp sometimes drops a connection just as it is used again.
        limits=httpx.Limits(max_keepalive_connections=0),
        # What is meant for this machine must not leave it by way of HTTP_PROXY.
        mounts={f"all://{name}": None for name in LOOPBACK},
    )


def _cause(error: BaseException) -> str:
    """httpx says "All connection attempts failed", or nothing; the reason is further down."""
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno)
    return str(error) or type(error).__name__


@dataclass(frozen=True)
class ModelServer:
    """The server that a section of config.toml names."""

    host: Host
    section_name: str
    settings: Embeddings | Vision

    @property
    def url(self) -> str:
        url = expand(self.settings.url)
        try:
            parts = urlsplit(url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
                return url
        except ValueError:
            pass
        raise ToolError(
            f"[{self.section_name}] url is {shown(url)!r}. It must be http:// or https://, a "
            "host and perhaps a port, and any $VARIABLE in it must be set."
        )

    def headers(self) -> dict[str, str]:
        if not (variable := self.settings.api_key_env):
            return {}
        key = os.environ.get(variable, "").strip()
        if not re.fullmatch(r"[ -~]+", key):
            fault = "holds characters that no key has" if key else "is not set"
            raise ToolError(
                f"[{self.section_name}] api_key_env names {variable}, which {fault}. "
                "Export the key and start again."
            )
        return {"Authorization": f"Bearer {key}"}

    async def ask(self, request: Json) -> bytes:
        """Post `request`, less its empty fields. Redirects are not followed."""
        request = {name: value for name, value in request.items() if value is not None}
        try:
            return await self.host.resource(Http).fetch(
                "POST",
                self.url,
                json=request,
                headers=self.headers(),
                timeout=self.settings.timeout,
                limit=MAX_REPLY_BYTES,
            )
        except UnicodeEncodeError:
            raise ToolError("The text holds a lone surrogate, which cannot be sent.") from None
        except HttpError as error:
            raise ToolError(f"{error}\n{self._advice(error.status)}".strip()) from None

    def _advice(self, status: int | None) -> str:
        name = f"[{self.section_name}]"
        if status is None:
            return f"Check that the server is running, and url and timeout under {name}."
        if status in (401, 403):
            return f"Check the key in the variable that {name} api_key_env names."
        if status in (404, 405) or status < 400:
            return f"Check the model's name, and that {name} url is the endpoint's whole address."
        return ""

    def parse(self, body: bytes) -> Any:
        try:
            return from_json(body)
        except ValueError:
            raise self.unexpected("is not JSON", body) from None

    def unexpected(self, fault: str, body: bytes) -> ToolError:
        return ToolError(f"The reply from {shown(self.url)} {fault}: {excerpt(self.host, body)}")


def check_server(host: Host, section_name: str) -> str:
    """For --doctor. It only connects, because a request could load a model or cost money."""
    server = ModelServer(host, section_name, section(host, section_name))
    server.headers()
    parts = urlsplit(server.url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    try:
        socket.create_connection((parts.hostname, port), timeout=3).close()
    except OSError as error:
        raise ToolError(
            f"Cannot connect to {shown(server.url)}: {error.strerror or error}. "
            f"Start the server, or correct [{section_name}] url."
        ) from None
    return shown(server.url)
