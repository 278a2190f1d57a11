"""Runs a query in a new in-memory database, with a view in place of each file."""

import os
import re
import tempfile

import duckdb

from core.local.sidecar import ON_CANCEL
from core.local.sql import rendering
from core.local.sql.quoting import identifier
from core.local.sql.references import Reference, references, statements
from core.local.sql.sources import NO_NETWORK, open_table
from core.local.sql.tables import Connection, Table
from core.toolspec import ToolError

MAX_QUERY = 1_000_000
LOADS_TABLE = re.compile(r"""copy\s+[\w."]+\s*(\([^)]*\))?\s*from\s+'""", re.IGNORECASE)
NO_RESULT = ("Count\n(0 rows)", "Success\n(0 rows)")  # What CREATE and SET return.
SETTABLE = ["TimeZone", "Calendar", "threads", "memory_limit", "preserve_insertion_order"]
SETTABLE += ["default_order", "default_null_order", "default_collation", "integer_division"]
SETTABLE += ["schema", "search_path", "pivot_limit"]


def _connect(spill: str) -> Connection:
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_persistent_secrets": False,
            "python_enable_replacements": False,
            "temp_directory": spill,
        }
    )
    # No extension can be put in, or found in, a folder below the null device.
    connection.execute(
        f"SET extension_directories = ['{os.devnull}/none']; SET allowed_configs = {SETTABLE}; "
        "SET lock_configuration = true"
    )
    return connection


def run(query: str, limit: int) -> str:
    if len(query) > MAX_QUERY or "\0" in query:
        raise ToolError(f"A query has no NUL and at most {MAX_QUERY:,} characters.")
    with tempfile.TemporaryDirectory() as spill, _connect(spill) as connection:
        ON_CANCEL[:] = [connection.interrupt]
        return Session(connection).run(query, limit)


class Session:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.views: dict[str, tuple[str, Table]] = {}  # Of this statement, by their SQL as given.
        self.accounts: dict[str, list[str]] = {}
        self.tables: list[Table] = []  # A view may outlive its statement, and needs its copy.

    def run(self, query: str, limit: int) -> str:
        results: list[str] = []
        done = 0
        try:
            kinds = {statement.type.name for statement in self.connection.extract_statements(query)}
            if not kinds:
                raise ToolError("The query is empty.")
            if kinds & {"LOAD", "UPDATE_EXTENSIONS"}:
                raise ToolError(f"{NO_NETWORK} CSV, Parquet, JSON and xlsx need none.")
            for statement in statements(query):
                results += filter(None, [self._execute(statement, limit)])
                done += 1
        except (duckdb.Error, ToolError) as error:
            message = str(error)
            if not isinstance(error, duckdb.ParserException):  # It may quote SQL written here.
                message = message.partition("\n\nLINE ")[0]
            for given, (view, _) in self.views.items():
                message = message.replace(view, given)
            if "extension" in message and "INSTALL" in message:
                message = f"{message.splitlines()[0]}\n{NO_NETWORK}"
            ran = [f"Statement {done + 1} failed; those before it ran."] * bool(done)
            raise ToolError("\n".join([*ran, message, *self._accounts()])) from None
        return "\n\n".join(filter(None, ["\n".join(self._accounts()), *(results or ["Done."])]))

    def _accounts(self) -> list[str]:
        unique = dict.fromkeys(map(tuple, self.accounts.values()))
        return [line for account in unique for line in account]

    def _execute(self, statement: str, limit: int) -> str:
        if LOADS_TABLE.match(statement):
            raise ToolError("COPY ... FROM can drop rows unseen. Use INSERT INTO t FROM 'file'.")
        self.views = {}  # An earlier statement may have written the file.
        pieces, position = [], 0
        for reference in references(statement):
            given = statement[reference.start : reference.end]
            if view := self._view(given, reference):
                pieces += [statement[position : reference.start], view]
                position = reference.end
        sql = "".join(pieces) + statement[position:]
        while True:
            try:
                relation = self.connection.sql(sql)
                text = "" if relation is None else rendering.rows(relation, limit)
                return "" if text in NO_RESULT else text
            except duckdb.Error as error:
                # A failed statement changes nothing, so it can run again on a better reading.
                changed = [(v, t) for v, t in self.views.values() if t.reconsider(error)]
                if not changed:
                    raise
                for view, table in changed:
                    self._define(view, table)

    def _view(self, given: str, reference: Reference) -> str | None:
        if given not in self.views:
            if self._is_table(reference.name) or not (
                table := open_table(self.connection, reference)
            ):
                return None
            self.tables.append(table)
            # Named as DuckDB names a file's table, so that `sales.price` goes on working.
            name = reference.function or os.path.basename(reference.name).lstrip(".").split(".")[0]
            schema = f"memory.file_{len(self.tables)}"
            self.connection.execute(f"CREATE SCHEMA {schema}")
            self.views[given] = (f"{schema}.{identifier(name or 'file')}", table)
            self._define(*self.views[given])
        return self.views[given][0]

    def _is_table(self, name: str) -> bool:
        """Whether a name such as `main.json` is that of a table which the query made."""
        if not name or os.path.exists(name):
            return False
        known = "FROM information_schema.tables WHERE table_name IN (?, ?)"
        return bool(self.connection.execute(known, [name, name.split(".")[-1]]).fetchall())

    def _define(self, view: str, table: Table) -> None:
        self.connection.execute(f"CREATE OR REPLACE VIEW {view} AS {table.sql}")
        relation = self.connection.sql(f"FROM {view}")
        columns = list(zip(relation.columns, map(str, relation.types), strict=True))
        self.accounts[view] = rendering.account(table, columns)
