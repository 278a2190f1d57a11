"""The gate before a commit: six invariants of the router, with no key and only loopback.

The model is scripted. The router and the MCP servers, which run in this process, are real.
"""

import asyncio
import contextlib
import os
import re
import socket
import sys
import tempfile
from unittest import mock

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from core.local_tools import local_tools
from tests.scripted_api import Reply, ScriptedApi, call
from tests.support.environment import isolated_environment
from tests.support.scratch import report, scratch_router

TOOLS = ("delegate", "x" * 69 + "a", "x" * 69 + "b")
SCHEMA = {"type": "object", "properties": {"task": {"type": "string"}}}
PATIENCE = 10


class Worker:
    """Answers "NAME/TOOL/TASK". The task "meet" ends only once two workers are in it."""

    def __init__(self, name, meeting):
        self.name, self.log, self._meeting = name, [], meeting

    @contextlib.asynccontextmanager
    async def serving(self):
        server = Server(self.name, on_list_tools=self._list, on_call_tool=self._call)
        manager = StreamableHTTPSessionManager(server)
        config = uvicorn.Config(
            manager.handle_request, interface="asgi3", lifespan="off", log_level="critical"
        )
        self._http = uvicorn.Server(config)
        self._http.capture_signals = contextlib.nullcontext
        listener = socket.create_server(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        async with manager.run():
            self._running = asyncio.create_task(self._http.serve([listener]))
            yield {"name": self.name, "url": url}
            await self.stop()

    async def stop(self):
        self._http.should_exit = self._http.force_exit = True
        await self._running

    async def _list(self, context, params):
        return types.ListToolsResult(tools=[types.Tool(name=n, input_schema=SCHEMA) for n in TOOLS])

    async def _call(self, context, params):
        task = params.arguments["task"]
        self.log.append(f"start {task}")
        if task == "meet":
            await asyncio.wait_for(self._meeting.wait(), PATIENCE)
        await asyncio.sleep(0.03)  # Time for a call that wrongly skips the queue to arrive.
        self.log.append(f"end {task}")
        answer = types.TextContent(type="text", text=f"{self.name}/{params.name}/{task}")
        return types.CallToolResult(content=[answer])


def delegate(worker, task):
    return call(f"{worker}__delegate", {"task": task})


class Smoke:
    def __init__(self, api, scratch, workers):
        self.api, self.scratch, self.workers = api, scratch, workers

    async def turn(self, *calls, line="Go."):
        """The last request of a turn in which the model makes `calls`."""
        self.api.script(*([Reply(*calls)] if calls else []), "Done.")
        assert await self.scratch.enter(line) == 0, self.scratch.events[-1]
        assert self.api.rejections == [], self.api.rejections
        return self.api.requests[-1]

    async def remote_names(self):
        return [name for name in (await self.turn()).tool_names if "__" in name]

    async def names(self):
        """Workers that share tool names get unique, legal ones"""
        names = await self.remote_names()
        assert len(set(names)) == len(self.workers) * len(TOOLS), names
        assert all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names), names

    async def mapping(self):
        """Each name maps back to its worker and tool"""
        calls = [call(name, {"task": "t"}) for name in await self.remote_names()]
        results = (await self.turn(*calls)).result_texts
        assert results == [f"{w.name}/{tool}/t" for w in self.workers for tool in TOOLS], results

    async def overlap(self):
        """Machines overlap, and one machine's calls run in order"""
        first = self.workers[0]
        first.log.clear()
        calls = delegate("alpha", "meet"), delegate("alpha", "next"), delegate("beta", "meet")
        request = await self.turn(*calls)
        assert not any(result.get("is_error") for result in request.results), request.result_texts
        assert first.log == ["start meet", "end meet", "start next", "end next"], first.log

    async def pairing(self):
        """Calls and results pair one to one, in order"""
        calls = delegate("beta", "slow"), call("nonesuch"), call("bash", {"command": "echo quick"})
        request = await self.turn(*calls)
        asked = [block["id"] for block in request.messages[-2]["content"]]
        assert [result["tool_use_id"] for result in request.results] == asked, request.results
        for word, text in zip(("slow", "nonesuch", "quick"), request.result_texts, strict=True):
            assert word in text, request.result_texts

    async def workers_only(self):
        """/dagent offers no local schema, and runs no local tool"""
        request = await self.turn(call("bash", {"command": "touch ran"}), line="/dagent Go on.")
        assert "alpha__delegate" in request.tool_names, request.tool_names
        assert not {tool.name for tool in local_tools()} & {*request.tool_names}, request.tool_names
        assert not os.path.exists("ran"), request.result_texts

    async def survival(self):
        """A dead worker costs only its own calls"""
        await self.workers[0].stop()
        request = await self.turn(delegate("alpha", "lost"), delegate("beta", "fine"))
        assert request.results[0].get("is_error"), request.result_texts
        assert request.result_texts[1] == "beta/delegate/fine", request.result_texts


async def run(api):
    meeting, held = asyncio.Barrier(2), []
    workers = [Worker(name, meeting) for name in ("alpha", "beta", "lab box.2")]
    async with contextlib.AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(worker.serving()) for worker in workers]
        smoke = Smoke(api, await stack.enter_async_context(scratch_router(servers)), workers)
        routing = smoke.names, smoke.mapping, smoke.overlap, smoke.pairing
        for check in (*routing, smoke.workers_only, smoke.survival):
            try:
                await check()
                held.append(report(True, check.__doc__))
            except AssertionError as error:
                held.append(report(False, check.__doc__, error))
    return all(held)


def main():
    with (
        tempfile.TemporaryDirectory() as home,
        ScriptedApi() as api,
        mock.patch.dict(os.environ, isolated_environment(home, api.url), clear=True),
    ):
        return 0 if asyncio.run(run(api)) else 1


if __name__ == "__main__":
    sys.exit(main())
