"""The Anthropic SDK: streams a request, and turns its failures into ours."""

import asyncio
import functools
import re
from typing import TYPE_CHECKING, Any, Literal

from core import startup
from core.model.dialect import Dialect, betas
from core.model.reply import Reply
from core.toolspec import Json

if TYPE_CHECKING:
    import anthropic

KEEP_ALIVE_SECONDS = 50
NO_KEY = "No API key. Run `export ANTHROPIC_API_KEY=...` and start again."
OVERFLOW = re.compile(
    r"prompt is too long|exceeds? (the )?(available )?context|context (window|length)"
)
TRANSIENT_TYPES = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")

# transient: try again. overflow: the request is too large. rejected: it must change. fatal: stop.
Failure = Literal["transient", "overflow", "rejected", "fatal"]


class ModelError(Exception):
    def __init__(self, failure: Failure, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.failure = failure
        self.retry_after = retry_after


class Claude:
    """The SDK loads on first use, because that takes longer than most commands do."""

    def __init__(self, no_key_message: str = NO_KEY) -> None:
        self._no_key_message = no_key_message
        self._dialects: dict[tuple[str, bool], Dialect] = {}
        self._loading: asyncio.Future[object] | None = None

    @functools.cached_property
    def _client(self) -> "anthropic.AsyncAnthropic":
        with startup.importing():
            import anthropic
            import httpx2

        # The default of 5 s would cost most steps and every turn a new TLS handshake.
        limits = httpx2.Limits(max_connections=100, keepalive_expiry=KEEP_ALIVE_SECONDS)
        try:
            # The SDK would retry in silence, for as long as it is told to, and never mid-stream.
            return anthropic.AsyncAnthropic(
                max_retries=0, http_client=anthropic.DefaultAsyncHttpxClient(limits=limits)
            )
        except (anthropic.AnthropicError, httpx2.InvalidURL) as error:
            raise ModelError("fatal", f"Cannot use the ANTHROPIC_ settings: {error}") from None

    @property
    def loaded(self) -> bool:
        return "_client" in vars(self)

    async def load(self) -> None:
        """Load the SDK in a thread, so that typing and connecting go on meanwhile."""
        if not self.loaded:
            self._loading = self._loading or asyncio.ensure_future(
                asyncio.to_thread(lambda: self._client)
            )
            await asyncio.shield(self._loading)

    @property
    def has_key(self) -> bool:
        return bool(self._client.api_key or self._client.auth_token or self._client.credentials)

    def require_key(self) -> None:
        if not self.has_key:
            raise ModelError("fatal", self._no_key_message)

    def dialect(self, model: str, builtin_tools: bool) -> Dialect:
        return self._dialects.setdefault((model, builtin_tools), Dialect(model, builtin_tools))

    async def stream(self, body: Json, reply: Reply) -> None:
        """Fill `reply`. If this raises, `reply` holds what had arrived."""
        import anthropic

        try:
            # Plain dicts, so that each block is replayed exactly as it came.
            stream = await self._post(
                body | {"stream": True}, stream=True, stream_cls=anthropic.AsyncStream[object]
            )
            async with stream:
                async for event in stream:
                    reply.take(event)
        except anthropic.AnthropicError as error:
            if reply.stop_reason is None:
                raise self._translate(error) from error
        except (LookupError, TypeError, ValueError) as error:
            raise ModelError("transient", f"The reply was garbled ({error!r})") from error
        finally:
            reply.close_block()
        if reply.stop_reason is None:
            raise ModelError("transient", "The reply ended early")

    async def refresh_cache(self, body: Json) -> Reply:
        """Read the cached prefix of `body`, which restarts its five minutes. Nothing is sampled."""
        import anthropic

        try:
            message = await self._post(body | {"max_tokens": 0})
        except anthropic.AnthropicError as error:
            raise self._translate(error) from error
        reply = Reply()
        reply.take({"type": "message_start", "message": message})
        return reply

    async def models(self) -> dict[str, str]:
        """The account's models: display names by id."""
        await self.load()
        import anthropic

        self.require_key()
        try:
            listing = self._client.models.list(limit=1000, timeout=15)
            return {model.id: model.display_name or "" async for model in listing}
        except anthropic.AnthropicError as error:
            raise self._translate(error) from error

    async def aclose(self) -> None:
        if self.loaded:
            await self._client.close()

    async def _post(self, body: Json, **streaming: Any) -> Any:
        self.require_key()
        headers = {"anthropic-beta": ",".join(needed)} if (needed := betas(body)) else {}
        return await self._client.post(
            "/v1/messages", cast_to=object, body=body, options={"headers": headers}, **streaming
        )

    def _translate(self, error: "anthropic.AnthropicError") -> ModelError:
        import anthropic

        if isinstance(error, anthropic.APIConnectionError):
            cause = str(error.__cause__ or "") or error.message.rstrip(".")
            host = self._client.base_url.netloc.decode()
            return ModelError("transient", f"The connection to {host} failed: {cause}")
        if not isinstance(error, anthropic.APIStatusError):
            return ModelError("fatal", str(error))
        status, message = error.status_code, str(error.api_message or error.message)[:1000]
        if status == 413 or (status in (200, 400) and OVERFLOW.search(message)):
            return ModelError("overflow", message)
        if status in (408, 409, 429) or status >= 500 or error.type in TRANSIENT_TYPES:
            wait = error.response.headers.get("retry-after", "")
            seconds = float(wait) if re.fullmatch(r"\d+(\.\d+)?", wait) else 0
            return ModelError("transient", f"The API is unavailable: {message}", seconds)
        if status in (400, 422):
            return ModelError("rejected", message)
        advice = {
            401: " Check ANTHROPIC_API_KEY.",
            404: " Check the model's id; /model lists them.",
        }
        return ModelError(
            "fatal", f"The API answered {status}: {message.rstrip('.')}.{advice.get(status, '')}"
        )
