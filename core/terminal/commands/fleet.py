"""Commands that look at the workers or go straight to them."""

import asyncio
import re
import shlex
from typing import TYPE_CHECKING, Any

from core import events
from core.config import closest
from core.fleet import reports
from core.terminal.commands.base import command, first_word, live_row, show_result, take_options
from core.toolspec import ToolError, UsageError

if TYPE_CHECKING:
    from core.fleet.worker import Worker
    from core.terminal.session import Session

PROBE_SECONDS = 2
NEAR_MISS = 0.8
SEND_OPTIONS = {"with": True, "session": True, "cwd": True, "worktree": False}


@command("/workers [TARGETS]", during_turn=True)
async def workers(session: "Session", argument: str) -> None:
    """Each worker as it is now; name some for more"""
    router = session.router
    config = router.host.config_file
    if not config.last_good.mcp.servers:
        return session.emit(events.Output(f"No worker is configured. Add one to {config.path}"))
    fleet = router.fleet
    chosen = fleet.roster.targets([argument]) if argument else list(fleet.roster.workers.values())
    with live_row(session, "/workers", "checking"):
        await fleet.roster.first_connections()
        # A worker that is busy with a call may be too busy to answer, without being down.
        idle = [worker for worker in chosen if worker.mesh or not fleet.current_task(worker.name)]
        await asyncio.gather(*(worker.probe(PROBE_SECONDS) for worker in idle))
    rows = [_row(session, worker, detailed=bool(argument)) for worker in chosen]
    switched_off = (
        []
        if argument
        else [s for s in config.last_good.mcp.servers if s.name not in fleet.roster.workers]
    )
    rows += [[server.name, "disabled", "", "", "", server.description] for server in switched_off]
    return session.emit(
        events.Table(["Worker", "State", "Tools", "Ping", "Encrypted", "About"], rows)
    )


def _row(session: "Session", worker: "Worker", detailed: bool) -> list[str]:
    task = session.router.fleet.current_task(worker.name)
    state = (
        "busy"
        if task and worker.link
        else "up"
        if worker.link
        else "connecting"
        if worker.state == "up"
        else worker.state
    )
    about = [
        worker.reason or worker.mesh.get("problem", ""),
        f"{task.id}: {reports.activity(task)[:160]}" if task else "",
        " ".join([worker.server.description, *(f"@{tag}" for tag in worker.server.tags)]).strip(),
    ]
    if detailed:
        log = session.router.host.secrets.clean(worker.link.log) if worker.link else worker.log
        about += [worker.mesh.get("machine", ""), *log.splitlines()[-20:]]
    ping = f"{worker.latency * 1000:.0f} ms" if worker.link and worker.latency is not None else ""
    tools = str(len(worker.tools)) if worker.link or worker.tools else ""
    return [worker.name, state, tools, ping, worker.encryption, "\n".join(filter(None, about))]


@command("/dagent [WORKER] TASK")
async def dagent(session: "Session", argument: str) -> int:
    """One turn with workers only, or that one only"""
    router = session.router
    if not router.host.config_file.last_good.workers:
        raise UsageError(f"/dagent needs a worker. Add one to {router.host.config_file.path}")
    roster = router.fleet.roster
    word, rest = first_word(argument)
    name = word.rstrip(":")
    if name in roster.workers:
        if not rest:
            raise UsageError(f"Usage: /dagent {name} TASK")
        await roster.workers[name].probe_if_down()
        if not roster.workers[name].link:
            raise ToolError(f"{name} is down: {roster.workers[name].reason}")
        return await session.turn(rest, only=[name])
    if any(server.name == name for server in router.host.config_file.last_good.mcp.servers):
        raise UsageError(f"{name} is switched off in {router.host.config_file.path}.")
    if match := closest(name.split(",")[0], roster.workers, NEAR_MISS):
        raise UsageError(f"No worker is named {name}. Did you mean {match}?")
    await roster.first_connections()
    if all(worker.state == "down" for worker in roster.workers.values()):
        raise ToolError("Every worker is down; /workers says why.")
    return await session.turn(argument, only=list(roster.workers))


@command("/send TARGETS TASK")
async def send(session: "Session", argument: str) -> int:
    """Give workers a task and wait for a recap"""
    return await _send(session, "/send", argument, background=False)


