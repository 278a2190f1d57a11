"""Puts the worker together, serves until told to stop, and shuts down in order."""

import argparse
import asyncio
import os
import signal
import socket

from core import events, paths
from core.claude import Claude
from core.config import ConfigFile
from core.local_tools import local_tools
from core.logs import log_to_file
from core.model.prices import price
from core.store.database import Database
from core.toolspec import Host
from worker.delegation import Agent
from worker.jobs import WORKER_MIGRATIONS, JobStore
from worker.machine import describe_machine
from worker.queue import JobQueue
from worker.server import Handlers
from worker.streams import serve_socket, serve_stdio
from worker.web import serve_http

WHERE_THE_KEY_GOES = {
    "stdio": 'Pass it in the router\'s config: env = { ANTHROPIC_API_KEY = "$ANTHROPIC_API_KEY" }',
    "streamable-http": "Export it there and restart the worker.",
    "socket": "Export it in ~/.profile there, then run `researchmesh-worker --stop` there.",
}


async def serve(
    options: argparse.Namespace, config_file: ConfigFile, listener: socket.socket | None
) -> None:
    host = Host(config_file, paths.WORKER)
    host.secrets.add_variables([options.token_env])
    log_to_file(host)
    missing = f"ANTHROPIC_API_KEY is not set for the worker on {os.uname().nodename}."
    missing += f" {WHERE_THE_KEY_GOES[options.transport]}"
    claude = Claude(missing)
    db = Database(paths.state_dir(paths.WORKER) / "worker.db", WORKER_MIGRATIONS)
    # Nothing can ask a stdio worker that has gone, so its queued jobs wait to be asked for.
    owner = {"stdio": f"stdio {os.getpid()}", "socket": "socket"}.get(
        options.transport, f"http {options.port}"
    )
    queue = JobQueue(JobStore(db), owner, Agent(host, claude).work)
    server = Handlers(host, queue).server(
        describe_machine(), options.transport != "stdio", "" if claude.has_key else missing
    )
    if listener:
        serving = asyncio.create_task(serve_socket(server, listener))
    else:
        serving = asyncio.create_task(
            serve_stdio(server) if options.transport == "stdio" else serve_http(server, options)
        )
    loop = asyncio.get_running_loop()
    stopped = asyncio.create_task((stop := asyncio.Event()).wait())
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            loop.add_signal_handler(number, stop.set)
    loop.run_in_executor(None, _warm_up, config_file.last_good.model)
    await asyncio.wait([serving, stopped], return_when=asyncio.FIRST_COMPLETED)
    await queue.aclose()
    await host.aclose()
    if serving.done():
        serving.result()
    await asyncio.sleep(0.05)  # Lets word of the interrupted job reach those who listen for it.


def _warm_up(model: str) -> None:
    """So that the first delegation is as quick as the rest."""
    local_tools()
    price(events.Usage(model))
