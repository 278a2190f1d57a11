"""A stdio server with Tasks that refuses some requests. A task's text picks its habit."""

import asyncio

from mcp import MCPError, stdio_server, types
from mcp.server import Server

FORM = {"type": "object", "properties": {"answer": {"type": "string"}}}
QUESTION = {
    "method": "elicitation/create",
    "params": {"mode": "form", "message": "Which colour?", "requestedSchema": FORM},
}
states = {}


class TaskParams(types.RequestParams):
    task_id: str
    input_responses: dict | None = None


def completed(text):
    return {"status": "completed", "result": {"content": [{"type": "text", "text": text}]}}


async def list_tools(context, params):
    schema = {"type": "object", "properties": {"task": {"type": "string"}}}
    return types.ListToolsResult(tools=[types.Tool(name="delegate", input_schema=schema)])


async def call_tool(context, params):
    habit = params.arguments["task"]
    states[habit] = {
        "finish first": {"status": "working"},
        "want blue": {"status": "input_required", "inputRequests": {"colour": QUESTION}},
        "fail bare": {"status": "failed", "error": None, "statusMessage": "out of paper"},
    }.get(habit, completed("a draft"))
    return {"resultType": "task", "taskId": habit, "status": "working"}


async def get(context, params):
    return {"taskId": params.task_id, "pollIntervalMs": 50, **states[params.task_id]}


async def cancel(context, params):
    states[params.task_id] = completed("finished first")
    raise MCPError(types.INVALID_PARAMS, "It has already ended.")


async def update(context, params):
    if params.input_responses["colour"]["content"]["answer"] != "blue":
        raise MCPError(types.INVALID_PARAMS, "Not a colour in stock.")
    states[params.task_id] = completed("painted")
    return {}


async def main():
    server = Server("odd-tasks")
    server.add_request_handler("tools/list", types.PaginatedRequestParams, list_tools)
    server.add_request_handler("tools/call", types.CallToolRequestParams, call_tool)
    for name, handler in {"get": get, "cancel": cancel, "update": update}.items():
        server.add_request_handler(f"tasks/{name}", TaskParams, handler)
    server.extensions["io.modelcontextprotocol/tasks"] = {}
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


if __name__ == "__main__":
    asyncio.run(main())
