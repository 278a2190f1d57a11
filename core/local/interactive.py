"""The interactive_run tool: a command on a terminal of its own, with its prompts answered."""

import asyncio
import contextlib
import fcntl
import os
import re
import signal
import sys
import termios
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from core.local.capture import ESCAPE, Capture, Reader, decoder, with_notes
from core.local.process import Children, Seconds, describe_exit
from core.local.shell import STRAGGLER_SECONDS, bash_argv, check_shell
from core.toolspec import Call, Result, ToolError, tool

if TYPE_CHECKING:
    import pexpect

ROWS, COLUMNS = 50, 200
TICK_SECONDS = 0.01
SETTLE_SECONDS = 0.04  # Some programs discard what is typed just after they print a prompt.
EARLIER_LINE_SECONDS = 0.3  # How long a match above the last line waits for a better one.
SEARCHED = 4000  # The latest characters in which a prompt is looked for.
LONGEST_TYPED_LINE = 4095  # Bytes. A terminal that reads by lines drops the rest.
TIOCGPTN = 0x80045430  # Asks for a terminal's number. termios has no name for it.
UNFINISHED = re.compile(r"(?:\r{1,8}|\x1b(?:\[[0-?]{0,64}|\][^\a\x1b]{0,512}\x1b?|[ -/]?))\Z")
CHOICES = re.compile(r"(?<!\\)\[[^\]]*/[^\]]*\]")  # Such as [y/N].


class Step(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, coerce_numbers_to_str=True)

    expect: str = Field(min_length=1, description="The prompt: plain text or a regex.")
    send: str | None = Field(None, description="The answer. Enter is added.")
    send_env: str | None = Field(None, description="Or a variable that holds a secret answer.")
    secret: bool = Field(False, description="Mask `send` in the output.")


@dataclass(frozen=True, eq=False)
class Answer:
    expect: str
    pattern: re.Pattern[str] | None
    text: str | None  # None: the step has nothing to send.
    is_secret: bool

    def position(self, screen: str) -> int | None:
        if self.expect in screen:
            return screen.index(self.expect)
        match = self.pattern and self.pattern.search(screen)
        return match.start() if match else None


def _answer(step: Step) -> Answer:
    text = step.send
    if step.send_env is not None:
        if text is not None:
            raise ToolError(f"The step for {step.expect!r} has both send and send_env. Give one.")
        if (text := os.environ.get(step.send_env.removeprefix("$"))) is None:
            raise ToolError(
                f"{step.send_env} is not set, so nothing was run. "
                "The user must export it before starting this program."
            )
    if text is not None:
        text = text.replace("\r\n", "\n").removesuffix("\n").removesuffix("\r")
        try:
            os.fsencode(text)
        except UnicodeEncodeError:
            raise ToolError(f"The answer to {step.expect!r} is not valid text.") from None
    return Answer(step.expect, _as_regex(step.expect), text, step.secret or bool(step.send_env))


def _as_regex(expect: str) -> re.Pattern[str] | None:
    """None for text such as `[y/N]`, `...` or `$`, which as a regex would match too soon."""
    if CHOICES.search(expect) or not expect.strip(". "):
        return None
    try:
        pattern = re.compile(expect, re.MULTILINE)
    except (re.error, OverflowError, RecursionError):
        return None
    return None if pattern.search("") else pattern


class Dialogue:
    """Turns terminal output into plain text, and chooses the answer that it asks for."""

    def __init__(self, capture: Capture, answers: list[Answer]) -> None:
        self.unused = list(answers)
        self._capture = capture
        self._decoder = decoder()
        self._unfinished = ""
        self._screen = ""  # Since the last answer.
        self._echo = ""
        self._matched_since: float | None = None

    def feed(self, data: bytes) -> None:
        text = self._unfinished + self._decoder.decode(data)
        ending = UNFINISHED.search(text, max(0, len(text) - 600))
        cut = ending.start() if ending else len(text)
        self._unfinished = text[cut:]
        text = re.sub(r"\r{1,8}\n?", "\n", ESCAPE.sub("", text[:cut]))
        self._capture.write(text)
        self._screen = (self._screen + text)[-SEARCHED:]

    def next_answer(self) -> str | None:
        if self._echo.startswith(self._screen):
            return None
        screen = self._screen.removeprefix(self._echo)
        # A program waits on its last line. A match above it may be a menu, or only a banner.
        on_last_line = self._earliest(screen.rpartition("\n")[2])
        if not (answer := on_last_line or self._earliest(screen)):
            return None
        self._matched_since = self._matched_since or time.monotonic()
        delay = SETTLE_SECONDS if on_last_line else EARLIER_LINE_SECONDS
        if time.monotonic() - self._matched_since < delay:
            return None
        self.unused.remove(answer)
        self._screen, self._echo, self._matched_since = "", f"{answer.text}\n", None
        return answer.text

    def _earliest(self, screen: str) -> Answer | None:
        ready = (answer for answer in self.unused if answer.text is not None)
        found = {a: at for a in ready if (at := a.position(screen)) is not None}
        return min(found, key=found.__getitem__, default=None)


