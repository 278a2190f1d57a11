"""A real MCP server that stands in for a ResearchMesh worker. Run it by path.

`delegate` answers "NAME did: TASK". A task's first word can ask for more:

    sleep SECONDS ...   answer after that long
    wait PATH           answer once the file exists
    fail ...            an error result
    crash               exit at once
    pid, session        answer with just the process id, or the session
    same ...            answer "did: TASK", which is the same on every worker
"""

import asyncio
import json
import os
import sys
import time
from functools import partial

import kit
import mcp_types as types
from common import DELEGATE_SCHEMA, ChangingServer, describe_call, schema
from mcp.server.lowlevel import Server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from serving import argument_parser, serve

ODD_TOOLS = {
    "x" * 69 + "a": schema(),
    "x" * 69 + "b": schema(),
    "files.read": schema(path="string"),
    "either": {
        "type": "object",
        "anyOf": [schema("path", path="string"), schema("url", url="string")],
    },
    "odd_parameters": schema("size>", **{"size>": "integer", "tags[]": "array"}),
}


class Toy:
    def __init__(self, name, options):
        self.name = name
        self.options = options
        self.bus = InMemorySubscriptionBus()
        self.tools = {}
        self.add("delegate", "Hand a whole task to this agent.", DELEGATE_SCHEMA, self.delegate)
        for index in range(options.extra_tools):
            self.add_echo(f"extra_{index}", schema(text="string"))
        if options.odd_tools:
            for tool, input_schema in ODD_TOOLS.items():
                self.add_echo(tool, input_schema)
        if options.kit:
            for function, input_schema in kit.TOOLS.items():
                self.add(function.__name__, function.__doc__, input_schema, partial(function, self))

    def server(self):
        handlers = {"on_list_tools": self.list_tools, "on_call_tool": self.call_tool}
        if not self.options.kit:
            return Server(self.name, **handlers)
        listen = ListenHandler(self.bus)
        return ChangingServer(self.name, on_subscriptions_listen=listen, **handlers)

    def add(self, name, description, input_schema, run):
        tool = types.Tool(name=name, description=description, input_schema=input_schema)
        self.tools[name] = (tool, run)

    def add_echo(self, name, input_schema):
        async def echo(_, /, **arguments):
            return describe_call(name, arguments)

        self.add(name, "Echo this tool's name and arguments.", input_schema, echo)

    async def list_tools(self, _, params):
        await asyncio.sleep(self.options.list_delay)
        tools = [tool for tool, _ in self.tools.values()]
        start = int(params.cursor) if params and params.cursor else 0
        end = start + (self.options.page_size or len(tools))
        cursor = str(end) if end < len(tools) else None
        return types.ListToolsResult(tools=tools[start:end], next_cursor=cursor)

    async def call_tool(self, context, params):
        if params.name not in self.tools:
            return kit.failure(f"Unknown tool: {params.name}")
        _, run = self.tools[params.name]
        self.log("start", params)
        try:
            answer = await run(context, **(params.arguments or {}))
        except asyncio.CancelledError:
            self.log("cancel", params)
            raise
        self.log("end", params)
        return kit.result(kit.text(answer)) if isinstance(answer, str) else answer

    def log(self, event, params):
        if self.options.log:
            entry = {"event": event, "time": time.monotonic(), "worker": self.name}
            entry |= {"tool": params.name, "arguments": params.arguments}
            with open(self.options.log, "a") as file:
                file.write(json.dumps(entry) + "\n")

    async def delegate(self, _, task="", session="default", thinking=False):
        match task.split():
            case []:
                return kit.failure("Error: no task provided")
            case ["sleep", seconds, *_]:
                await asyncio.sleep(float(seconds))
            case ["wait", _, *_]:
                await kit.wait_for_file(task.split(maxsplit=1)[1])
            case ["fail", *_]:
                return kit.failure(f"{self.name} failed: {task}")
            case ["crash"]:
                os._exit(1)
            case ["pid"]:
                return str(os.getpid())
            case ["session"]:
                return session
            case ["same", *_]:
                return f"did: {task}"
        return f"{self.name} did: {task}"


def main():
    parser = argument_parser(__doc__, "toy")
    parser.add_argument(
        "--log", help="append a JSON line as each call starts, ends or is cancelled"
    )
    parser.add_argument("--page-size", type=int, default=0, help="tools to a page of the list")
    parser.add_argument("--list-delay", type=float, default=0, help="seconds before each page")
    parser.add_argument("--extra-tools", type=int, default=0, help="add extra_0, extra_1, ...")
    parser.add_argument("--odd-tools", action="store_true", help="add tools that need adapting")
    parser.add_argument("--kit", action="store_true", help="add the tools in kit.py")
    parser.add_argument("--stderr-bytes", type=int, default=0, help="chatter before serving")
    parser.add_argument("--count", type=int, default=0, help="serve workers at /w0/mcp, /w1/mcp...")
    options = parser.parse_args()
    line = "chatter on stderr\n"
    sys.stderr.write((line * (options.stderr_bytes // len(line) + 1))[: options.stderr_bytes])
    sys.stderr.flush()
    names = {f"/w{index}": f"w{index}" for index in range(options.count)} or {"": options.name}
    asyncio.run(serve({path: Toy(name, options).server() for path, name in names.items()}, options))


if __name__ == "__main__":
    main()
