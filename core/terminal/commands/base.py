"""What a slash command is, and what the commands share."""

import contextlib
import re
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from core import events
from core.toolspec import FLEET, Call, Result, UsageError

if TYPE_CHECKING:
    from core.terminal.session import Session

Handler = Callable[["Session", str], Awaitable[int | None]]
COMMAND_ROW = "command-"  # Starts the id of a live row whose result the command prints itself.
UNDECODED = re.compile("[\ud800-\udfff]")  # Fine in a file name, but no id can be looked up by it.


@dataclass(frozen=True)
class Command:
    name: str
    arguments: str
    help: str
    run: Handler
    during_turn: bool  # Runs at once, instead of after the turn in progress.

    @property
    def usage(self) -> str:
        return f"{self.name} {self.arguments}".strip()


def command(usage: str, *, during_turn: bool = False) -> Callable[[Handler], Command]:
    """The docstring is the help. Words of `usage` that are not in brackets are required."""
    name, _, arguments = usage.partition(" ")
    required = len(re.sub(r"\[.*?\]", "", arguments).split())

    def declare(handler: Handler) -> Command:
        async def run(session: "Session", argument: str) -> int | None:
            if len(argument.split(None, required)) < required or (argument and not arguments):
                raise UsageError(f"Usage: {usage}")
            if "ID" in arguments and UNDECODED.search(argument):
                raise UsageError(f"That is not valid UTF-8. Usage: {usage}")
            return await handler(session, argument)

        return Command(name, arguments, handler.__doc__ or "", run, during_turn)

    return declare


def first_word(text: str) -> tuple[str, str]:
    """`a, b` counts as one word, since people type a space after a comma."""
    match = re.match(r"\s*((?:[^\s,]*,\s*)*\S*)\s*(.*)", text, re.DOTALL)
    assert match
    return match[1], match[2]


def take_options(text: str, **takes_value: bool) -> tuple[dict[str, str], str]:
    """The leading `--name [VALUE]` options, and the text after them, untouched."""
    found = {}
    while match := re.match(r"\s*--([a-z]*)(?:=|\s+|$)", text):
        name, text = match[1], text[match.end() :]
        if not name:
            break
        if name not in takes_value:
            raise UsageError(
                f"Unknown option --{name}. The options are --{', --'.join(takes_value)}."
            )
        found[name] = "yes"
        if takes_value[name]:
            quoted = re.match(r"""(["'])(.*?)\1\s*(.*)""", text, re.DOTALL)
            found[name], text = (quoted[2], quoted[3]) if quoted else first_word(text)
            if not found[name]:
                raise UsageError(f"--{name} needs a value.")
    return found, text.strip()


@contextlib.contextmanager
def live_row(session: "Session", name: str, summary: str) -> Iterator[Call]:
    """A Call on the user's behalf, whose progress shows like any other's."""
    router, id = session.router, f"{COMMAND_ROW}{uuid.uuid4().hex[:8]}"
    call = Call(router.host, router.cwd, router.conversation.output_dir)
    call.progress = lambda text: session.emit(events.CallProgress(id, text))
    session.emit(events.CallStarted(id, FLEET, name, summary))
    try:
        yield call
    finally:
        session.emit(events.CallFinished(id, "done", ""))


def show_result(session: "Session", result: Result) -> int:
    session.emit(events.Output(result.text))
    return int(result.is_error)
