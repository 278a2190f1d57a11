"""Hundreds of MCP workers with no model behind them, at /KIND/NUMBER/mcp of one HTTP server.

`delegate` takes the tasks "sleep SECONDS" and "bytes COUNT".
"""

import asyncio
import time
from typing import NamedTuple

import mcp_types as types
from mcp.server.lowlevel import Server

from tests.servers.common import DELEGATE_SCHEMA, schema
from tests.servers.serving import argument_parser, serve


class Kind(NamedTuple):
    count: int
    list_delay: float = 0
    read_only: bool = False
    extra_tools: int = 0


KINDS = {
    "plain": Kind(200),
    "slow": Kind(200, list_delay=0.3),
    "read-only": Kind(32, read_only=True),
    "many-tools": Kind(10, extra_tools=49),
}


def tools_of(kind):
    delegate = types.Tool(
        name="delegate",
        description="Hand a whole task to the agent on this machine, and get its report.",
        input_schema=DELEGATE_SCHEMA,
        annotations=types.ToolAnnotations(read_only_hint=True) if kind.read_only else None,
    )
    extras = [
        types.Tool(
            name=f"records_{index}",
            description=f"Search the records of department {index}, and return those that match "
            "the query, newest first, with the owner and the state of each.",
            input_schema=schema("query", query="string", limit="integer", archived="boolean"),
        )
        for index in range(kind.extra_tools)
    ]
    return [delegate, *extras]


async def delegate(context, params):
    verb, amount = params.arguments["task"].split()
    report = "finished"
    if verb == "sleep":
        await asyncio.sleep(float(amount))
    else:
        report = ("finished one more part of the work\n" * int(amount))[: int(amount)]
    return types.CallToolResult(content=[types.TextContent(type="text", text=report)])


def server(path, kind, log):
    tools = tools_of(kind)

    async def list_tools(context, params):
        await asyncio.sleep(kind.list_delay)
        print(path, time.monotonic(), file=log, flush=True)
        return types.ListToolsResult(tools=tools)

    return Server("worker", on_list_tools=list_tools, on_call_tool=delegate)


def main():
    parser = argument_parser(__doc__, "worker")
    parser.add_argument("--log", required=True, help="gets a line for each tool list sent")
    options = parser.parse_args()
    paths = {f"/{name}/{n}": kind for name, kind in KINDS.items() for n in range(kind.count)}
    with open(options.log, "a") as log:
        asyncio.run(serve({path: server(path, kind, log) for path, kind in paths.items()}, options))


if __name__ == "__main__":
    main()
