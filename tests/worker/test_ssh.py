"""`ssh = ...` with a real sshd, and the background worker behind it."""

import json
import shlex
import stat
import subprocess

import psutil
import pytest

from core.protocol import MESH
from tests.support.environment import DUMMY_KEY, isolated_environment
from tests.support.programs import WORKER
from tests.support.servers import sshd
from tests.support.waiting import is_running, until
from tests.worker.rig import message

STATE = ".local/state/researchmesh-worker"


def stop(home):
    argv = [*WORKER, "--stop"]
    return subprocess.check_output(argv, env=isolated_environment(home), text=True, timeout=60)


def background_workers(home):
    return [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if process.info["cwd"] == str(home) and (process.info["cmdline"] or [""])[-1] == "socket"
    ]


@pytest.fixture
def remote(tmp_path, worker_api, workers):
    """Another account's home, with the worker in ~/.local/bin and a talkative profile."""
    home = tmp_path / "remote"
    program = home / ".local/bin/researchmesh-worker"
    program.parent.mkdir(parents=True)
    program.write_text(f'#!/bin/sh\nexec {shlex.join(WORKER)} "$@"\n')
    program.chmod(0o755)
    (home / ".profile").write_text(
        f"export ANTHROPIC_BASE_URL={worker_api.url}\n"
        "echo Welcome; echo Warning >&2; printf 'no line end'\n"
    )
    with sshd(tmp_path / "sshd", {"HOME": home}) as server:
        yield home, {"name": "box", "ssh": server.ssh_arguments}
    stop(home)


def give_key(home):
    with (home / ".profile").open("a") as profile:
        profile.write(f"export ANTHROPIC_API_KEY={DUMMY_KEY}\n")


async def test_the_routers_key_is_not_sent_and_the_advice_works(start, remote):
    home, server = remote
    driver = start(server)
    told = await driver.output("/send box say hello", code=1)
    assert "ANTHROPIC_API_KEY is not set" in told and "~/.profile" in told and "--stop" in told
    (worker,) = background_workers(home)
    assert DUMMY_KEY not in str(worker.environ())
    await driver.close()
    give_key(home)
    assert "Stopped" in stop(home) and not is_running(worker.pid)
    assert "No background worker" in stop(home)
    assert "hello" in await start(server).output("/send box say hello")


async def test_work_outlives_the_connection_and_the_router(start, remote, held):
    home, server = remote
    give_key(home)
    driver = start(server)
    await driver.enter(f"/bg box {held.task}")
    (pid,) = await until(held.runs)
    await driver.reaches("working")
    key = server["ssh"][server["ssh"].index("-i") + 1]
    (ssh,) = [child for child in psutil.Process().children() if key in child.cmdline()]
    ssh.kill()
    await until(lambda: "link lost" in driver.tasks[0].status)
    task, conversation = driver.tasks[0].id, driver.tasks[0].conversation
    await driver.close()
    assert is_running(pid)
    held.release()
    await until(lambda: not is_running(pid))
    assert "let go" in await start(server, resume=conversation).output(f"/wait {task}")
    assert held.runs() == [pid]


def attach(home):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    process = subprocess.Popen([*WORKER, "--attach"], env=env(home), text=True, **pipes)
    print(json.dumps(message("server/discover", {})), file=process.stdin, flush=True)
    return process


def env(home):
    return {k: v for k, v in isolated_environment(home).items() if k != "SSH_CONNECTION"}


def test_attaches_at_once_start_one_worker_on_a_private_socket(tmp_path):
    home = tmp_path / ("longer-than-a-socket-address-" * 4)
    try:
        for process in [attach(home) for _ in range(3)]:
            with process:
                answer = json.loads(process.stdout.readline())
                assert answer["result"]["capabilities"]["extensions"][MESH]["outlivesClient"]
        (worker,) = background_workers(home)
        assert stat.S_IMODE((home / STATE / "socket").stat().st_mode) == 0o600
        assert worker.net_connections("inet") == []
    finally:
        stop(home)


def test_a_background_worker_that_cannot_start_says_why(home):
    (home / STATE).mkdir(parents=True)
    (home / STATE / "worker.db").write_text("not a database" * 100)
    with attach(home) as process:
        assert process.wait(60) == 1 and "worker.db" in process.stderr.read()
