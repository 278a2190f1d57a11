"""Chooses the reader for each file that a query names."""

import glob
import os
import re
from typing import Any

import duckdb

from core.local.sql.options import understand
from core.local.sql.parts import exact
from core.local.sql.references import Reference
from core.local.sql.tables import Connection, JsonTable, Table, TextTable, with_options
from core.toolspec import ToolError

MAX_TEXT_FILES = 2000
NO_NETWORK = "sql_query has no network and loads no extensions. Download the file first."
FUNCTIONS = {
    "csv|tsv|tab|txt|psv": "read_csv",
    "xlsx|xlsm|xlsb|xls|ods": "read_xlsx",
    "json|jsonl|ndjson|geojson": "read_json",
    "parquet|pq": "read_parquet",
}


def open_table(connection: Connection, reference: Reference) -> Table | None:
    """None if the reference is not to a file that is read here."""
    function = reference.function or _function_for(reference.name)
    if not function:
        return None
    try:
        expressions = [reference.files or "NULL", *reference.options.values()]
        select = f"SELECT {', '.join(f'({sql})' for sql in expressions)}"
        files, *values = connection.execute(select).fetchall()[0] if reference.files else [None]
    except duckdb.BinderException:  # A bare word for a string, or a macro's parameter.
        call = with_options(function, reference.files, reference.options)
        return _as_written(reference.files, call) if "'" in reference.files else None
    patterns = [
        str(name) for name in (files if isinstance(files, list) else [files or reference.name])
    ]
    label, paths = ", ".join(patterns), [path for name in patterns for path in _expand(name)]
    listed = f"[{', '.join(map(exact, paths))}]"
    if "json" in function:
        return JsonTable(connection, label, paths, function, reference.options)
    if "parquet" in function:
        by_name = {} if "schema" in reference.options else {"union_by_name": "true"}
        call = with_options(function, listed, by_name | reference.options)
        return Table(label, call, *[f"{len(paths)} files"] * (len(paths) > 1), "Parquet")
    given: dict[str, Any] = dict(zip(reference.options, values, strict=True))
    options = understand(given)
    if function == "read_xlsx" and not options:
        raise ToolError("read_xlsx takes sheet, range, header, skip, names, types and all_varchar.")
    if not options or any(path.lower().endswith(".zst") for path in paths):
        careful = {"sample_size": "-1", "comment": "''", "skip": "0"}
        return _as_written(label, with_options(function, listed, careful | reference.options))
    if len(paths) > MAX_TEXT_FILES:
        raise ToolError(f"{label} matches {len(paths):,} files; the limit is {MAX_TEXT_FILES:,}.")
    return TextTable(connection, label, paths, options, sheets=function == "read_xlsx")


def _as_written(label: str, call: str) -> Table:
    table = Table(label, call, "DuckDB's own reader, with the options given")
    table.warnings.append("what the options leave open was guessed by DuckDB, and not checked.")
    return table


def _function_for(name: str) -> str | None:
    for extensions, function in FUNCTIONS.items():
        if re.search(rf"\.({extensions})(\.gz|\.zst)?$", name, re.IGNORECASE):
            return function
    return None


def _expand(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern.removeprefix("file://"))
    if re.match(r"\w+://", pattern):
        raise ToolError(NO_NETWORK)
    if os.path.exists(pattern):  # Even if its name has brackets.
        if not os.path.isfile(pattern):
            raise ToolError(f"{pattern} is not a regular file.")
        return [pattern]
    paths = sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True)))
    if not paths:
        raise ToolError(f"No file matches {os.path.abspath(pattern)}.")
    return paths
