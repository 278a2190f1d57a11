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
from core.model.dialect import Prefix
from core.model.reply import Reply, text_of
from core.recovery import Recovery
from core.step import Step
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
        config = host.config_file.last_good
        self._settings = config.router
        model = conversation.marks.model or config.model
        self._dialect = claude.dialect(model, config.claude.builtin_tools)
        self._system, self._toolset = "", Toolset(())
        self._answer = ""
        self._answer_begun = ""  # Text that max_tokens cut, which the next reply continues.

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

    def _begin(self, text: str) -> None:
        if not text.strip():
            raise ModelError("fatal", "The message is empty.")
        conversation, today = self._conversation, datetime.date.today().isoformat()
        conversation.close_step(self._situation.lost_call)
        # The system prompt keeps the first day's date, because changing it would lose the cache.
        if conversation.marks.day not in ("", today):
            conversation.add_note(f"[Today is {today}.]")
        conversation.save(turn=conversation.marks.turn + 1, day=today)
        conversation.hold(text)
        conversation.take_held(into_history=True)

    async def _loop(self) -> events.TurnEnded:
        conversation, dialect, settings = self._conversation, self._dialect, self._settings
        recovery = Recovery(
            conversation, self._emit, self.compact if settings.auto_compact else None
        )
        for _ in range(settings.max_steps):
            prefix = await self._prefix()
            await self._catch_up()
            messages = conversation.messages(prefix)
            body = dialect.body(prefix, messages, think=self._think, longest=recovery.longest)
            try:
                reply = await self._step(body)
            except ModelError as error:
                await recovery.after_error(error, dialect, prefix, body)
                continue
            if not reply.finished:
                await recovery.after_bad_reply(reply)
                continue
            recovery.succeeded()
            if reply.calls or reply.stop_reason == "pause_turn":
                continue
            if not conversation.held:
                return events.TurnEnded("done", self._answer)
            self._answer = ""
            self._steer()
        return events.TurnEnded("failed", self._answer, prompts.out_of_steps(settings.max_steps))

    async def _prefix(self) -> Prefix:
        # A reply that the server has yet to finish must go on with the same tools.
        if not (self._system and self._conversation.mid_reply):
            self._system, self._toolset = await self._situation.briefing()
        return self._dialect.prefix(self._system, self._toolset.tools)

    async def _catch_up(self) -> None:
        """Take in what has arrived since the last step, as soon as the API allows user text."""
        if not self._conversation.awaits_server:
            self._situation.deliver_news()
            self._steer()
            if self._settings.auto_compact and nearly_full(self._conversation, self._dialect):
                await self.compact()

    def _steer(self) -> None:
        for text in self._conversation.take_held(into_history=True):
            self._emit(events.Steered(text))

    async def _step(self, body: Json) -> Reply:
        conversation = self._conversation
        template = Call(self._host, self._situation.cwd, conversation.output_dir)
        batch = Batch(self._toolset, conversation, template, self._emit)
        step = Step(self._claude, self._dialect, conversation, batch, self._emit)
        try:
            await step.run(body)
            return step.reply
        finally:
            if step.kept:
                self._answer = self._answer_begun + text_of(step.kept)
                self._answer_begun = self._answer if step.reply.cut_in_text else ""
            conversation.close_step(self._situation.lost_call)
