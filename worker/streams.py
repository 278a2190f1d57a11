"""Serves MCP as lines on a byte stream: standard input and output, or the private socket."""

import asyncio
import contextlib
import json
import os
import re
import socket
import threading
from collections.abc import AsyncIterator
from typing import Any

from mcp import stdio_server, types
from mcp.server import Server

from worker.background import relay

LARGEST_REQUEST = 8 * 2**20
TOO_LARGE = f"The request is larger than {LARGEST_REQUEST // 2**20} MiB."
ENDS = 300
ID = rb'"id"\s*:\s*(0|-?[1-9]\d*|"[ !#-\[\]-~]*")'
ID_FIRST = re.compile(rb"\s*\{[^{]*?" + ID)
ID_LAST = re.compile(ID + rb"[^{}]*\}\s*$")


class Lines:
    """The part of a text file that the SDK's stdio transport uses, with a bound on a line."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def __aiter__(self) -> AsyncIterator[str]:
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                try:
                    yield (await self._reader.readuntil()).decode(errors="replace")
                except asyncio.LimitOverrunError:
                    await self._refuse_line()

    async def _refuse_line(self) -> None:
        """Skip it without holding it. Clients write a request's id at one of its ends."""
        head, tail = await self._reader.read(ENDS), b""
        while not tail.endswith(b"\n"):
            try:
                part = await self._reader.readuntil()
            except asyncio.LimitOverrunError as error:
                part = await self._reader.readexactly(error.consumed)
            tail = (tail + part[-ENDS:])[-ENDS:]
        found = ID_FIRST.match(head) or ID_LAST.search(tail)
        fault = {"code": types.INVALID_REQUEST, "message": TOO_LARGE}
        reply = {"jsonrpc": "2.0", "id": json.loads(found[1]) if found else None, "error": fault}
        await self.write(json.dumps(reply) + "\n")
        await self.flush()

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        with contextlib.suppress(OSError):
            await self._writer.drain()


async def serve_socket(server: Server[Any], listener: socket.socket) -> None:
    async def accepted(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        await _serve(server, reader, writer)

    listening = await asyncio.start_unix_server(accepted, sock=listener, limit=LARGEST_REQUEST)
    with contextlib.closing(listening):
        await asyncio.Future()


async def serve_stdio(server: Server[Any]) -> None:
    # The protocol moves to descriptors of its own, so that no stray print can corrupt it.
    source, sink = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    ours, theirs = socket.socketpair()
    relaying = threading.Thread(target=relay, args=(theirs, source, sink), daemon=True)
    relaying.start()
    await _serve(server, *await asyncio.open_unix_connection(sock=ours, limit=LARGEST_REQUEST))
    await asyncio.to_thread(relaying.join, 1)


async def _serve(
    server: Server[Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    lines: Any = Lines(reader, writer)
    with contextlib.closing(writer):
        async with stdio_server(lines, lines) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
