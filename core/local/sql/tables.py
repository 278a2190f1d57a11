"""The files that a query names, each as SQL to read it and an account of how it was read."""

import contextlib
import csv
import math
import re
import shutil
import tempfile
from collections.abc import Iterator
from typing import IO

import duckdb

from core.local.sql import parts
from core.local.sql.columns import MISFIT, Columns
from core.local.sql.delimited import encoding_of, open_bytes, open_text
from core.local.sql.odd_rows import SUSPECT
from core.local.sql.options import Options
from core.local.sql.quoting import identifier, literal, shown
from core.toolspec import ToolError

Connection = duckdb.DuckDBPyConnection
NUMERIC_TYPES = ("BIGINT", "HUGEINT", "DOUBLE", "DECIMAL")


@contextlib.contextmanager
def blaming(path: str) -> Iterator[None]:
    try:
        yield
    except (ToolError, EOFError, csv.Error) as error:
        raise ToolError(f"{path}: {error}") from None


class Table:
    """A reader's call that DuckDB runs as it stands."""

    def __init__(self, label: str, call: str, *facts: str) -> None:
        self.label, self.sql, self.facts = label, f"FROM {call}", list(facts)
        self.warnings: list[str] = []

    def reconsider(self, error: duckdb.Error) -> bool:
        """Look harder at the file after a failed query. True if that changed `sql`."""
        return False


class TextTable(Table):
    """CSV files or sheets, matched by column name."""

    def __init__(
        self, connection: Connection, label: str, paths: list[str], options: Options, sheets: bool
    ) -> None:
        self.connection, self.label, self.options = connection, label, options
        self.paths, self.sheets = paths, sheets
        self.suspect = False  # Whether a file scanned in place has shown a row that may be odd.
        self._read(in_place=not sheets, settle=False)

    def _read(self, *, in_place: bool, settle: bool) -> None:
        self.parts = []
        for path in self.paths:
            with blaming(path):
                part = parts.in_place(path, self.options) if in_place else None
                self.parts.append(part or parts.copied(path, self.options, is_workbook=self.sheets))
        try:
            for part in self.parts:
                if self.suspect and part.unseen:
                    part.scan, part.warnings = part.unseen.inspected(self.connection)
            with blaming(self.label):
                self._type(settle)
        except duckdb.InvalidInputException as error:
            if all(part.copy for part in self.parts):
                raise
            self._read(in_place=self._becomes_suspect(error), settle=settle)

    def _becomes_suspect(self, error: duckdb.Error) -> bool:
        if self.suspect or SUSPECT not in str(error):
            return False
        self.suspect = True
        return True

    def reconsider(self, error: duckdb.Error) -> bool:
        before, message = self.sql, str(error)
        unseen = any(reading.check == "false" for reading in self.columns.readings.values())
        in_place = not all(part.copy for part in self.parts)
        if in_place and self._becomes_suspect(error):
            self._read(in_place=True, settle=self.columns.settled)
        elif in_place and re.search("CSV (Error|Parser)", message):
            self._read(in_place=False, settle=False)
        elif not self.columns.settled and (MISFIT in message or (unseen and "VARCHAR" in message)):
            self._read(in_place=in_place, settle=True)
        return self.sql != before

    def _type(self, settle: bool) -> None:
        many = len(self.parts) > 1
        self.warnings = [f"{p.path}: " * many + w for p in self.parts for w in p.warnings]
        totals = [part for part in self.parts if part.total]
        self._type_with([], settle or bool(totals))
        kept = [part for part in totals if not self._adds_up(part)]
        for part in totals:
            assert part.total
            row = f"{part.path}: " * many + f"the last row, {shown(', '.join(part.total[1]))},"
            if part in kept:
                self.warnings.append(f"{row} may be a total, but is included: it does not add up.")
            else:
                self.warnings.append(f"{row} is left out: it is the total of the rows above.")
        if kept:
            self._type_with(kept, True)
        columns = self.columns
        notes, warnings = columns.remarks()
        self.facts = [f"{len(self.parts)} files"] * many
        self.facts += [*dict.fromkeys(fact for part in self.parts for fact in part.facts), *notes]
        self.warnings += warnings
        if len({frozenset(name.lower() for name in part.names) for part in self.parts}) > 1:
            self.warnings.append("the files' columns differ; those that a file lacks are NULL.")
        self.sql = (
            f"SELECT {', '.join(map(columns.expression, columns.names))} FROM ({columns.source})"
        )

    def _type_with(self, totals: list[parts.Part], settle: bool) -> None:
        by_case: dict[str, str] = {}
        for part in self.parts:
            for name in [*part.names, *self._constants(part)]:
                by_case.setdefault(name.lower(), name)
        self.names = list(by_case.values())
        selects = [self._select(part, part.scan) for part in self.parts]
        selects += [self._select(part, _total_row(part)) for part in totals]
        numeric = {by_case[n.lower()] for part in self.parts for n in part.numeric & {*part.names}}
        delimiter = max(part.delimiter for part in self.parts)
        self.columns = Columns(
            self.connection, _union(selects), self.names, self.options, delimiter, numeric
        )
        if settle or self.columns.in_doubt:
            self.columns.settle()

    def _constants(self, part: parts.Part) -> dict[str, str]:
        """The columns that come from a file's path."""
        options = self.options
        hive = options.hive_partitioning
        folders = dict(re.findall(r"([^/=]+)=([^/]*)(?=/)", part.path))
        constants = folders if hive or (hive is None and part.path != self.label) else {}
        if options.filename:
            constants["filename" if options.filename is True else options.filename] = part.path
        return constants

    def _select(self, part: parts.Part, source: str) -> str:
        values = {name.lower(): literal(text) for name, text in self._constants(part).items()}
        values |= {name.lower(): self._cell(name) for name in part.names}
        columns = (
            f"{values.get(n.lower(), 'NULL::VARCHAR')} AS {identifier(n)}" for n in self.names
        )
        return f"SELECT {', '.join(columns)} FROM {source}"

    def _cell(self, name: str) -> str:
        cell, given = identifier(name), self.options.nullstr
        nulls = ", ".join(map(literal, [given] if isinstance(given, str) else given or []))
        return f"CASE WHEN {cell} NOT IN ({nulls}) THEN {cell} END" if nulls else cell

    def _adds_up(self, part: parts.Part) -> bool:
        """Whether some number in the row labelled as a total is its column's sum."""
        for name, reading in self.columns.readings.items():
            if reading.type.startswith(NUMERIC_TYPES):
                value = f"SELECT {self.columns.expression(name)} FROM"
                total, rows = (self._select(part, s) for s in (_total_row(part), part.scan))
                sums = (f"(SELECT sum(#1)::DOUBLE FROM ({value} ({s})))" for s in (total, rows))
                with contextlib.suppress(duckdb.ConversionException):  # The label's own column.
                    stated, actual = self.connection.execute(
                        f"SELECT {', '.join(sums)}"
                    ).fetchall()[0]
                    if stated and actual and math.isclose(stated, actual, abs_tol=0.005):
                        return True
        return False