def _restore_signals() -> None:
    """Python ignores these, and pexpect would pass that on: `yes | head` would complain."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)


def _spawn(call: Call, argv: list[str], columns: int) -> "pexpect.spawn[Any]":
    import pexpect

    environment = call.host.secrets.child_environment()
    environment |= {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "COLUMNS": str(columns)}
    child = pexpect.spawn(
        argv[0],
        argv[1:],
        cwd=str(call.cwd),
        env=environment,
        dimensions=(ROWS, columns),
        preexec_fn=_restore_signals,
    )
    child.ptyproc.delayafterclose = 0  # type: ignore[attr-defined]
    return child


async def _type(terminal: int, text: str) -> None:
    data = os.fsencode(text)
    by_lines = termios.tcgetattr(terminal)[3] & termios.ICANON
    if by_lines and any(len(line) > LONGEST_TYPED_LINE for line in data.splitlines()):
        raise ToolError(f"an answer has a line over the terminal's {LONGEST_TYPED_LINE} bytes")
    data += b"\r"
    while data:
        try:
            data = data[os.write(terminal, data) :]
        except BlockingIOError:
            await asyncio.sleep(TICK_SECONDS)
        except OSError:  # The program has gone, and its exit code will say why.
            return


async def _converse(child: "pexpect.spawn[Any]", dialogue: Dialogue) -> int:
    # With no end open, as when a command redirects everything and only later opens /dev/tty,
    # the terminal would read as finished.
    number = int.from_bytes(fcntl.ioctl(child.child_fd, TIOCGPTN, bytes(4)), sys.byteorder)
    far_end = os.open(f"/dev/pts/{number}", os.O_RDWR | os.O_NOCTTY)
    try:
        while child.isalive():
            await asyncio.sleep(TICK_SECONDS)
            if (answer := dialogue.next_answer()) is not None:
                await _type(child.child_fd, answer)
    finally:
        os.close(far_end)
    return -child.signalstatus if child.signalstatus else child.exitstatus or 0


@tool(check=check_shell)
async def interactive_run(
    call: Call,
    command: str,
    steps: Annotated[list[Step] | None, "Each answers one prompt, once, in any order."] = None,
    timeout: Annotated[Seconds, "Seconds for the whole command."] = 30,
) -> Result:
    """Run a bash command that prompts (a password, [y/N], an ssh host key) on a terminal, and
    return the transcript. Prefer `send_env` for secrets: you never see the value.
    """
    answers = [_answer(step) for step in steps or ()]
    secrets = [
        line.strip() for a in answers if a.is_secret and a.text for line in a.text.splitlines()
    ]
    for secret in secrets:
        call.host.secrets.add_value(secret)
    argv = bash_argv(call, command)
    if not call.cwd.is_dir():
        raise ToolError(f"The working folder {call.cwd} does not exist.")
    job = call.host.resource(Children).new_job(call.id)
    capture = Capture(call, secrets)
    dialogue = Dialogue(capture, answers)
    # A line editor would wrap or scroll a long secret, and its pieces would escape the mask.
    columns = min(COLUMNS + 2 * max(map(len, secrets), default=0), 65535)
    spawning = asyncio.create_task(asyncio.to_thread(_spawn, call, [*job.launcher, *argv], columns))
    exit_code = reader = None
    try:
        child = await asyncio.shield(spawning)
        reader = Reader(os.dup(child.child_fd), dialogue.feed)
        async with asyncio.timeout(timeout):
            exit_code = await _converse(child, dialogue)
        await reader.settle(STRAGGLER_SECONDS)
        ending = describe_exit(exit_code)
    except TimeoutError:
        ending = f"stopped after {timeout:g} s; if the last line is a prompt, add a step for it"
    except ToolError as error:
        ending = f"stopped: {error}"
    finally:
        child = await spawning
        try:
            if exit_code is None:
                await job.end(child.pid if child.isalive() else None)
        finally:
            if reader:
                reader.close()
            with contextlib.suppress(Exception):  # It may be root's, and beyond our signals.
                await asyncio.to_thread(child.close)
            output = call.output_so_far = capture.finish()
    unmatched = ", ".join(repr(answer.expect) for answer in dialogue.unused)[:1000]
    text = with_notes(output, ending, unmatched and f"steps not used: {unmatched}")
    return Result(text, outcome="done" if exit_code == 0 else "failed")


TOOLS = [interactive_run]
