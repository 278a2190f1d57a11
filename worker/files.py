"""The worker's end of a copy: a method for each operation. None is a tool."""

import functools
from typing import Any

import pydantic
from mcp import MCPError, types
from mcp.server import Server

from core.toolspec import Host, Json
from core.transfer import wire
from core.transfer.entries import CopyError, FileProblem


class FileParams(types.RequestParams):
    arguments: list[Any]


def add_file_methods(server: Server[Any], host: Host) -> None:
    for operation in wire.OPERATIONS:
        handler = functools.partial(_serve, operation)
        server.add_request_handler(wire.method_of(operation), FileParams, handler)


async def _serve(operation: wire.Operation, context: object, params: FileParams) -> Json:
    arguments, result = wire.codecs(operation)

    def run() -> Any:
        value = operation(*arguments.validate_python(params.arguments))
        return result.dump_python(value, mode="json")

    try:
        return {"value": await wire.here(run)}
    except pydantic.ValidationError as error:
        raise MCPError(types.INVALID_PARAMS, error.errors()[0]["msg"]) from None
    except CopyError as error:
        code = wire.FILE_PROBLEM if isinstance(error, FileProblem) else wire.COPY_ERROR
        raise MCPError(code, str(error)) from None
