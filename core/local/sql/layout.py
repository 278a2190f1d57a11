"""Finds the table among the rows of a CSV file or a sheet, and accounts for every other row."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice

from core.local.sql.dates import ANY_DATE
from core.local.sql.options import Options
from core.local.sql.quoting import shown
from core.toolspec import ToolError

Row = tuple[int, list[str]]  # The line that it starts on, and its cells.
HEAD_ROWS = 200
MAX_COLUMNS = 20_000
MAX_FOOTER_ROWS = 20
SUBTOTAL = "labelled as a total, and included"
REPEATED_HEADER = "left out, repeating the header"
EMPTY = "left out, being empty"
NUMBER = re.compile(r"[-+−(]?[$€£¥]?\d[\d.,\u00a0]*([eE][-+]?\d+)?\s?[-)%€]?")
YEAR = re.compile(r"(19|20)\d\d")
TOTAL_WORD = (
    "(?:grand |sub[- ]?|sous-)?total[se]?|(?:zwischen|gesamt)?summe|gesamt(?:ergebnis)?"
    "|(?:sub|eind)?totaal|итого|всего|合计|合計|小计|小計|总计|総計"
)
# A spreadsheet names the group as well: "East Total". The pattern is also DuckDB's to read.
TOTAL = re.compile(
    f"[ :]*(?:sum[ :]*|(?:{TOTAL_WORD})(?:[ :].*)?)|.* (?:{TOTAL_WORD}|ergebnis)[ :]*",
    re.IGNORECASE,
)
INNER_TOTALS = ("Total", "TOTAL", "Subtotal", "Summe")  # In the cell after a group's name.


def _kind(cell: str) -> str:
    cell = cell.strip()
    if ANY_DATE.fullmatch(cell):
        return "date"
    return (
        "year" if YEAR.fullmatch(cell) else "number" if NUMBER.fullmatch(cell) else cell and "text"
    )


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip()]


def _extent(cells: list[str]) -> int:
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _table_start(rows: list[list[str]]) -> int:
    """How many rows of titles and export details come first."""
    lengths = Counter(len(cells) for cells in rows if len(cells) > 1 and _filled(cells))
    usual = max(lengths, key=lambda length: (lengths[length], length), default=1)
    width = max((_extent(cells) for cells in rows if len(cells) == usual), default=1)
    for start, cells in enumerate(rows):
        kinds = [_kind(cell) for cell in cells[:width]]
        if len(kinds) == width > 1 and {*kinds[1:], kinds[0] or "text"} <= {"text", "year"}:
            gap = max((n for n in range(start) if not _filled(rows[n])), default=0)
            above = [_filled(row) for row in rows[gap:start]]
            # Words above numbers are labels, so a row with gaps above them is not.
            most = width - 1 if _labels_numbers(rows[start:]) else width // 2
            if gap < 30 and all(len(row) <= most or row[0].endswith(":") for row in above):
                return start if _is_header(rows[start:]) and _is_sparse(rows[:gap], width) else 0
            break
    is_title = [
        not _filled(c) or (len(c) < usual and (len(c) == 1 or c[0][:1] == "#")) for c in rows
    ]
    return is_title.index(False) if False in is_title else len(rows)


def _labels_numbers(rows: list[list[str]]) -> bool:
    below = [[_kind(cell) for cell in cells] for cells in rows[1:] if len(cells) == len(rows[0])]
    return any(
        _kind(label) == "text" and {kinds[n] for kinds in below} - {""} in ({"number"}, {"date"})
        for n, label in enumerate(rows[0])
    )


def _is_sparse(rows: list[list[str]], width: int) -> bool:
    """Rows that fill the table's width are data, unless they are `Label: value` pairs."""
    return all(len(_filled(row)) < width or row[0].strip().endswith(":") for row in rows)


def _is_header(rows: list[list[str]]) -> bool:
    """A first row is data only if it holds numbers or dates, just as the rows below do."""
    kinds = [_kind(cell) for cell in rows[0]]
    if not set(kinds) & {"number", "date", "year"}:
        return True
    for n, kind in enumerate(kinds):
        below = Counter(_kind(cells[n]) for cells in rows[1:] if n < len(cells))
        usual = max(filter(None, below), key=below.__getitem__, default=kind)
        # A year among numbers is a label, unless other numbers stand beside it.
        alike = {kind, usual} == {"year", "number"} and "number" in kinds
        if kind and usual not in (kind, "text") and not alike:
            return True
    return False


