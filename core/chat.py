"""The agent loop: ask the model, record the reply, run its calls, record the results."""

import asyncio
import datetime
from pathlib import Path
from typing import Protocol

from core import events, prompts
from core.claude import Claude, ModelError
from core.config import ConfigError
from core.conversation import Conversation
from core.history.compaction import Compaction, nearly_full
from core.history.view import text_block
from core.model.dialect import Dialect, Prefix
from core.model.keep_warm import keep_warm
from core.model.reply import Reply
from core.recovery import Recovery
from core.store.database import StoreError
from core.tools import Batch, Toolset
from core.toolspec import Call, Host, Json, Result


class Situation(Protocol):
    """What differs between a turn of the router and a delegation on a worker."""

    @property
    def cwd(self) -> Path: ...

    async def briefing(self) -> tuple[str, Toolset]:
        """The system prompt and the tools for the next request."""

    def deliver_news(self) -> None:
        """Add to the conversation whatever has arrived since the last step."""

    def open_work(self) -> str:
        """What a summary must not lose."""

    def lost_call(self, id: str) -> Result | None:
        """What became of a call that was running when the program stopped, if that is known."""


class Turn:
    def __init__(
        self,
        claude: Claude,
        host: Host,
        conversation: Conversation,
        situation: Situation,
        emit: events.Emit,
        *,
        think: bool = False,
    ) -> None:
        self._claude = claude
        self._host = host
        self._conversation = conversation
        self._situation = situation
        self._emit = emit
        self._think = think
        self._config = host.config_file.last_good
        self._answer = ""
        self._cut_short = False
        self._briefing = ("", Toolset(()))

    async def run(self, text: str) -> events.TurnEnded:
        """A cancel ends the turn, and is reported rather than raised."""
        try:
            self._claude.require_key()
            self._begin(text)
            ending = await self._loop()
        except asyncio.CancelledError:
            ending = events.TurnEnded("interrupted", self._answer, "Interrupted.")
        except (ModelError, StoreError, ConfigError) as error:
            ending = events.TurnEnded("failed", self._answer, str(error))
        self._emit(ending)
        return ending

    async def compact(self, *, mid_turn: bool = True) -> None:
        self._conversation.close_step(self._situation.lost_call)
        compaction = Compaction(self._claude, self._dialect, self._conversation, self._emit)
        await compaction.run(await self._prefix(), self._situation.open_work, mid_turn=mid_turn)

    @property
    def _dialect(self) -> Dialect:
        model = self._conversation.marks.model or self._config.model
        return self._claude.dialect(model, self._config.claude.builtin_tools)

    def _begin(self, text: str) -> None:
        conversation, today = self._conversation, datetime.date.today().isoformat()
        conversation.close_step(self._situation.lost_call)
        # The system prompt keeps the first day's date, because changing it would lose the cache.
        if conversation.marks.day not in ("", today):
            conversation.add_note(f"[Today is {today}.]")
        conversation.save(turn=conversation.marks.turn + 1, day=today)
        conversation.hold(text)
        conversation.take_held(into_history=True)

    async def _loop(self) -> events.TurnEnded:
        conversation, settings = self._conversation, self._config.router
        recovery = Recovery(
            conversation, self._emit, self.compact if settings.auto_compact else None
        )
        for _ in range(settings.max_steps):
            prefix = await self._prefix()
            if not conversation.awaits_server:
                self._situation.deliver_news()
                self._steer()
                if settings.auto_compact and nearly_full(conversation, self._dialect):
                    await self.compact()
            dialect, messages = self._dialect, conversation.messages(prefix)
            body = dialect.body(prefix, messages, think=self._think, longest=recovery.longest)
            try:
                reply = await self._step(dialect, body)
            except ModelError as error:
                await recovery.after_error(error, dialect, prefix, body)
                continue
            if not reply.finished:
                await recovery.after_bad_reply(reply)
                continue
            recovery.succeeded()
            if not reply.calls and reply.stop_reason != "pause_turn":
                if not conversation.held:
                    return events.TurnEnded("done", self._answer)
                self._answer = ""
                self._steer()
        return events.TurnEnded("failed", self._answer, prompts.out_of_steps(settings.max_steps))

    async def _prefix(self) -> Prefix:
        # A server tool that is still running must stay declared.
        if not (self._conversation.awaits_server and self._briefing[0]):
            self._briefing = await self._situation.briefing()
        system, toolset = self._briefing
        return self._dialect.prefix(system, toolset.tools)

    def _steer(self) -> None:
        for text in self._conversation.take_held(into_history=True):
            self._emit(events.Steered(text))

    async def _step(self, dialect: Dialect, body: Json) -> Reply:
        conversation, sent_at = self._conversation, asyncio.get_running_loop().time()
        template = Call(self._host, self._situation.cwd, conversation.output_dir)
        batch = Batch(self._briefing[1], conversation, template, self._emit)
        reply = Reply(self._emit, batch.start_early)
        warming = asyncio.create_task(keep_warm(self._claude, dialect, body, sent_at, self._spent))
        try:
            try:
                await self._claude.stream(body, reply)
            except ModelError:
                self._keep(reply, batch, dialect)
                await batch.wait()  # What has started is not run again, so it must finish.
                raise
            except asyncio.CancelledError:
                self._keep(reply, batch, dialect, interrupted=True)
                raise
            self._keep(reply, batch, dialect)
            if reply.finished:
                batch.start_rest(reply.calls, reply.malformed)
            if not reply.void:
                await batch.wait()
            return reply
        finally:
            warming.cancel()
            try:
                await batch.cancel()
            finally:
                conversation.close_step(self._situation.lost_call)

    def _keep(
        self, reply: Reply, batch: Batch, dialect: Dialect, interrupted: bool = False
    ) -> None:
        """Record as much of the reply as can stand."""
        kept = reply.blocks if reply.finished else reply.through_last_of(batch.started)
        if reply.void:
            kept = [block for block in kept if block.get("id") in batch.started]
        elif not kept and (interrupted or (reply.stop_reason == "max_tokens" and not reply.calls)):
            kept = [text_block(reply.text)]
        with self._conversation.transaction():
            if reply.stop_reason == "refusal":
                self._conversation.withhold_latest_input()
            self._conversation.add_reply(kept)
            if usage := reply.usage(dialect.model_id):
                self._conversation.record_usage(usage, is_context=reply.finished)
        if kept and not reply.void:
            # Text that was cut by max_tokens is continued by the next reply.
            continued = self._answer if self._cut_short else ""
            self._answer, self._cut_short = (
                continued + reply.text,
                not reply.finished and not reply.calls,
            )
        self._emit(events.ReplyEnded(discarded=bool(reply.text) and (reply.void or not kept)))
        if sources := reply.sources():
            self._emit(events.Sources(sources))
        if reply.void and kept:
            names = ", ".join(block["name"] for block in kept)
            self._emit(events.Notice(f"Cancelling what the reply had started: {names}.", "warning"))
        if usage:
            self._emit(usage)

    def _spent(self, usage: events.Usage) -> None:
        self._conversation.record_usage(usage)
        self._emit(usage)
