"""Finds, reads and deletes saved conversations."""

import contextlib
import json
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from core.store.database import Database, StoreError
from core.toolspec import Json

CLAIM_SECONDS = 1

# said: typed by the user. note: written by this program for the model.
Kind = Literal["said", "note", "reply", "results", "summary"]


@dataclass(frozen=True)
class Entry:
    """One message of the transcript."""

    position: int
    kind: Kind
    content: list[Json]


@dataclass(frozen=True)
class Listing:
    id: str
    title: str
    updated: float


def output_dir(db: Database, conversation: str) -> Path:
    return db.path.parent / "outputs" / conversation


def listings(db: Database, limit: int = -1) -> list[Listing]:
    sql = "SELECT id, title, updated FROM conversations ORDER BY updated DESC LIMIT ?"
    return [Listing(*row) for row in db.query(sql, limit)]


def resolve(db: Database, given: str) -> str:
    """The id that starts with `given`."""
    sql = "SELECT id FROM conversations WHERE substr(id, 1, ?) = ? LIMIT 2"
    rows = db.query(sql, len(given), given.lower())
    if len(rows) != 1:
        count = "More than one" if rows else "No"
        raise LookupError(f"{count} saved conversation has the id {given}. /resume lists them.")
    return str(rows[0][0])


@contextlib.contextmanager
def reading(db: Database, conversation: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError) as error:
        raise StoreError(
            f"Conversation {conversation} in {db.path} is damaged ({error}). "
            "It was left as it is, and the others can still be used."
        ) from None


def transcript(db: Database, conversation: str, start: int = 0) -> list[Entry]:
    sql = "SELECT * FROM messages WHERE conversation = ? AND position >= ? ORDER BY position"
    with reading(db, conversation):
        rows = db.query(sql, conversation, start)
        return [Entry(row["position"], row["kind"], json.loads(row["content"])) for row in rows]


def typed_text(db: Database) -> dict[str, str]:
    """What the user typed in each conversation, for searching."""
    sql = """SELECT conversation, group_concat(substr(json_extract(content, '$[0].text'), 1, 500))
             FROM messages WHERE kind = 'said' AND json_valid(content) GROUP BY conversation"""
    return {row[0]: row[1] for row in db.query(sql)}


def claim(db: Database, conversation: str) -> None:
    # A router killed while starting a program leaves its lock with that child until the exec.
    deadline = time.monotonic() + CLAIM_SECONDS
    while not db.locks.acquire(conversation):
        if time.monotonic() > deadline:
            raise StoreError(
                f"Conversation {conversation} is open in another router. Close it there."
            )
        time.sleep(0.01)


def delete(db: Database, conversation: str) -> None:
    claim(db, conversation)
    try:
        db.query("DELETE FROM conversations WHERE id = ?", conversation)
        db.query("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.rmtree(output_dir(db, conversation), ignore_errors=True)
    finally:
        db.locks.release(conversation)
