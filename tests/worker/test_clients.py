"""Any MCP client can use the worker, in either era and over each transport."""

import asyncio
import contextlib
import json
import os
import ssl
import subprocess

import httpx2
import mcp
import psutil
import pytest
from mcp.client.streamable_http import streamable_http_client

from core.protocol import MESH
from tests.scripted_api import HttpError, Reply
from tests.support.environment import DUMMY_KEY, isolated_environment
from tests.support.programs import TOKEN, WORKER, WorkerProgram
from tests.support.servers import private_ca
from tests.support.third_party import SERVERS, legacy_command
from tests.support.waiting import is_running, until, wait_for
from tests.worker.rig import delegation, message, text, unique
from worker.streams import LARGEST_REQUEST

TASK = "$ sleep 0.2; echo $((6 * 7))"
ERAS = {"auto": "2026-07-28", "legacy": "2025-11-25"}
eras = pytest.mark.parametrize("mode", ERAS)


@contextlib.asynccontextmanager
async def over_http(url, mode, verify=False):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with (
        httpx2.AsyncClient(headers=headers, verify=verify, timeout=60) as http,
        mcp.Client(streamable_http_client(url, http_client=http), mode=mode) as client,
    ):
        yield client


async def check_client(client, mode):
    progress = []

    async def progressed(done, total, words):
        progress.append(words)

    assert client.protocol_version == ERAS[mode]
    assert f"host {os.uname().nodename}" in client.instructions and "CPUs" in client.instructions
    (tool,) = (await client.list_tools()).tools
    assert (tool.name, tool.input_schema["required"]) == ("delegate", ["task"])
    assert {name: kind["type"] for name, kind in tool.input_schema["properties"].items()} == {
        "task": "string",
        "session": "string",
        "thinking": "boolean",
        "cwd": "string",
        "worktree": "boolean",
    }
    arguments = {"task": TASK, "session": unique(), "thinking": True}
    result = await client.call_tool("delegate", arguments, progress_callback=progressed)
    assert (result.content[0].text.strip(), result.is_error) == ("42", False)
    assert any("sleep 0.2" in words for words in progress)
    assert result.meta[MESH]["dollars"] > 0 and result.meta[MESH]["usage"]["output"] > 0


def check_old_client(env, *target):
    argv = [legacy_command()[0], SERVERS / "legacy_client.py", TASK, *target]
    env = env | {"WORKER_TOKEN": TOKEN}
    seen = json.loads(subprocess.check_output(argv, env=env, timeout=90))
    assert (seen["tools"], seen["text"].strip()) == (["delegate"], "42")
    assert any("sleep 0.2" in words for words in seen["progress"])


@eras
async def test_the_sdk_over_http(workers, mode):
    async with over_http(workers[0]["url"] + "/" * (mode == "legacy"), mode) as client:
        await check_client(client, mode)


@eras
async def test_the_sdk_over_stdio(workers, worker_api, home, mode):
    env = isolated_environment(home, worker_api.url)
    server = mcp.StdioServerParameters(command=WORKER[0], args=WORKER[1:], env=env)
    async with mcp.Client(server, mode=mode) as client:
        await check_client(client, mode)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_client_on_mcp_1(workers, worker_api, home, transport):
    target = WORKER if transport == "stdio" else [workers[0]["url"]]
    check_old_client(isolated_environment(home, worker_api.url), *target)


async def test_every_client_over_https(workers, worker_api, home, tmp_path):
    with private_ca(tmp_path) as pems:
        flags = ("--ssl-certfile", pems.cert, "--ssl-keyfile", pems.key)
        with WorkerProgram(home, worker_api.url, *flags) as worker:
            url = worker.url.replace("http:", "https:")
            for mode in ERAS:
                async with over_http(url, mode, ssl.create_default_context(cafile=pems.ca)) as c:
                    await check_client(c, mode)
            check_old_client(worker.env | {"SSL_CERT_FILE": str(pems.ca)}, url)


