"""Replaces a long history with a summary. The transcript on disk stays whole."""

import functools
import re
from collections.abc import Callable

from core import events, prompts
from core.claude import Claude, ModelError
from core.clip import clip
from core.conversation import Conversation
from core.history.readable import as_markdown
from core.history.view import text_block
from core.model.dialect import Dialect, Prefix
from core.model.reply import Reply
from core.model.retry import Retries
from core.toolspec import Json, new_output

ASSUMED_WINDOW = 8192  # When neither the catalogue nor an error has named one.
SMALLEST_PIECE = 1000
WINDOW_IN_ERROR = re.compile(r"> (\d+) maximum|context size \((\d+)|context length is (\d+)")


def nearly_full(conversation: Conversation, dialect: Dialect) -> bool:
    """Whether too little room is left for a reply, or for the summary itself."""
    if not dialect.window or not any(entry.kind == "reply" for entry in conversation.entries):
        return False
    return conversation.marks.tokens > dialect.window - min(40_000, dialect.window // 8)


def learn_window(dialect: Dialect, error: ModelError) -> None:
    if match := WINDOW_IN_ERROR.search(str(error)):
        dialect.window = int(next(filter(None, match.groups())))


class Compaction:
    def __init__(
        self, claude: Claude, dialect: Dialect, conversation: Conversation, emit: events.Emit
    ) -> None:
        self._claude = claude
        self._dialect = dialect
        self._conversation = conversation
        self._emit = emit
        self._window = dialect.window or ASSUMED_WINDOW

    async def run(self, prefix: Prefix, open_work: Callable[[], str], *, mid_turn: bool) -> None:
        conversation, before = self._conversation, self._conversation.marks.tokens
        self._emit(events.Notice("Compacting the conversation…"))
        block = await self._by_the_api(prefix) or text_block(await self._by_summaries())
        request = self._latest_request() if mid_turn else ""
        conversation.add_summary(block, prompts.after_compaction(request, open_work()))
        after = conversation.marks.tokens
        self._emit(events.Notice(f"Compacted about {before:,} tokens to {after:,}."))

    async def _by_the_api(self, prefix: Prefix) -> Json | None:
        fits = self._conversation.marks.tokens <= self._window
        if not (prefix.compaction and fits) or self._conversation.awaits_server:
            return None
        messages = self._conversation.messages(prefix)
        body = self._dialect.body(prefix, messages, think=False, longest=False)
        body["compaction"] = {"type": "summarize", "instructions": prompts.SUMMARIZE}
        try:
            reply = await self._ask(body)
        except ModelError as error:
            if error.failure not in ("overflow", "rejected"):
                raise
            return None
        match reply.blocks:
            case [{"type": "compaction", "content": str(content)} as block] if content.strip():
                return block
        return None

    async def _by_summaries(self) -> str:
        """Read the transcript as text, in as many pieces as the window needs."""
        entries, withheld = self._conversation.entries, self._conversation.marks.withheld
        rest = "".join(as_markdown(entry for entry in entries if entry.position not in withheld))
        summary, size = "", self._window * 2
        while rest:
            question = prompts.summary_request(summary, rest[:size])
            body = {
                "model": self._dialect.model_id,
                "max_tokens": min(16_000, self._window // 8, self._dialect.max_output),
                "messages": [{"role": "user", "content": [text_block(question)]}],
            }
            try:
                reply = await self._ask(body)
            except ModelError as error:
                if error.failure != "overflow" or size < SMALLEST_PIECE:
                    raise
                size = min(size, len(rest)) // 2
                continue
            if not reply.text.strip() or reply.stop_reason == "refusal":
                raise ModelError("fatal", "The model wrote no summary; the history is unchanged.")
            summary, rest = reply.text, rest[size:]
        return f"Summary of the conversation so far:\n\n{summary}"

    async def _ask(self, body: Json) -> Reply:
        retries = Retries(self._emit)
        while True:
            reply = Reply()
            try:
                await self._claude.stream(body, reply)
                return reply
            except ModelError as error:
                if error.failure != "transient":
                    raise
                await retries.wait(error)
            finally:
                if usage := reply.usage(self._dialect.model_id):
                    self._conversation.record_usage(usage)
                    self._emit(usage)

    def _latest_request(self) -> str:
        """The user's own words outlive any number of summaries."""
        conversation = self._conversation
        text = conversation.db.value(
            """SELECT json_extract(content, '$[0].text') FROM messages
               WHERE conversation = ? AND kind = 'said' ORDER BY position DESC LIMIT 1""",
            conversation.id,
        )
        save = functools.partial(new_output, conversation.output_dir, ".txt")
        return clip(text or "", save, max(self._window // 2, SMALLEST_PIECE))
