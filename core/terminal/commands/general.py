"""Help, the tool list, voice and leaving."""

from typing import TYPE_CHECKING

from core import events
from core.local.voice import Narrator, transcribe
from core.terminal.commands.base import command, live_row
from core.toolspec import FLEET, LOCAL, UsageError

if TYPE_CHECKING:
    from core.terminal.session import Session

KEYS = """\
Enter sends; Alt-Enter, or \\ then Enter, starts a new line. Tab completes.
During a turn: type to steer it, Ctrl-B sends its worker calls to the
background, Ctrl-C cancels it. Ctrl-D quits.
TARGETS: worker names, @tag or all, joined with commas.
Options:
  /send, /bg  --session NAME  --cwd FOLDER  --worktree  --with TARGETS
  /review     --rounds N  --cwd FOLDER  --bg
  /sh         --timeout SECONDS
  /cp         --overwrite"""
BUILT_IN_PURPOSE = {"web_search": "Search the web.", "web_fetch": "Read a web page."}


@command("/help", during_turn=True)
async def help_(session: "Session", argument: str) -> None:
    """List the commands and keys"""
    from core.terminal.commands import GROUPS

    rows = []
    for group in GROUPS.values():
        rows += [*([entry.usage, entry.help] for entry in group), ["", ""]]
    session.emit(events.Table(["Command", "What it does"], rows))
    session.emit(events.Output(KEYS))


@command("/tools [WORKER]", during_turn=True)
async def tools(session: "Session", argument: str) -> None:
    """List the tools that Claude is offered"""
    router = session.router
    if argument:
        router.fleet.roster.named(argument)
    _, toolset = await router.situation().briefing()
    rows = []
    for tool in toolset.tools:
        machine = {LOCAL: "here" if tool.run else "Anthropic", FLEET: "workers"}.get(
            tool.machine, tool.machine
        )
        purpose = tool.description.removeprefix(f"[worker: {tool.machine}] ").partition(". ")[0]
        if argument in ("", tool.machine):
            rows.append(
                [
                    tool.name,
                    machine,
                    purpose.rstrip(".")[:200] or BUILT_IN_PURPOSE.get(tool.name, "").rstrip("."),
                ]
            )
    session.emit(events.Table(["Tool", "Runs", "Purpose"], rows, wrap=False))


@command("/voice [on|off]", during_turn=True)
async def voice(session: "Session", argument: str) -> None:
    """Speak the replies, or stop doing so"""
    if argument.lower() not in ("", "on", "off"):
        raise UsageError("Usage: /voice [on|off]")
    if argument.lower() == "off" or (not argument and session.narrator):
        session.hush()
        session.narrator = None
        return session.emit(events.Output("Voice is off."))
    session.narrator = narrator = session.router.host.resource(Narrator)
    narrator.on_error = lambda text: session.emit(events.Notice(text, "warning"))
    session.emit(events.Output("Voice is on."))
    if problem := narrator.problem():
        return session.emit(events.Notice(problem, "warning"))
    return narrator.warm()


@command("/listen [SECONDS]")
async def listen(session: "Session", argument: str) -> int | None:
    """Record, transcribe and send what you say"""
    try:
        seconds = float(argument) if argument else None
    except ValueError:
        seconds = 0
    if seconds is not None and not seconds > 0:
        raise UsageError("Usage: /listen [SECONDS], with a number above 0.")
    session.hush()
    with live_row(session, "/listen", "") as call:
        heard = await transcribe(call.host, seconds, progress=call.progress)
    if not heard:
        session.emit(events.Notice("Heard nothing, so nothing was sent."))
        return None
    session.emit(events.Steered(heard))
    return await session.turn(heard)


@command("/exit", during_turn=True)
async def exit_(session: "Session", argument: str) -> None:
    """Quit; durable tasks go on running"""
    session.on_exit()


COMMANDS = [tools, voice, listen, help_, exit_]
