"""Tokens and dollars, by turn and by worker."""

from dataclasses import dataclass, fields
from typing import Literal

from core.events import Usage
from core.model.prices import price
from core.store.database import Database


@dataclass(frozen=True)
class Spending:
    requests: int = 0
    input: int = 0  # Cached tokens included.
    output: int = 0
    cache_read: int = 0
    dollars: float = 0
    unpriced: int = 0

    @property
    def cache_share(self) -> float:
        return self.cache_read / self.input if self.input else 0

    @property
    def cost(self) -> str:
        known = f"${self.dollars:.2f}" if self.dollars >= 1 else f"${self.dollars:.4f}"
        if not self.unpriced:
            return known
        return f"{known} + unknown" if self.unpriced < self.requests else "unknown"


def record(db: Database, conversation: str, usage: Usage, worker: str = "") -> None:
    turn = db.value(
        "SELECT json_extract(marks, '$.turn') FROM conversations WHERE id = ?", conversation
    )
    db.insert("usage", conversation=conversation, turn=turn, worker=worker, **vars(usage))


def total(db: Database, conversation: str) -> Spending:
    return split(db, conversation, "conversation").get(conversation, Spending())


def split(
    db: Database, conversation: str, by: Literal["conversation", "turn", "worker"]
) -> dict[str | int, Spending]:
    _price_new_rows(db, conversation)
    sql = f"""SELECT {by}, count(*), sum(input + cache_read + cache_write), sum(output),
                     sum(cache_read), total(dollars), sum(dollars IS NULL)
              FROM usage WHERE conversation = ? GROUP BY 1 ORDER BY 1"""
    return {row[0]: Spending(*row[1:]) for row in db.query(sql, conversation)}


def _price_new_rows(db: Database, conversation: str) -> None:
    # Priced on first sight rather than when recorded: a headless turn never loads the prices.
    rows = db.query("SELECT * FROM usage WHERE conversation = ? AND priced = 0", conversation)
    prices = [price(Usage(*(row[field.name] for field in fields(Usage)))) for row in rows]
    if rows:
        with db.transaction():
            for row, dollars in zip(rows, prices, strict=True):
                db.update("usage", row["id"], priced=1, dollars=dollars)
