"""Commands about work that has been handed out."""

import datetime
import json
import time
from typing import TYPE_CHECKING

from core import events
from core.fleet import forms, reports
from core.store.ledger import Task
from core.terminal.commands.base import command, first_word, live_row, show_result
from core.terminal.commands.conversation import write_new_file
from core.toolspec import Json, ToolError, summarize

if TYPE_CHECKING:
    from core.terminal.session import Session

RECENT_TASKS = 15
AUDIT_TEXT = 400


@command("/tasks [ID]", during_turn=True)
async def tasks(session: "Session", argument: str) -> None:
    """List tasks, or show all of one's result"""
    router = session.router
    if router.ledger.open_tasks() and router.connect():
        await router.fleet.settle()
    if argument:
        team = _find(session, argument)
        found = [task for task in team if task.id == argument.lower()] or team
    else:
        listed = router.ledger.select("1", limit=RECENT_TASKS) + router.ledger.open_tasks()
        listed += router.ledger.select("NOT user_told")
        found = sorted({task.id: task for task in listed}.values(), key=lambda task: task.created)
    if not found:
        return session.emit(events.Output("No tasks yet."))
    session.emit(
        events.Table(
            ["ID", "Worker", "State", "Time", "Task"], [_row(t) for t in found], wrap=False
        )
    )
    if argument and len(found) == 1:
        session.emit(events.Output(reports.outcome_text(found[0], for_model=False)))
        router.ledger.update(found[0], user_told=True)
    return None


def _row(task: Task) -> list[str]:
    took = reports.duration((task.updated if task.ended else time.time()) - task.created)
    about = summarize(task.arguments)[:200]
    doing = "" if task.ended else reports.activity(task)[:200]
    text = f"{doing} · {about}" if doing not in ("", about) else about
    return [task.id, task.worker, reports.category(task), took, " ".join(text.split())]


@command("/watch ID")
async def watch(session: "Session", argument: str) -> int:
    """Follow a task's steps until Ctrl-C"""
    router, chosen = session.router, _find(session, argument)
    shown = 0

    def show_new(current: list[Task]) -> None:
        nonlocal shown
        call.progress(reports.progress(current))
        for entry in router.ledger.audit(chosen[0].team, skip=shown):
            shown += 1
            if entry["kind"] not in ("cost", "result"):
                time_, _, actor, kind, text = _audit_row(entry)
                session.emit(events.Notice(f"{time_} {actor} {kind}: {text}"))

    with live_row(session, "/watch", argument) as call:
        result = await router.orders().wait(call, chosen, show_new)
    return show_result(session, result)


@command("/wait [ID]")
async def wait(session: "Session", argument: str) -> int:
    """Wait for a task's result, or for all"""
    with live_row(session, "/wait", argument) as call:
        result = await session.router.orders().fleet_tasks(call, "wait", argument or None)
    return show_result(session, result)


@command("/cancel ID", during_turn=True)
async def cancel(session: "Session", argument: str) -> int:
    """Stop a task, on its worker too"""
    with live_row(session, "/cancel", argument) as call:
        await session.router.fleet.settle()
        result = await session.router.orders().fleet_tasks(call, "cancel", argument)
    return show_result(session, result)


@command("/inbox [ID] [ANSWER]", during_turn=True)
async def inbox(session: "Session", argument: str) -> None:
    """List workers' questions, or answer one"""
    router = session.router
    await router.fleet.settle()
    id, text = first_word(argument)
    if not id:
        asking = [task for task in router.ledger.open_tasks() if task.questions]
        if not asking:
            return session.emit(events.Output("No open questions."))
        rows = [[task.id, task.worker, reports.question_of(task)] for task in asking]
        session.emit(events.Table(["ID", "Worker", "Question"], rows))
        return session.emit(events.Output("Answer with: /inbox ID ANSWER"))
    task = reports.with_question(router.fleet.tasks.find(id))
    question = next(iter(task.questions.values()))
    answer = (
        forms.from_text(question, text)
        if text
        else await forms.fill_in(router.ask, task.worker, question)
    )
    if answer["action"] == "cancel":
        return session.emit(events.Output(f"Task {task.id} is still waiting."))
    router.fleet.tasks.answer(
        reports.with_question(router.fleet.tasks.find(task.id)), answer, "user"
    )
    return session.emit(events.Output(f"Answered. Task {task.id} goes on in the background."))


@command("/audit [ID] [FILE]", during_turn=True)
async def audit(session: "Session", argument: str) -> None:
    """A task's whole trail; with FILE, as JSON Lines"""
    ledger = session.router.ledger
    id, destination = first_word(argument)
    if not (found := _find(session, id) if id else ledger.select("1", limit=1)):
        raise ToolError("No tasks yet.")
    trail = ledger.audit(found[0].team)
    if not destination:
        return session.emit(
            events.Table(["Time", "Task", "Who", "What", "Detail"], [_audit_row(e) for e in trail])
        )
    lines = "".join(
        json.dumps(entry | {"at": _moment(entry).isoformat()}) + "\n" for entry in trail
    )
    if destination == "-":
        return session.emit(events.Output(lines.rstrip()))
    name = f"audit-{found[0].team}.jsonl"
    return session.emit(events.Output(await write_new_file(session, destination, name, lines)))


def _audit_row(entry: Json) -> list[str]:
    text = " ".join(entry["text"][: 2 * AUDIT_TEXT].split())
    shortened = text if len(text) <= AUDIT_TEXT else f"{text[:AUDIT_TEXT]}…"
    return [f"{_moment(entry):%H:%M:%S}", entry["task"], entry["actor"], entry["kind"], shortened]


def _moment(entry: Json) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(entry["at"]).astimezone()


def _find(session: "Session", id: str) -> list[Task]:
    router = session.router
    found = router.ledger.find(id)
    return router.fleet.tasks.current(found) if router.started_fleet else found


COMMANDS = [tasks, watch, wait, cancel, inbox, audit]