@dataclass
class Layout:
    """Iterating yields the data rows, each as wide as `names`."""

    rows: Iterable[Row]
    options: Options
    unit: str = "line"
    total: Row | None = None  # A last row that is labelled as one. It is not yielded.
    has_gaps: bool = False
    remarks: dict[str, list[str]] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        rest = iter(self.rows)
        head = list(islice(rest, HEAD_ROWS))
        cells = [row[1] for row in head]
        start = _table_start(cells)
        if self.options.skip is not None or self.options.header is False:
            start = next((n for n, row in enumerate(cells) if _filled(row)), len(cells))
        if start == len(head):
            raise ToolError("It is empty.")
        for row in head[:start]:
            if _filled(row[1]):
                self._remark("left out above the table (pass skip=N to choose)", row)
        given = self.options.header
        self.has_header = _is_header(cells[start:]) if given is None else given
        self.first_line, self.first = head[start]
        widest = max(map(len, cells[start:]))
        width = widest if self.options.null_padding else len(self.first)
        if width > MAX_COLUMNS:
            raise ToolError(f"It has more than {MAX_COLUMNS:,} columns.")
        labels = [cell.strip() for cell in self.first] if self.has_header else []
        labels[: len(self.options.names)] = self.options.names
        labels += [""] * (width - len(labels))
        self.names = _unique(labels)
        self.unused = {n for n in range(max(1, _extent(labels)), width) if self.has_header}
        self.rows = chain(head[start + self.has_header :], rest)

    def _remark(self, what: str, row: Row) -> None:
        self.counts[what] += 1
        if len(examples := self.remarks.setdefault(what, [])) < 3:
            text = ", ".join(_filled(row[1]))
            examples.append(f"{self.unit} {row[0]}" + (f" {shown(text)}" if text else ""))

    def warnings(self) -> list[str]:
        return [remark(count, what, self.remarks[what]) for what, count in self.counts.items()]

    def __iter__(self) -> Iterator[list[str]]:
        width, header = len(self.names), self.first if self.has_header else None
        held: list[Row] = []  # These are a footer if no ordinary row follows.
        for row in self.rows:
            cells = row[1]
            ordinary = len(cells) == width > 1 and cells[0].strip() and cells[-1].strip()
            if ordinary and not held and cells != header and not self._is_total(cells):
                if self.unused:
                    self.unused -= {n for n in self.unused if cells[n].strip()}
                yield cells
            elif not (filled := _filled(cells)):
                held += [row] if not held or _filled(held[-1][1]) else []
            elif cells == header and width > 1:
                self._remark(REPEATED_HEADER, row)
            elif len(cells) < width and cells[0].startswith("# ") and self.options.comment is None:
                self._remark("left out as a comment", row)
            elif len(held) < MAX_FOOTER_ROWS and (
                self._is_total(cells) or (len(filled) == 1 and self._is_note(cells, held))
            ):
                held.append(row)
            else:
                yield from self._fit([*held, row])
                held.clear()
        held = [row for row in held if _filled(row[1])]
        totals = [n for n, row in enumerate(held) if self._is_total(row[1])]
        if totals:
            yield from self._fit(held[: totals[-1]])
            for cells in self._fit([held[totals[-1]]], held[totals[-1]]):
                self.total = (held[totals[-1]][0], cells)
        for row in held[totals[-1] + 1 if totals else 0 :]:
            self._remark("left out below the table (pass null_padding=true to keep)", row)

    def _is_total(self, cells: list[str]) -> bool:
        label = cells[0] or next(filter(None, cells), "")
        return len(cells) > 1 and (cells[1] in INNER_TOTALS or bool(TOTAL.fullmatch(label)))

    def _is_note(self, cells: list[str], held: list[Row]) -> bool:
        # A row of full width is data, unless the table's first gap sets it apart.
        apart = len(cells) == 1 or (bool(held) and len(cells) > 2 and not self.has_gaps)
        is_words = _kind(cells[0]) == "text" and len(self.names) > 1
        return apart and is_words and not self.options.null_padding

    def _fit(self, rows: list[Row], last_total: Row | None = None) -> Iterator[list[str]]:
        width = len(self.names)
        for row in rows:
            cells = row[1]
            if not _filled(cells):
                self.has_gaps = True
                if width == 1:  # Here an empty line may stand for a missing value.
                    self._remark(EMPTY, row)
                continue
            is_long = _extent(cells) > width
            if is_long or (len(cells) < width and self.options.null_padding is False):
                if not self.options.ignore_errors:
                    raise ToolError(
                        f"{self.unit.title()} {row[0]} has {len(cells)} fields, but the table has "
                        f"{width}: {shown(', '.join(cells))}. Correct it, or pass read_csv "
                        "ignore_errors=true to leave such rows out, or names=[...] with a name "
                        "for each field to keep them."
                    )
                self._remark("left out for the wrong number of fields", row)
                continue
            if self._is_total(cells) and row is not last_total:
                self._remark(SUBTOTAL, row)
            if len(cells) < width:
                self._remark("with too few fields, filled with NULL", row)
            cells = cells[:width] + [""] * (width - len(cells))
            self.unused -= {n for n in self.unused if cells[n].strip()}
            yield cells


def remark(count: int, what: str, examples: list[str]) -> str:
    return f"{count} row{'s' * (count > 1)} {what}{': ' * bool(examples)}{'; '.join(examples)}"


def _unique(labels: list[str]) -> list[str]:
    """Names as DuckDB gives them, which ignores case."""
    names: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    for n, label in enumerate(labels):
        name = base = label.replace("\0", "") or f"column{n}"
        while name.lower() in names:
            repeats[base] += 1
            name = f"{base}_{repeats[base]}"
        names[name.lower()] = name
    return list(names.values())
