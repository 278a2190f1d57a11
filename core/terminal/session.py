"""What every front end does with a line: run it as a command or a turn, and give an exit code."""

import asyncio
import logging
from collections.abc import Callable, Collection

from core import events
from core.claude import ModelError
from core.config import ConfigError, ConfigFile
from core.local.voice import Narrator
from core.router import Router
from core.store.database import StoreError
from core.terminal.commands import find_command
from core.toolspec import ToolError, UsageError

DONE, FAILED, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130
EXIT_CODES = {"done": DONE, "failed": FAILED, "interrupted": INTERRUPTED}
EXPECTED_ERRORS = (ToolError, StoreError, ModelError, ConfigError, OSError)
LONGEST_LINE = 10_000_000


def exit_code(error: Exception) -> int:
    return BAD_USAGE if isinstance(error, UsageError | ConfigError) else FAILED


class Session:
    def __init__(
        self,
        config_file: ConfigFile,
        show: events.Emit,
        ask: events.Ask,
        *,
        attended: bool,
        resume: str | None,
    ) -> None:
        self._show = show
        self.narrator: Narrator | None = None  # Set while /voice is on.
        self.in_turn = False
        self.on_exit: Callable[[], None] = lambda: None
        self.router = Router(config_file, self.emit, ask, attended=attended, resume=resume)

    def emit(self, event: events.Event) -> None:
        self._show(event)
        if self.narrator:
            match event:
                case events.Text(text):
                    self.narrator.feed(text)
                case events.ReplyEnded(discarded):
                    (self.narrator.stop if discarded else self.narrator.flush)()

    async def execute(self, line: str) -> int:
        try:
            if len(line) > LONGEST_LINE:
                raise UsageError(
                    f"A message may have {LONGEST_LINE:,} characters. Name a file instead."
                )
            if not (found := find_command(line)):
                return await self.turn(line)
            command, argument = found
            self.router.refresh()
            code = await command.run(self, argument)
        except asyncio.CancelledError:
            self.emit(events.Notice("Interrupted."))
            return INTERRUPTED
        except Exception as error:
            expected = isinstance(error, EXPECTED_ERRORS)
            if not expected:
                logging.getLogger(__name__).exception("%.40s", line)
            text = (
                str(error)
                if expected
                else f"Internal error: {error!r}. See errors.log in {self.router.db.path.parent}."
            )
            self.emit(events.Notice(self.router.host.secrets.clean(text), "error"))
            return exit_code(error)
        task = asyncio.current_task()
        return INTERRUPTED if task and task.cancelling() else code or DONE

    async def turn(
        self, text: str, *, think: bool = False, only: Collection[str] | None = None
    ) -> int:
        self.hush()
        turn = await self.router.turn(think=think, only=only)
        self.in_turn = True
        try:
            ending = await turn.run(text)
        finally:
            self.in_turn = False
        if ending.status == "interrupted":
            self.hush()
        return EXIT_CODES[ending.status]

    def hush(self) -> None:
        if self.narrator:
            self.narrator.stop()
