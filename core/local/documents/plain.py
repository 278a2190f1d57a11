"""Prepares text files for converters that take only UTF-8 and guess at the rest.

This runs in a child process, where a cancel can end it.
"""

import csv
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from core.local.documents import formats
from core.local.sql.delimited import Delimited, encoding_of, open_text
from core.local.sql.options import Options
from core.toolspec import ToolError

SHEET_SIZES = {"xls": (65_536, 256)}
USUAL_SHEET_SIZE = (1_048_576, 16_384)
LONGEST_CELL = 32_767
MOST_DIGITS = 15  # Spreadsheets round the rest.
DELIMITER_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars"}
FORMS = re.compile(
    r"(?P<whole>0|-?[1-9]\d*)"
    r"|(?P<point_or_thousands>-?[1-9]\d{0,2}\.\d{3})|(?P<point>-?(0|[1-9]\d*)\.\d+)"
    r"|(?P<comma_or_thousands>-?[1-9]\d{0,2},\d{3})|(?P<comma>-?(0|[1-9]\d*),\d+)"
    r"|(?P<point_grouped>-?[1-9]\d{0,2}(,\d{3})+\.\d+)"
    r"|(?P<comma_grouped>-?[1-9]\d{0,2}([. \xa0]\d{3})+,\d+)"
    r"|(?P<point_exponent>-?\d\.\d+[eE][-+]\d\d?)"
    r"|(?P<date>(19|2\d)\d\d-\d\d-\d\d)",
    re.ASCII,
)


def prepare(path: Path, source: str, target: str, copy: Path, encoding: str | None) -> list[str]:
    """Write `copy`, and return notes on how `path` was read."""
    try:
        encoding = encoding or encoding_of(str(path))
        notes = [f"Read as {encoding}."] * (encoding not in ("ascii", "utf_8"))
        if source in formats.TABLES:
            return notes + _prepare_table(Table(path, source, encoding), target, copy)
        with open_text(str(path), encoding) as file:
            text = file.read()
    except (UnicodeError, LookupError) as error:
        raise ToolError(f"Cannot read {path} as text ({error}). Give its encoding.") from None
    except ToolError as error:  # The reader's advice is about SQL.
        raise ToolError(f"{path}: {str(error).partition(' Pass ')[0]}") from None
    if "\0" in text:
        raise ToolError(f"{path} holds NUL bytes, so it is not a text file.")
    if not text.strip():
        raise ToolError(f"{path} is empty.")
    copy.write_bytes(re.sub(r"\r\n?", "\n", text).encode())
    return notes


@dataclass
class Table:
    path: Path
    kind: str
    encoding: str
    delimiter: str = ","

    def __iter__(self) -> Iterator[list[str]]:
        with open_text(str(self.path), self.encoding) as file:
            rows = Delimited(file, Options(), is_tsv=self.kind == "tsv")
            self.delimiter = rows.delimiter
            yield from (cells for _, cells in rows)


def _form(cell: str) -> str:
    match = FORMS.fullmatch(cell)
    if match and len(cell.lstrip("-0.,").replace(".", "").replace(",", "")) <= MOST_DIGITS:
        return str(match.lastgroup)
    return "unclear" if re.fullmatch(r"[-+$€£ ]*\d[\d.,/ eE+-]*[%$€£]?", cell) else "text"


def _is_certain(forms: set[str], delimiter: str) -> bool:
    """Whether the numbers of a column can be read in only one way."""
    marks = {form.partition("_")[0] for form in forms} & {"point", "comma"}
    proven = {form.partition("_")[0] for form in forms if not form.endswith("thousands")}
    proven |= {"point"} if delimiter == "," else set()
    return "unclear" not in forms and len(marks) <= 1 and marks <= proven


def _prepare_table(table: Table, target: str, copy: Path) -> list[str]:
    """LibreOffice drops leading zeros, rounds long numbers and runs cells that start with `=`,
    unless they are quoted. So everything is, but for plain numbers and ISO dates."""
    if target in formats.TABLES:
        with copy.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="\t" if target == "tsv" else ",").writerows(table)
        return []
    forms: defaultdict[int, set[str]] = defaultdict(set)
    examples: dict[int, str] = {}
    for number, cells in enumerate(table, 1):
        check_size(number, len(cells), target)
        for column, cell in enumerate(cells):
            if len(cell) > LONGEST_CELL:
                raise ToolError(f"Row {number} has a cell of over {LONGEST_CELL:,} characters.")
            if "\0" in cell:
                raise ToolError(f"Row {number} holds a NUL byte, which no sheet can.")
            forms[column].add(form := _form(cell))
            if form not in ("text", "whole", "date"):
                examples.setdefault(column, cell)
    if not forms:
        raise ToolError("It has no rows.")
    typed = {
        c for c in forms if target in formats.SHEETS and _is_certain(forms[c], table.delimiter)
    }
    with copy.open("w", encoding="utf-8", newline="") as file:
        for cells in table:
            written = (_written(cell, column in typed) for column, cell in enumerate(cells))
            file.write(",".join(written) + "\n")
    notes = [f"Columns were split at {DELIMITER_NAMES.get(table.delimiter, 'nothing')}."]
    kept = [f"{c + 1} ({examples[c]})" for c in sorted(examples.keys() - typed)]
    if kept and target in formats.SHEETS:
        notes.append(f"Kept as text, to change no value: column {', '.join(kept[:20])}.")
    return notes


def _written(cell: str, typed: bool) -> str:
    form = _form(cell) if typed else "text"
    if form.startswith("comma"):
        return re.sub(r"[. \xa0]", "", cell).replace(",", ".")
    if form != "text" or not cell:
        return cell.replace(",", "")
    return '"' + cell.replace('"', '""') + '"'


def check_size(rows: int, columns: int, target: str) -> None:
    most_rows, most_columns = SHEET_SIZES.get(target, USUAL_SHEET_SIZE)
    if rows > most_rows or columns > most_columns:
        raise ToolError(
            f"A sheet holds {most_rows:,} rows and {most_columns:,} columns in {target}, and "
            "this has more."
        )


def check_workbook(path: Path, target: str) -> None:
    """LibreOffice drops what does not fit without a word."""
    from python_calamine import CalamineWorkbook

    with CalamineWorkbook.from_path(path) as book:
        for name in book.sheet_names:
            last_row, last_column = book.get_sheet_by_name(name).end or (0, 0)
            check_size(last_row + 1, last_column + 1, target)
