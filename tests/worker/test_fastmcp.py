"""Both ends of the Tasks extension against an implementation that we did not write."""

import json
import subprocess

import pytest

from tests.support.fastmcp_peer import fastmcp_command
from tests.support.programs import TOKEN
from tests.support.servers import _running, cuttable_proxy
from tests.support.waiting import free_port, until


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    port = free_port()
    quiet = [f"HOME={tmp_path_factory.mktemp('peer')}", "FASTMCP_CHECK_FOR_UPDATES=off"]
    with _running(["env", *quiet, *fastmcp_command("fastmcp_server.py", port)], port, ""):
        yield port


def entry(port):
    return {"name": "peer", "url": f"http://127.0.0.1:{port}/mcp"}


def test_its_client_drives_our_worker(workers):
    argv = fastmcp_command("fastmcp_client.py", workers[0]["url"], TOKEN)
    assert json.loads(subprocess.check_output(argv, timeout=100)) == {
        "asked": "yes to this",
        "result": "done",
        "status": "working",
        "cancelled": "cancelled",
        "error": True,
    }


async def test_our_router_reattaches_after_a_cut_and_a_restart(start, peer, held, tmp_path):
    with cuttable_proxy(peer) as relay:
        driver = start(entry(relay.port))
        await driver.enter(f"/bg peer {tmp_path}")
        task = await driver.reaches("working")
        await until(held.runs)
        relay.cut()
        await until(lambda: "link lost" in driver.tasks[0].status)
        relay.restore()
        await until(lambda: "link lost" not in driver.tasks[0].status)
        await driver.close()
        held.release()
        driver = start(entry(relay.port), resume=task.conversation)
        assert "the peer finished" in await driver.output(f"/wait {task.id}")
    assert held.runs() == [1]


async def test_our_router_cancels_its_tasks_and_reports_its_errors(start, peer, held, tmp_path):
    driver = start(entry(peer))
    assert "no such folder" in await driver.output("/send peer /no/such/folder", code=1)
    await driver.enter(f"/bg peer {tmp_path}")
    task = await driver.reaches("working")
    await driver.enter(f"/cancel {task.id}")
    await driver.reaches("cancelled")
