"""Lays out a table as plain columns. The last column takes whatever width is left."""

import textwrap

from core.events import Table
from core.terminal.safe_text import visible

GAP = "  "
NARROWEST_LAST = 24


def cells(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def fit(text: str, width: int) -> str:
    if cells(text) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1).rstrip() + "…" if width > 0 else ""


def table_lines(table: Table, width: int) -> list[str]:
    rows = [[visible(cell).expandtabs(4) for cell in row] for row in (table.columns, *table.rows)]
    rows = [[*(cell.replace("\n", " ") for cell in row[:-1]), row[-1]] for row in rows]
    widths = [max(cells(row[column]) for row in rows) for column in range(len(table.columns) - 1)]
    indent = sum(widths) + len(GAP) * len(widths)
    # On a narrow screen the last column moves below the others rather than becoming a sliver.
    below = width - indent < NARROWEST_LAST and any(
        indent + cells(row[-1]) >= width for row in rows
    )
    margin = 4 if below else indent
    room = max(width - margin - 1, 10)
    lines = []
    for row in rows:
        start = "".join(
            cell + " " * (size - cells(cell)) + GAP for cell, size in zip(row, widths, strict=False)
        )
        parts = [part for line in row[-1].split("\n") for part in _folded(line, room, table.wrap)]
        if not below:
            start += parts.pop(0)
        lines.append(start.rstrip())
        if row is not rows[0]:
            lines += [" " * margin + part for part in parts if part]
    return lines


def _folded(line: str, room: int, wrap: bool) -> list[str]:
    if cells(line) <= room:
        return [line]
    return textwrap.wrap(line, room, break_on_hyphens=False) or [""] if wrap else [fit(line, room)]
