"""Drives a worker with fastmcp's Tasks client: `fastmcp_client.py URL TOKEN`."""

import asyncio
import json
import sys

from fastmcp import Client
from fastmcp_tasks import call_tool_task


async def answer(message, form, params, context):
    return {"answer": f"yes to {message}"}


async def main(url, token):
    seen = {}
    async with Client(url, auth=token, elicitation_handler=answer) as client:

        def begin(task, **more):
            return call_tool_task(client, "delegate", {"task": task, "session": "peer", **more})

        asked = {"task": 'agent_ask {"question": "this"}', "session": "peer"}
        seen["asked"] = (await client.call_tool("delegate", asked)).content[0].text
        seen["result"] = (await (await begin("say done")).result()).content[0].text
        slow = await begin("$ sleep 100")
        seen["status"] = (await slow.status()).status
        await slow.cancel()
        seen["cancelled"] = (await slow.wait()).status
        bad = {"task": "say no", "cwd": "/no/such/folder"}
        seen["error"] = (await client.call_tool("delegate", bad, raise_on_error=False)).is_error
    print(json.dumps(seen))


asyncio.run(main(*sys.argv[1:]))
