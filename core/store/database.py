"""One SQLite file: opening it safely, migrating it, and transactions."""

import contextlib
import json
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from core.store.locks import Locks

ID_ALPHABET = "abcdefghjkmnpqrstuvwxyz23456789"  # Nothing that reads as something else.
# secure_delete: freed pages would otherwise keep the words of a deleted conversation.
SETTINGS = ("journal_mode = WAL", "synchronous = NORMAL", "foreign_keys = ON", "secure_delete = ON")
ADVICE = {
    sqlite3.SQLITE_FULL: "The disk is full. Free some space and try again",
    sqlite3.SQLITE_IOERR: "The disk may be full or failing. Check it and try again",
    sqlite3.SQLITE_BUSY: "Another program is holding it. Close that and try again",
    sqlite3.SQLITE_CORRUPT: "It is damaged. Move it aside to start a new one",
    sqlite3.SQLITE_NOTADB: "It is damaged. Move it aside to start a new one",
}


class StoreError(Exception):
    """Something could not be saved or loaded. What was saved before is untouched."""


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def short_id(length: int) -> str:
    return "".join(secrets.choice(ID_ALPHABET) for _ in range(length))


class Database:
    def __init__(self, path: Path, migrations: Sequence[str]) -> None:
        self.path = path
        try:
            if not path.exists():
                path.touch(0o600)
            self.locks = Locks(path.with_suffix(".locks"))
            self._sqlite = sqlite3.connect(path, isolation_level=None, timeout=10)
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot open {path}: {error}.") from None
        self._sqlite.row_factory = sqlite3.Row
        # SQLite does not wait its turn to switch to WAL, so two first starts would collide.
        self.locks.acquire("opening", wait=True)
        try:
            self._migrate(migrations)
        except StoreError:
            self.close()
            raise
        self.locks.release("opening")

    def query(self, sql: str, *parameters: Any) -> list[sqlite3.Row]:
        try:
            return self._sqlite.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._explained(error) from error

    def value(self, sql: str, *parameters: Any) -> Any:
        """The first column of the first row, or None."""
        rows = self.query(sql, *parameters)
        return rows[0][0] if rows else None

    def insert(self, table: str, **columns: Any) -> int:
        marks = ",".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({','.join(columns)}) VALUES ({marks}) RETURNING rowid"
        return int(self.value(sql, *columns.values()))

    def update(self, table: str, id: str | int, **columns: Any) -> None:
        changes = ",".join(f"{name} = ?" for name in columns)
        self.query(f"UPDATE {table} SET {changes} WHERE id = ?", *columns.values(), id)

    @contextlib.contextmanager
    def transaction(self, *, flush: bool = False) -> Iterator[None]:
        """Every commit survives a crash of the program; with `flush`, a power cut too."""
        if self._sqlite.in_transaction:
            yield
            return
        if flush:
            self.query("PRAGMA synchronous = FULL")
        try:
            self.query("BEGIN IMMEDIATE")
            yield
            self.query("COMMIT")
        finally:
            self._sqlite.rollback()
            if flush:
                self.query("PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._sqlite.close()
        self.locks.close()

    def _migrate(self, migrations: Sequence[str]) -> None:
        version = self.value("PRAGMA user_version")
        if version > len(migrations):
            raise StoreError(
                f"{self.path} was written by a newer release (format {version}; this one reads "
                f"up to {len(migrations)}). Upgrade the program; the file was not changed."
            )
        for setting in SETTINGS:
            self.query(f"PRAGMA {setting}")
        for number, script in enumerate(migrations[version:], version + 1):
            try:
                self._sqlite.executescript(f"BEGIN;{script};PRAGMA user_version={number};COMMIT")
            except sqlite3.Error as error:
                raise self._explained(error) from error

    def _explained(self, error: sqlite3.Error) -> StoreError:
        advice = ADVICE.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, "Try again")
        return StoreError(f"Cannot use {self.path}: {error}. {advice}; nothing was deleted.")
