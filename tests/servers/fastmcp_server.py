"""A server with fastmcp's Tasks extension: `fastmcp_server.py PORT`."""

import asyncio
import sys
from pathlib import Path

from fastmcp import FastMCP
from fastmcp_tasks import TasksExtension

server = FastMCP("peer")
server.add_extension(TasksExtension())


@server.tool(task=True)
async def delegate(task: str) -> str:
    """`task` is a folder. Records the run there, and waits for a file named gate."""
    if not Path(task).is_dir():
        raise ValueError("no such folder")
    with Path(task, "runs").open("a") as runs:
        runs.write("1\n")
    while not Path(task, "gate").exists():
        await asyncio.sleep(0.05)
    return "the peer finished"


server.run("http", host="127.0.0.1", port=int(sys.argv[1]), show_banner=False, log_level="error")
