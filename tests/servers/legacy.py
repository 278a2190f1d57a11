"""A small server on mcp 1.x. Run it by path, with the Python that third_party.py installs.

`delegate` answers "NAME did: TASK", after a pause if the task is `sleep SECONDS ...`.
"""

import asyncio
import logging

from common import (
    DELEGATE_SCHEMA,
    FORM,
    QUESTION,
    ChangingServer,
    describe_answer,
    describe_call,
    schema,
)
from mcp import types
from serving import argument_parser, serve


def build(worker):
    server = ChangingServer(worker)
    schemas = {
        "delegate": DELEGATE_SCHEMA,
        "ask": schema(),
        "add_tool": schema("name", name="string"),
    }

    @server.list_tools()
    async def list_tools():
        return [
            types.Tool(name=name, description=f"The {name} tool.", inputSchema=input_schema)
            for name, input_schema in schemas.items()
        ]

    @server.call_tool()
    async def call_tool(name, arguments):
        return [types.TextContent(type="text", text=await run(name, arguments))]

    async def run(name, arguments):
        context = server.request_context
        match name:
            case "delegate":
                if arguments["task"].startswith("sleep "):
                    await asyncio.sleep(float(arguments["task"].split()[1]))
                return f"{worker} did: {arguments['task']}"
            case "ask":
                answer = await context.session.elicit_form(QUESTION, FORM, context.request_id)
                return describe_answer(answer)
            case "add_tool":
                schemas[arguments["name"]] = schema(text="string")
                await context.session.send_tool_list_changed()
                return f"added {arguments['name']}"
        if name not in schemas:
            raise ValueError(f"Unknown tool: {name}")
        return describe_call(name, arguments)

    return server


if __name__ == "__main__":
    logging.disable(logging.WARNING)  # A modern client's first probe draws a page of warnings.
    options = argument_parser(__doc__, "legacy").parse_args()
    asyncio.run(serve({"": build(options.name)}, options))
