"""A client on mcp 1.x: `legacy_client.py TASK URL` or `legacy_client.py TASK COMMAND...`."""

import asyncio
import json
import os
import sys

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamablehttp_client


async def main(task, target, *arguments):
    if target.startswith("http"):
        headers = {"Authorization": f"Bearer {os.environ['WORKER_TOKEN']}"}
        transport = streamablehttp_client(target, headers)
    else:
        server = StdioServerParameters(command=target, args=list(arguments), env=dict(os.environ))
        transport = stdio_client(server)
    progress = []

    async def progressed(done, total, message):
        progress.append(message)

    async with transport as streams, ClientSession(*streams[:2]) as session:
        await session.initialize()
        tools = [tool.name for tool in (await session.list_tools()).tools]
        result = await session.call_tool("delegate", {"task": task}, progress_callback=progressed)
    print(json.dumps({"tools": tools, "text": result.content[0].text, "progress": progress}))


asyncio.run(main(*sys.argv[1:]))