@command("/bg TARGETS TASK", during_turn=True)
async def bg(session: "Session", argument: str) -> int:
    """Give workers a task in the background"""
    return await _send(session, "/bg", argument, background=True)


async def _send(session: "Session", name: str, argument: str, background: bool) -> int:
    options, (targets,), task = _parse(argument, 1, SEND_OPTIONS)
    with live_row(session, name, f"{targets} {task}") as call:
        result = await session.router.orders().fleet_send(
            call,
            [targets],
            task,
            background,
            colleagues=[options["with"]] if "with" in options else None,
            session=options.get("session"),
            cwd=options.get("cwd"),
            worktree="worktree" in options,
        )
    return show_result(session, result)


@command("/sh TARGETS COMMAND", during_turn=True)
async def sh(session: "Session", argument: str) -> int:
    """Run a shell command on workers, with no model"""
    options, (targets,), script = _parse(argument, 1, {"timeout": True})
    limit: dict[str, Any] = {"timeout": _number(options, "timeout", 86_400)} if options else {}
    with live_row(session, "/sh", f"{targets} {script}") as call:
        result = await session.router.orders().fleet_shell(call, [targets], script, **limit)
    return show_result(session, result)


@command("/cp SOURCE DEST", during_turn=True)
async def cp(session: "Session", argument: str) -> int:
    """Copy files; a remote path is worker:/path"""
    try:
        words = shlex.split(argument)
    except ValueError as error:
        raise UsageError(f"{error}. Usage: /cp [--overwrite] SOURCE DEST") from None
    paths = [word for word in words if word not in ("--overwrite", "--force", "-f", "-r")]
    if len(paths) != 2:
        raise UsageError("Usage: /cp [--overwrite] SOURCE DEST. Quote a path that has spaces.")
    overwrite = bool(set(words) - {*paths, "-r"})
    with live_row(session, "/cp", " → ".join(paths)) as call:
        result = await session.router.orders().fleet_copy(call, paths[0], paths[1], overwrite)
    if result.is_error:
        raise ToolError(result.text)
    return show_result(session, result)


@command("/ask TARGETS QUESTION")
async def ask(session: "Session", argument: str) -> int:
    """Put a question to several workers"""
    targets, question = first_word(argument)
    with live_row(session, "/ask", argument) as call:
        tasks = await session.router.orders().ask_each(call, [targets], question)
    session.emit(events.Output(f"Task {tasks[0].team}: {reports.tally(tasks)}."))
    for task in tasks:
        # One at a time, so that a code fence left open in one answer cannot swallow the next.
        state = "" if task.state == "done" else f" ({reports.category(task)})"
        answer = reports.outcome_text(task, for_model=False)
        session.emit(events.Output(f"## {task.worker}{state}\n\n{answer}", markdown=True))
    return int(any(task.state != "done" for task in tasks))


@command("/review AUTHOR REVIEWERS TASK")
async def review(session: "Session", argument: str) -> int:
    """One worker does a task, and others review it"""
    options, (author, reviewers), task = _parse(
        argument, 2, {"cwd": True, "rounds": True, "bg": False}
    )
    limit: dict[str, Any] = (
        {"rounds": _number(options, "rounds", 10)} if "rounds" in options else {}
    )
    with live_row(session, "/review", f"{author} {task}") as call:
        result = await session.router.orders().fleet_review(
            call, author, [reviewers], task, options.get("cwd"), background="bg" in options, **limit
        )
    return show_result(session, result)


def _parse(text: str, count: int, known: dict[str, bool]) -> tuple[dict[str, str], list[str], str]:
    """Options may stand before or after the `count` words that come ahead of the free text."""
    options, text = take_options(text, **known)
    words = []
    for _ in range(count):
        word, text = first_word(text)
        words.append(word)
    later, text = take_options(text, **known)
    if not text:
        raise UsageError("Say what the workers should do, after naming them.")
    return options | later, words, text


def _number(options: dict[str, str], name: str, most: int) -> int:
    if not (re.fullmatch(r"[0-9]{1,9}", options[name]) and 1 <= int(options[name]) <= most):
        raise UsageError(f"--{name} takes a whole number from 1 to {most}.")
    return int(options[name])


COMMANDS = [workers, dagent, send, bg, sh, cp, ask, review]
