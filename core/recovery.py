"""Decides what a turn does after a request that failed or a reply that cannot be used."""

import re
from collections.abc import Awaitable, Callable

from core import events, prompts
from core.claude import ModelError
from core.conversation import Conversation
from core.history.compaction import learn_window
from core.model.dialect import Dialect, Prefix
from core.model.reply import Reply
from core.model.retry import Retries
from core.toolspec import Json

MOST_BAD_REPLIES = 3
MOST_COMPACTIONS = 2


class Recovery:
    """Each method returns if the turn can go on, and raises ModelError if it cannot."""

    def __init__(
        self,
        conversation: Conversation,
        emit: events.Emit,
        compact: Callable[[], Awaitable[None]] | None,
    ) -> None:
        self._conversation = conversation
        self._emit = emit
        self._compact = compact
        self.longest = False  # Ask for the longest reply that the model can give.
        self.succeeded()

    def succeeded(self) -> None:
        self._retries = Retries(self._emit)
        self._bad_replies = self._compactions = 0
        self._tried: set[str] = set()

    async def after_error(
        self, error: ModelError, dialect: Dialect, prefix: Prefix, body: Json
    ) -> None:
        match error.failure:
            case "transient":
                await self._retries.wait(error)
            case "overflow":
                learn_window(dialect, error)
                await self._overflowed(str(error))
            case "rejected":
                self._rejected(str(error), dialect, prefix, body)
            case "fatal":
                raise error

    async def after_bad_reply(self, reply: Reply) -> None:
        reason = reply.stop_reason
        if reason == "refusal":
            details = (reply.stop_details.get(key) for key in ("category", "explanation"))
            why = ": ".join(filter(None, details)) or "no reason given"
            raise ModelError(
                "fatal", f"Claude declined this request ({why}). It is left out of later turns."
            )
        if reason == "model_context_window_exceeded":
            await self._overflowed("the reply ran into the end of the window")
            return
        self._bad_replies += 1
        if self._bad_replies > MOST_BAD_REPLIES:
            raise ModelError(
                "fatal", f"Stopped: {self._bad_replies} replies in a row ended with {reason}."
            )
        self._emit(events.Notice(f"The reply stopped with {reason}; asking again.", "warning"))
        if reason == "max_tokens":
            self._conversation.add_note(
                prompts.CALL_CUT_OFF if reply.calls else prompts.TEXT_CUT_OFF
            )
            self.longest = True

    async def _overflowed(self, cause: str) -> None:
        full = f"The conversation no longer fits the model ({cause})."
        if self._compact is None:
            raise ModelError("fatal", f"{full} Use /compact to summarise it, or /clear.")
        self._compactions += 1
        if self._compactions > MOST_COMPACTIONS:
            raise ModelError(
                "fatal", f"{full} Even its summary does not: the tool list may be too large."
            )
        await self._compact()

    def _rejected(self, message: str, dialect: Dialect, prefix: Prefix, body: Json) -> None:
        about_history = message.startswith("messages")
        about_image = re.search("image|screenshot", message) and not message.startswith("tools")
        stale = re.search("bound to a different|signature", message)
        if (stale or (about_history and "thinking" in message)) and self._first_try("thinking"):
            self._conversation.hide()
        elif about_image and self._first_try("images"):
            self._conversation.hide_images()
            self._warn(f"The API turned down an image ({message}); going on without the images.")
        elif feature := dialect.learn(message, prefix, body):
            self._warn(f"{dialect.model_id} does not accept {feature}; going on without it.")
        elif about_history:
            raise ModelError(
                "fatal",
                f"The API rejected the history ({message}). /compact replaces it with a summary.",
            )
        else:
            raise ModelError("fatal", f"The API rejected the request: {message}")

    def _first_try(self, remedy: str) -> bool:
        first = remedy not in self._tried
        self._tried.add(remedy)
        return first

    def _warn(self, text: str) -> None:
        self._emit(events.Notice(text, "warning"))
