"""sql_query: DuckDB straight on files."""

from typing import Annotated

from pydantic import Field

from core.local.sidecar import Sidecar, installed
from core.toolspec import Call, Tool, tool


class Engine(Sidecar):
    """The process that DuckDB runs in."""


@tool(check=lambda host: installed("duckdb", "python-calamine", "charset-normalizer"))
async def sql_query(
    call: Call,
    query: str,
    limit: Annotated[int, "Rows shown.", Field(ge=1, le=100_000)] = 100,
    timeout: Annotated[float, "Seconds.", Field(gt=0, le=86_400)] = 300,
) -> str:
    """Run DuckDB SQL on local files: FROM 'data.csv' (or TSV, Parquet, JSON, xlsx, a glob).
    The result says how each file was read: heed its warnings, and override with
    read_csv('f', options) or read_xlsx('f', sheet='name'). COPY (...) TO 'file' saves a
    result. Tables last for one call. No network."""
    engine = call.host.resource(Engine)
    return str(await engine.run(call, "core.local.sql.engine:run", query, limit, timeout=timeout))


TOOLS: list[Tool] = [sql_query]