def _total_row(part: parts.Part) -> str:
    assert part.total
    pairs = zip(part.names, part.total[1], strict=False)
    cells = (f"nullif({literal(cell)}, '') AS {identifier(name)}" for name, cell in pairs)
    return f"(SELECT {', '.join(cells)})"


def _union(selects: list[str]) -> str:
    """Balanced, because DuckDB limits how deep a query nests."""
    if len(selects) == 1:
        return selects[0]
    half = len(selects) // 2
    return f"({_union(selects[:half])}) UNION ALL ({_union(selects[half:])})"


class JsonTable(Table):
    """DuckDB's JSON reader, on every row, with its guesses at dates replaced by checked ones."""

    def __init__(
        self,
        connection: Connection,
        label: str,
        paths: list[str],
        function: str,
        given: dict[str, str],
    ) -> None:
        self._copies: list[IO[str]] = []
        options = {"sample_size": "-1", "maximum_sample_files": "-1"}
        own_dates = not any(re.match("date|timestamp|columns|auto_detect", name) for name in given)
        options |= {"dateformat": "'none'", "timestampformat": "'none'"} if own_dates else {}
        files = ", ".join(parts.exact(self._without_mark(path)) for path in paths)
        call = with_options(function, f"[{files}]", options | given)
        super().__init__(label, call, *[f"{len(paths)} files"] * (len(paths) > 1), "JSON")
        # Read once: each use of the call would detect the types again.
        name = f"json_{id(self)}"
        connection.execute(f"CREATE TEMP TABLE {name} AS {self.sql}")
        self.sql = f"FROM temp.{name}"
        relation = connection.sql(self.sql)
        types = dict(zip(relation.columns, map(str, relation.types), strict=True))
        for column, kind in types.items():
            too_big = f"{self.sql} WHERE abs({identifier(column)}) BETWEEN 2 ** 53 AND 1e38 LIMIT 1"
            if kind == "DOUBLE" and connection.execute(too_big).fetchall():
                self.warnings.append(f"column {column} has values that DOUBLE rounds to 16 digits.")
            elif kind == "JSON":
                self.warnings.append(f"column {column} is empty or mixes types, so it stays JSON.")
        texts = [column for column, kind in types.items() if kind == "VARCHAR"]
        if texts and own_dates:
            source = f"SELECT {', '.join(map(identifier, texts))} {self.sql}"
            columns = Columns(connection, source, texts, Options(), dates_only=True)
            columns.settle()
            notes, warnings = columns.remarks()
            self.facts += notes
            self.warnings += [warning.replace("read_csv", function) for warning in warnings]
            self.sql = f"SELECT * REPLACE ({', '.join(map(columns.expression, texts))}) {self.sql}"

    def _without_mark(self, path: str) -> str:
        """After a byte-order mark, DuckDB takes an array of records for one record."""
        with open_bytes(path) as file:
            if not (start := file.read(3)):
                raise ToolError(f"{path}: It is empty.")
            if not start.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
                return path
        copy = tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".json")  # noqa: SIM115
        self._copies.append(copy)
        with blaming(path), open_text(path, encoding_of(path)) as text:
            shutil.copyfileobj(text, copy)
        copy.flush()
        return copy.name


def with_options(function: str, files: str, options: dict[str, str]) -> str:
    return f"{function}({files}{''.join(f', {name}={sql}' for name, sql in options.items())})"
