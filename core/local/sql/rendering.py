"""A result as compact text in which no two values look alike."""

import re

import duckdb

from core.local.sql.quoting import in_quotes
from core.local.sql.tables import Table

MAX_CHARACTERS = 5_000_000
MAX_CELL = 100_000
MAX_WARNINGS = 20
MAX_DESCRIBED = 200
MISLEADING = re.compile(r'^$|^NULL$|^[\s"]|\s$|\|')


def _cell(text: str | None) -> str:
    if text is None:
        return "NULL"
    if len(text) > MAX_CELL:
        return f"{_cell(text[:MAX_CELL])}... (cut at {MAX_CELL:,} characters)"
    quoted = MISLEADING.search(text) or not text.isprintable()
    return in_quotes(text) if quoted else text


def rows(relation: duckdb.DuckDBPyRelation, limit: int) -> str:
    names = relation.columns
    if names == ["explain_key", "explain_value"]:
        return "\n".join(plan for _, plan in relation.fetchall())
    # DuckDB spells the values: Python's types would lose nanoseconds, infinities and more.
    texts = (f"left(#{n}::VARCHAR, {MAX_CELL + 1})" for n in range(1, len(names) + 1))
    cells = relation.limit(limit + 1).project(f"[{', '.join(texts)}] AS cells")
    size = "strlen(cells::VARCHAR)"
    so_far = f"sum({size}) OVER (ROWS UNBOUNDED PRECEDING) - {size}"
    found = cells.project(f"CASE WHEN {so_far} < {MAX_CHARACTERS} THEN cells END").fetchall()
    lines = [" | ".join(map(_cell, row)) for (row,) in [(names,), *found[:limit]] if row]
    more = len(found) >= len(lines)
    count = f"{len(lines) - 1} row{'s' * (len(lines) != 2)}"
    ending = f"(first {count}; there are more. Aggregate, raise limit, or COPY to a file.)"
    return "\n".join([*lines, ending if more else f"({count})"])


def account(table: Table, columns: list[tuple[str, str]]) -> list[str]:
    described = ", ".join(f"{_cell(name)} {kind}" for name, kind in columns[:MAX_DESCRIBED])
    described += f", and {len(columns) - MAX_DESCRIBED} more" * (len(columns) > MAX_DESCRIBED)
    warnings = table.warnings[:MAX_WARNINGS]
    if hidden := len(table.warnings) - len(warnings):
        warnings.append(f"{hidden} more warnings are not shown.")
    return [
        f"Read {table.label}: {'; '.join(table.facts)}",
        f"  Columns: {described}",
        *(f"  Warning: {warning}" for warning in warnings),
    ]
