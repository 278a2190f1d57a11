"""Commands about the conversation: its model, its cost, and the saved ones."""

import asyncio
import time
from typing import TYPE_CHECKING

from core import events
from core.claude import ModelError
from core.config import closest
from core.fleet.reports import duration
from core.history.readable import as_markdown
from core.model.reply import text_of
from core.store import archive, spending
from core.terminal.commands.base import command, live_row
from core.toolspec import Call, ToolError, UsageError

if TYPE_CHECKING:
    from core.terminal.session import Session

TURNS_SHOWN = 10


@command("/think TEXT")
async def think(session: "Session", argument: str) -> int:
    """One turn with deeper thinking"""
    return await session.turn(argument, think=True)


@command("/clear")
async def clear(session: "Session", argument: str) -> None:
    """Start a new conversation (also /reset)"""
    old = session.router.conversation
    start_afresh(session)
    kept = f" The last one is saved: /resume {old.id}" if old.entries else ""
    session.emit(events.Output(f"New conversation.{kept}"))


def start_afresh(session: "Session") -> None:
    model = session.router.conversation.marks.model
    session.router.switch(None)
    session.router.conversation.choose_model(model)


@command("/resume [ID]")
async def resume(session: "Session", argument: str) -> None:
    """Go on with a saved conversation"""
    router = session.router
    if not argument:
        saved = [one for one in archive.listings(router.db) if one.id != router.conversation.id]
        ages = [f"{duration(time.time() - one.updated)} ago" for one in saved]
        if not saved:
            return session.emit(events.Output("There is no other saved conversation."))
        if not router.attended:
            rows = [[one.id, age, one.title] for one, age in zip(saved, ages, strict=True)]
            return session.emit(events.Table(["ID", "Used", "Began with"], rows, wrap=False))
        typed = archive.typed_text(router.db)
        choices = [
            events.Choice(one.id, f"{age:>10}  {one.title}", typed.get(one.id, ""))
            for one, age in zip(saved, ages, strict=True)
        ]
        if not (argument := await router.ask("Resume which? Type to search.", choices) or ""):
            return None
    router.switch(argument)
    return show_resumed(session)


def show_resumed(session: "Session") -> None:
    """The last exchange, so that the user can see where they were."""
    conversation = session.router.conversation
    session.emit(events.Notice(f"Resumed {conversation.id} after turn {conversation.marks.turn}."))
    said = [entry for entry in conversation.entries if entry.kind == "said"][-1:]
    for entry in said:
        session.emit(events.Steered(entry.content[0]["text"][:1000]))
        replies = [
            e for e in conversation.entries if e.kind == "reply" and e.position > entry.position
        ]
        if text := text_of(replies[-1].content if replies else []):
            session.emit(events.Output(text[-4000:], markdown=True))


@command("/delete ID")
async def delete(session: "Session", argument: str) -> None:
    """Delete a conversation and its saved outputs"""
    router = session.router
    id = router.resolve(argument)
    if id != argument.lower():
        raise UsageError(f"Deleting takes the whole id: /delete {id}")
    if running := router.ledger.select("NOT ended AND conversation = ?", id):
        raise ToolError(
            f"It has open tasks ({', '.join(t.id for t in running[:8])}). /wait or /cancel them first."
        )
    if id == router.conversation.id:
        start_afresh(session)
    archive.delete(router.db, id)
    session.emit(events.Output(f"Deleted conversation {id}."))


@command("/export [FILE]", during_turn=True)
async def export(session: "Session", argument: str) -> None:
    """Write the whole conversation as Markdown"""
    router = session.router
    id = router.conversation.id
    if not (entries := archive.transcript(router.db, id)):
        raise ToolError("There is nothing to export yet.")
    text = "".join([f"# Conversation {id}\n\n", *as_markdown(entries)])
    session.emit(
        events.Output(await write_new_file(session, argument, f"conversation-{id}.md", text))
    )


async def write_new_file(session: "Session", given: str, default_name: str, text: str) -> str:
    """An export never replaces a file: a name that is taken gets a number."""
    router = session.router
    wanted = Call(router.host, router.cwd, router.cwd).path(given.strip("\"'") or default_name)
    path = wanted = wanted / default_name if wanted.is_dir() else wanted
    path.parent.mkdir(parents=True, exist_ok=True)
    number = 1
    while path.is_symlink() or path.exists():
        number += 1
        path = wanted.with_stem(f"{wanted.stem}-{number}")
    path.touch(0o600, exist_ok=False)
    try:
        await asyncio.to_thread(path.write_text, router.host.secrets.clean(text), "utf-8")
    except OSError as error:
        path.unlink()  # Half an export would pass for a whole one.
        raise ToolError(f"Cannot write {path}: {error.strerror}.") from None
    return f"Wrote {path}" + (f" ({wanted.name} exists, and is untouched)" if number > 1 else "")


@command("/compact")
async def compact(session: "Session", argument: str) -> None:
    """Replace the history with a summary"""
    if not session.router.conversation.entries:
        raise ToolError("There is nothing to compact yet.")
    with live_row(session, "/compact", ""):
        turn = await session.router.turn()
        await turn.compact(mid_turn=False)


@command("/model [ID]")
async def model(session: "Session", argument: str) -> None:
    """List the models, or switch to one"""
    router = session.router
    try:
        models = await router.claude.models()
    except ModelError as error:
        if not argument:
            session.emit(events.Output(f"The model is {router.model}."))
            return session.emit(events.Notice(f"Could not list the others. {error}", "warning"))
        session.emit(events.Notice(f"Could not check that name. {error}", "warning"))
        models = {}
    if not argument:
        rows = [[id, name, "in use" if id == router.model else ""] for id, name in models.items()]
        return session.emit(events.Table(["Model", "Name", ""], rows))
    # An alias leaves out the date that ends a listed id.
    known = {*models, *(id[:-9] for id in models if id[-8:].isdigit())}
    chosen = next((id for id in (argument, f"claude-{argument}") if id in known), None)
    if models and not chosen:
        match = closest(argument, models, cutoff=0.4)
        raise UsageError(
            f"This account has no model {argument}."
            + (f" Did you mean {match}?" if match else " /model lists them.")
        )
    if (chosen or argument) != router.model:
        router.conversation.choose_model(chosen or argument)
    return session.emit(events.Output(f"The model is now {router.model}."))


@command("/cost", during_turn=True)
async def cost(session: "Session", argument: str) -> None:
    """Tokens and dollars, by turn and by worker"""
    db, id = session.router.db, session.router.conversation.id
    turns = list(spending.split(db, id, "turn").items())[-TURNS_SHOWN:]
    workers = spending.split(db, id, "worker")
    parts = [(f"turn {turn}" if turn else "before turn 1", spent) for turn, spent in turns]
    if set(workers) - {""}:
        parts += [
            (f"on {worker}" if worker else "on the router", spent)
            for worker, spent in workers.items()
        ]
    parts.append(("conversation", spending.total(db, id)))
    rows = [
        [name, str(s.requests), f"{s.input:,}", f"{s.cache_share:.0%}", f"{s.output:,}", s.cost]
        for name, s in parts
    ]
    session.emit(events.Table(["", "Requests", "Tokens in", "Cached", "Tokens out", "Cost"], rows))


COMMANDS = [think, clear, resume, delete, export, compact, model, cost]
