"""One step of a turn: a request, its reply, and the calls that the reply makes."""

import asyncio

from core import events
from core.claude import Claude, ModelError
from core.conversation import Conversation
from core.model.dialect import Dialect
from core.model.keep_warm import keep_warm
from core.model.reply import Reply, text_of
from core.tools import Batch
from core.toolspec import Json


class Step:
    def __init__(
        self,
        claude: Claude,
        dialect: Dialect,
        conversation: Conversation,
        batch: Batch,
        emit: events.Emit,
    ) -> None:
        self.reply = Reply(emit, batch.start_early, conversation.call_ids)
        self.kept: list[Json] = []  # The part of the reply that is in history.
        self._claude = claude
        self._dialect = dialect
        self._conversation = conversation
        self._batch = batch
        self._emit = emit

    async def run(self, body: Json) -> None:
        """However this ends, no call is left running."""
        reply, batch = self.reply, self._batch
        warming = asyncio.create_task(keep_warm(self._claude, self._dialect, body, self._spent))
        try:
            await self._ask(body)
            if reply.finished:
                batch.start_rest(reply.calls, reply.malformed)
            if not reply.void:
                await batch.wait()
        except ModelError:
            await batch.wait()  # What has started is not run again, so it must finish.
            raise
        finally:
            warming.cancel()
            await batch.cancel()

    async def _ask(self, body: Json) -> None:
        try:
            await self._claude.stream(body, self.reply)
        except asyncio.CancelledError:
            self.reply.interrupted = True
            raise
        finally:
            self._record()

    def _record(self) -> None:
        reply, conversation = self.reply, self._conversation
        kept, usage = reply.standing(self._batch.started), reply.usage(self._dialect.model_id)
        with conversation.transaction():
            if reply.stop_reason == "refusal":
                conversation.withhold_latest_input()
            conversation.add_reply(kept)
            if usage:
                conversation.record_usage(usage, reply.context_tokens if reply.finished else 0)
        self.kept = kept
        self._emit(events.ReplyEnded(discarded=bool(reply.text) and not text_of(kept)))
        if reply.void and kept:
            names = ", ".join(block["name"] for block in kept)
            self._emit(events.Notice(f"Cancelling what the reply had started: {names}.", "warning"))
        if kept and not reply.void and (sources := reply.sources()):
            self._emit(events.Sources(sources))
        if usage:
            self._emit(usage)

    def _spent(self, usage: events.Usage) -> None:
        self._conversation.record_usage(usage)
        self._emit(usage)