@eras
async def test_cancelling_a_call_ends_its_processes_and_keeps_the_session(
    workers, worker_api, held, tmp_path, mode
):
    detached, session = tmp_path / "detached", unique()
    task = f"$ setsid sleep 600 >/dev/null 2>&1 & echo $! > {detached}\n{held.task}"
    async with over_http(workers[0]["url"], mode) as client:
        call = asyncio.create_task(client.call_tool("delegate", {"task": task, "session": session}))
        (pid,) = await until(held.runs)
        call.cancel()
        await until(lambda: not (is_running(pid) or is_running(int(detached.read_text()))))
        result = await client.call_tool("delegate", {"task": "say next", "session": session})
    assert result.content[0].text == "next"
    assert b"setsid sleep" in worker_api.requests[-1].raw


def test_sessions_are_separate_and_the_default_one_is_shared(wire, worker_api):
    word = unique()
    wire.run(f"say {word}", session=None)
    wire.run("say other")
    assert word.encode() not in worker_api.requests[-1].raw
    wire.run("say again", session="default")
    assert word.encode() in worker_api.requests[-1].raw


def test_the_agent_has_the_local_tools_and_no_fleet(wire, worker_api):
    wire.run("say hello")
    assert len(worker_api.requests[-1].tools) == 22


@pytest.mark.parametrize(
    "reply", [Reply("No.", stop_reason="refusal"), HttpError(401, "authentication_error", "bad")]
)
def test_an_unfinished_task_is_an_error(wire, worker_api, reply):
    worker_api.respond = lambda request: reply
    result = wire.run("anything")
    worker_api.rejections.clear()
    assert result["isError"] and text(result).startswith("Unfinished on ")


def test_the_key_and_the_token_reach_no_command(wire):
    printed = text(wire.run("$ env | grep -c -e API_KEY -e MCP_TOKEN"))
    assert printed.startswith("0")
    assert text(wire.run(f"say {DUMMY_KEY} {TOKEN}")) == "[secret] [secret]"


@contextlib.contextmanager
def stdio_worker(env):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(WORKER, env=env, text=True, **pipes) as process:

        def send(request):
            print(json.dumps(request), file=process.stdin, flush=True)

        try:
            yield process, send, lambda: json.loads(process.stdout.readline())
        finally:
            process.kill()


def test_a_stdio_worker_whose_client_goes_leaves_no_child(workers, worker_api, home, held):
    with stdio_worker(isolated_environment(home, worker_api.url)) as (process, send, _):
        send(message("tools/call", delegation(f"$ setsid sleep 600 &>/dev/null &\n{held.task}")))
        wait_for(held.runs)
        ours = [p for p in psutil.process_iter(["environ"]) if is_at_home(p, home)]
        assert {"sleep", "bash"} <= {p.name() for p in ours if p.is_running()}
        process.stdin.close()
        process.stdout.close()
        assert process.wait(30) == 0
        assert [p for p in ours if is_running(p.pid)] == []


def is_at_home(process, home):
    return (process.info["environ"] or {}).get("HOME") == str(home)


def test_without_a_key_it_serves_and_an_oversized_line_is_refused_alone(home):
    env = isolated_environment(home)
    del env["ANTHROPIC_API_KEY"]
    with stdio_worker(env) as (_, send, receive):
        send(message("server/discover", {}))
        assert (
            "ANTHROPIC_API_KEY"
            in receive()["result"]["capabilities"]["extensions"][MESH]["problem"]
        )
        for size in (LARGEST_REQUEST, 3 * LARGEST_REQUEST):
            huge = message("tools/call", delegation("x" * size), id=7)
            for request in (huge, {"params": huge["params"], "id": 7, "jsonrpc": "2.0"}):
                send(request)
                answer = receive()
                assert answer["id"] == 7 and "larger than 8 MiB" in answer["error"]["message"]
        send(message("tools/call", delegation("say hello"), {}))
        result = receive()["result"]
    assert result["isError"] and os.uname().nodename in text(result)
    assert 'env = { ANTHROPIC_API_KEY = "$ANTHROPIC_API_KEY" }' in text(result)
