"""One connection to each kind of real server, and what it says when that fails."""

import asyncio
import contextlib
import json
import os
import shlex
import subprocess

import pytest

import mcp_client
from core.config import Server
from core.link.stdio import LOG_BYTES
from mcp_client import Connection, LinkError
from tests.support import servers
from tests.support.third_party import everything_command, legacy_command
from tests.support.waiting import is_running, until

KINDS = {
    "modern": (servers.toy_command, servers.toy_http, ["--kit", "--page-size", "3"]),
    "legacy": (legacy_command, servers.legacy_http, []),
    "everything": (everything_command, servers.everything_http, []),
}
TRANSPORTS = ["stdio", "sse", "http"]


@contextlib.contextmanager
def entry(kind, transport):
    command, http, flags = KINDS[kind]
    if transport == "stdio":
        yield {"name": "box", "command": command(*flags)}
    else:
        with http(*flags, transport=transport) as server:
            yield {"name": "box", "url": server.url}


async def refusal(**settings):
    with pytest.raises(LinkError) as caught:
        async with Connection(Server(name="box", **settings)):
            pass
    assert not caught.value.sent
    return str(caught.value)


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("kind", ["modern", "legacy"])
async def test_calls_questions_and_changed_lists_work_in_both_eras(start, kind, transport):
    with entry(kind, transport) as settings:
        driver = start(settings)
        worker = driver.router.fleet.roster.named("box")
        link = await worker.connected()
        assert len(worker.tools) == {"modern": 7, "legacy": 3}[kind]  # Seven take three pages.
        assert "did: hello" in await driver.output("/send box hello")
        driver.answers += ["web", "many", "", "y", "RED"]
        answer = json.loads((await link.call("ask", {}))["content"][0]["text"])
        assert answer["answers"] == {"name": "web", "copies": 3, "confirm": True, "colour": "red"}
        await link.call("add_tool", {"name": "fresh"})
        await until(lambda: worker.parameters("fresh"))
        await driver.close()


@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_server_everything_answers_and_reports_progress(transport):
    steps = []

    async def note(done, total, message):
        steps.append(done)

    with entry("everything", transport) as settings:
        async with Connection(Server(**settings)) as link:
            assert "hi" in (await link.call("echo", {"message": "hi"}))["content"][0]["text"]
            slow = {"duration": 0.3, "steps": 3}
            await link.call("trigger-long-running-operation", slow, on_progress=note)
    assert steps[:2] == [1, 2]


async def test_the_git_server_reads_a_repository(tmp_path):
    command = servers.git_server_command(tmp_path)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "new.txt").touch()
    async with Connection(Server(command=command)) as link:
        assert "new.txt" in str(await link.call("git_status", {"repo_path": str(tmp_path)}))


async def test_https_needs_a_trusted_certificate_and_the_right_token(tmp_path):
    with (
        servers.private_ca(tmp_path) as files,
        servers.toy_http("--cert", files.cert, "--key", files.key, "--token", "right") as server,
    ):
        assert "SSL_CERT_FILE" in await refusal(url=server.url)
        os.environ["SSL_CERT_FILE"] = str(tmp_path / "absent.pem")
        assert "is unreadable" in await refusal(url=server.url)
        os.environ["SSL_CERT_FILE"] = str(files.ca)
        assert "$BOX_TOKEN is not set" in await refusal(url=server.url, token_env="BOX_TOKEN")
        os.environ["BOX_TOKEN"] = "wrong"
        assert "refused the token" in await refusal(url=server.url, token_env="BOX_TOKEN")
        os.environ["BOX_TOKEN"] = "right\n"
        async with Connection(Server(url=server.url, token_env="BOX_TOKEN")) as link:
            assert link.tools[0]["name"] == "delegate"


async def test_ssh_faults_name_their_fix(tmp_path):
    with servers.sshd(tmp_path, {"HOME": tmp_path, "PATH": "/usr/bin:/bin"}) as sshd:
        ssh = tuple(sshd.ssh_arguments)
        assert "not installed there" in await refusal(ssh=ssh)
        (tmp_path / "user_key.pub").write_text("")
        assert "did not accept your key" in await refusal(ssh=ssh)
        sshd.known_hosts.write_text("")
        assert "host key is unknown" in await refusal(ssh=ssh)


async def test_a_server_that_never_answers_is_given_up_on(monkeypatch):
    monkeypatch.setattr(mcp_client, "CONNECT_SECONDS", 0.2)
    with servers.silent_server() as server:
        assert "no answer" in await refusal(url=server.url)


async def test_a_failed_start_is_explained_by_the_end_of_its_log():
    script = "yes chatter | head -c 1000000 >&2; echo no licence found >&2"
    assert (await refusal(command=("sh", "-c", script))).endswith("no licence found")


async def test_a_noisy_wrapper_leaves_a_bounded_log_and_no_process(tmp_path):
    toy = shlex.join(servers.toy_command("--stderr-bytes", 2**20, "--log", tmp_path / "log"))
    script = f"(trap '' TERM; exec sleep 600) >/dev/null & echo $! > {tmp_path}/pid; {toy}"
    async with Connection(Server(command=("sh", "-c", script))) as link:
        assert 0 < len(link.log) <= LOG_BYTES
        pending = asyncio.create_task(link.call("delegate", {"task": "sleep 600"}))
        await until(lambda: servers.read_log(tmp_path / "log"))
        pending.cancel()
        await until(lambda: servers.read_log(tmp_path / "log")[-1]["event"] == "cancel")
    await until(lambda: not is_running(int((tmp_path / "pid").read_text())))
