"""config_edit: reads or changes one value of a YAML, TOML or JSON file."""

import asyncio
import stat
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from core.local.files import write_atomically
from core.local.sidecar import Sidecar, installed
from core.local.threads import Checkpoint, in_thread
from core.toolspec import Call, Result, Tool, ToolError, tool

MAX_BYTES = 20_000_000
TIMEOUT_SECONDS = 120
OPERATIONS = "core.local.config_edit.operations"
NOT_GIVEN = "\0"  # The default of `value`, since null is a value that can be set.


class Parser(Sidecar):
    """The process that parses and patches. Only the tool itself writes."""


@tool(check=lambda host: installed("ruamel.yaml", "tomlkit", "tomli", "jsonpath-ng"))
async def config_edit(
    call: Call,
    path: str,
    operation: Literal["get", "set", "delete"] = "get",
    key_path: Annotated[
        str,
        'Like a.b[0]."dotted.key"; a[+] appends; a leading [n] picks a YAML document. '
        "For get, empty is the whole file and $... is a JSONPath.",
    ] = "",
    value: Annotated[
        Any,
        'For set: any JSON value, with its type (80 is a number, "80" a string).',
        Field(json_schema_extra=lambda schema: schema.pop("default", None)),
    ] = NOT_GIVEN,
    format: Annotated[
        Literal["yaml", "toml", "json"] | None, "Only if the file's name does not tell."
    ] = None,
) -> str | Result:
    """Get, set or delete one value in a YAML, TOML or JSON (comments allowed) file. Comments
    and layout are kept, missing parent keys are made, and the diff is returned."""
    if operation == "set" and value == NOT_GIVEN:
        raise ToolError("set needs a value.")
    if operation != "set" and value not in (None, NOT_GIVEN):
        raise ToolError(f"{operation} takes no value. To write one, pass operation='set'.")
    file = call.path(path)
    before = await asyncio.to_thread(_read, file)
    after, report = await call.host.resource(Parser).run(
        call,
        f"{OPERATIONS}:perform",
        *(str(file), before, operation, key_path, value if operation == "set" else None, format),
        timeout=TIMEOUT_SECONDS,
    )
    if after is None:
        return str(report)

    def write(checkpoint: Checkpoint) -> str:
        _replace(file, before, after)
        return str(report)

    return await in_thread(call, write)


def _read(file: Path) -> bytes:
    status = file.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{file} is not a regular file.")
    if status.st_size > MAX_BYTES:
        raise ToolError(f"{file} is over {MAX_BYTES // 10**6} MB. Use sql_query or python.")
    return file.read_bytes()


def _replace(file: Path, before: bytes, after: bytes) -> None:
    if _read(file) != before:
        raise ToolError(f"{file} changed during the edit, so nothing was written. Try again.")
    write_atomically(file, after)


TOOLS: list[Tool] = [config_edit]
