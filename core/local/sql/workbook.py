"""The rows of one sheet of a workbook, as text."""

import datetime
import re
from collections.abc import Iterator
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

from core.local.sql.layout import Row
from core.local.sql.options import Options
from core.toolspec import ToolError

RANGE = re.compile(r"([A-Z]{1,3})?(\d+)?:([A-Z]{1,3})?(\d+)?")


class Sheet:
    def __init__(self, path: str, options: Options) -> None:
        self.options = options
        self.numeric: set[int] = set()  # The columns that hold fractions stored as numbers.
        try:
            book = CalamineWorkbook.from_path(path)
            if options.sheet is not None and options.sheet not in book.sheet_names:
                raise ToolError(f"It has no sheet {options.sheet!r}, only {book.sheet_names}.")
            visible = [
                s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible
            ]
            has_merges = not path.lower().endswith(".ods")  # Calamine cannot list those of ODS.
            names = [options.sheet] if options.sheet else visible
            sheets = (book.get_sheet_by_name(n, load_merged_cells=has_merges) for n in names)
            sheet = None
            for candidate in sheets:  # A cover sheet gives way to the first that has a table.
                if candidate.height > 1 and candidate.width > 1:
                    sheet = candidate
                    break
                sheet = sheet or (candidate if candidate.height else None)
        except CalamineError as error:
            raise ToolError(f"It is not a readable workbook: {error}") from None
        if sheet is None:
            raise ToolError(f"The sheet is empty. The sheets are {book.sheet_names}.")
        self.sheet = sheet
        self.facts = [f"sheet {sheet.name!r}"]
        self.warnings = []
        others = [name for name in book.sheet_names if name != sheet.name]
        if others and options.sheet is None:
            self.warnings.append(f"sheets not read: {others}. Use read_xlsx(file, sheet='name').")
        merged = sheet.merged_cell_ranges if has_merges else []
        if any(top != bottom for (top, _), (bottom, _) in merged):
            self.warnings.append("cells are merged across rows; only the first row has the value.")

    def __iter__(self) -> Iterator[Row]:
        top, left = self.sheet.start or (0, 0)
        first, last, columns = 1, None, slice(0, None)
        if self.options.range:
            if not (area := RANGE.fullmatch(self.options.range.upper())):
                raise ToolError("range is written like 'A3:D20'.")
            first, last = int(area[2] or 1), int(area[4]) if area[4] else None
            start, stop = _column(area[1] or "A") - 1, _column(area[3] or "ZZZ")
            columns = slice(max(0, start - left), max(0, stop - left))
        first += self.options.skip or 0
        rows: list[Any] = self.sheet.to_python(preserve_errors=True)
        for number, values in enumerate(rows, top + 1):
            if first <= number <= (last or number):
                yield number, [self._text(n, value) for n, value in enumerate(values[columns])]

    def _text(self, column: int, value: Any) -> str:
        if isinstance(value, float):
            if value.is_integer() and abs(value) < 1e15:
                return str(int(value))
            self.numeric.add(column)
        if isinstance(value, datetime.timedelta):
            minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        return value.value if isinstance(value, CellError) else str(value)


def _column(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**n for n, letter in enumerate(reversed(letters)))
