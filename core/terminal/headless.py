"""One turn with no screen (-p), or lines read from a pipe."""

import asyncio
import contextlib
import dataclasses
import json
import re
import shutil
import signal
import sys
from collections.abc import Sequence
from typing import TextIO

from core import events
from core.config import ConfigFile
from core.terminal.lines import Lines
from core.terminal.safe_text import visible
from core.terminal.session import DONE, EXPECTED_ERRORS, FAILED, INTERRUPTED, Session, exit_code

PIPE_WIDTH = 10_000  # A program that reads a table wants whole lines.


def write(stream: TextIO, text: str) -> None:
    # A reader that has gone, such as `head`, must not cut short the work or its clean-up.
    with contextlib.suppress(OSError):
        stream.buffer.write(text.encode(stream.encoding, "backslashreplace"))
        stream.flush()


class PlainPrinter:
    """Answers go to standard output, and everything on the way there to standard error."""

    def __init__(self) -> None:
        self._lines = Lines(colour=False)
        self._unsent: list[str] = []  # The reply so far, which may prove to be the answer.

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Text(text):
                self._unsent.append(text)
            case events.CallStarted() | events.ReplyEnded(discarded=True) | events.Steered():
                if text := "".join(self._unsent).strip():
                    write(sys.stderr, visible(text) + "\n")
                self._unsent.clear()
            case events.TurnEnded(_, answer):
                self._unsent.clear()
                if answer:
                    write(sys.stdout, visible(answer).rstrip("\n") + "\n")
        stream = sys.stdout if isinstance(event, events.Output | events.Table) else sys.stderr
        piped_table = isinstance(event, events.Table) and not stream.isatty()
        width = PIPE_WIDTH if piped_table else shutil.get_terminal_size((120, 0)).columns
        if lines := self._lines.of(event, width):
            write(stream, "\n".join(lines) + "\n")


def print_json(event: events.Event) -> None:
    name = re.sub(r"(?<!^)([A-Z])", r"_\1", type(event).__name__).lower()
    write(sys.stdout, json.dumps({"type": name, **dataclasses.asdict(event)}) + "\n")


class Headless:
    def __init__(self, show: events.Emit) -> None:
        self._show = show
        self._running: asyncio.Task[int] | None = None
        self._stopped: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._unanswered = False

    async def run(
        self, config_file: ConfigFile, resume: str | None, text: str | None
    ) -> tuple[int, str]:
        try:
            session = Session(config_file, self._show, self._nobody, attended=False, resume=resume)
        except EXPECTED_ERRORS as error:
            self._show(events.Notice(str(error), "error"))
            return exit_code(error), ""
        session.on_exit = lambda: self._stop(DONE)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(
                    number, self._signalled, session, number
                )
        try:
            code = await (
                self._each_line(session) if text is None else self._execute(session, text)
            )
            if session.narrator and not self._stopped.done():
                await session.narrator.wait()
            if self._unanswered or (text is not None and self._left_a_question(session)):
                code = code or FAILED
        finally:
            await session.router.aclose()
        return (
            self._stopped.result() if self._stopped.done() else 0
        ) or code, session.router.conversation.id

    async def _execute(self, session: Session, line: str) -> int:
        self._running = asyncio.create_task(session.execute(line))
        await asyncio.wait([self._running])
        return INTERRUPTED if self._running.cancelled() else self._running.result()

    async def _each_line(self, session: Session) -> int:
        code, loop = DONE, asyncio.get_running_loop()
        while not self._stopped.done():
            if sys.stdin.isatty():
                write(sys.stderr, "> ")
            reading = loop.run_in_executor(None, sys.stdin.buffer.readline)
            await asyncio.wait([reading, self._stopped], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
            if not reading.done() or not reading.result():
                break
            if line := reading.result().decode("utf-8-sig", "replace").strip():
                code = max(code, await self._execute(session, line))
        return code

    def _left_a_question(self, session: Session) -> bool:
        fleet, conversation = session.router.started_fleet, session.router.conversation.id
        runs = fleet.tasks.runs.values() if fleet else ()
        return any(run.task.questions and run.task.conversation == conversation for run in runs)

    def _signalled(self, session: Session, number: int) -> None:
        if number != signal.SIGINT:
            session.router.detach()  # Only Ctrl-C means that the work is no longer wanted.
        self._stop(128 + number)
        session.hush()
        if self._running:
            self._running.cancel()

    def _stop(self, code: int) -> None:
        if not self._stopped.done():
            self._stopped.set_result(code)

    async def _nobody(self, question: str, choices: Sequence[events.Choice]) -> None:
        self._unanswered = True
        self._show(
            events.Notice(f"Nobody is here to answer. {question.splitlines()[0]}", "warning")
        )


def run_headless(
    config_file: ConfigFile, resume: str | None, text: str | None, as_json: bool
) -> int:
    async def run() -> int:
        code, conversation = await Headless(print_json if as_json else PlainPrinter()).run(
            config_file, resume, text
        )
        if as_json:
            write(
                sys.stdout,
                json.dumps({"type": "exit", "code": code, "conversation": conversation}) + "\n",
            )
        return code

    # Not asyncio.run, which would wait for a thread that is still reading standard input.
    return asyncio.new_event_loop().run_until_complete(run())
