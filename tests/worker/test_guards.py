"""Each safety rule and stated limit, tried just past it."""

import json
import re
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from core.protocol import MESH, SHELL
from tests.support.environment import ROOT, isolated_environment
from tests.support.programs import TOKEN, WORKER
from tests.support.waiting import wait_for
from tests.worker.rig import Wire, delegation, message, text
from worker import cli
from worker.queue import MOST_OPEN_JOBS
from worker.server import LONGEST_ID, LONGEST_TASK, MOST_FOLLOWED, MOST_SHELLS
from worker.streams import LARGEST_REQUEST

LISTING = json.dumps(message("tools/list", {}))


def post(wire, body=LISTING, path="", **changes):
    headers = {k: v for k, v in (wire.headers("tools/list", {}) | changes).items() if v}
    return wire.http.post(wire.url + path, content=body, headers=headers)


@pytest.mark.parametrize(
    "given",
    [None, "Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", f"Basic {TOKEN}", b"Bearer \xff"],
)
def test_a_wrong_token_is_refused_as_researchmesh_refuses_it(wire, given):
    response = post(wire, Authorization=given)
    assert (response.status_code, response.json()) == (401, {"error": "unauthorized"})
    assert response.headers["www-authenticate"] == 'Bearer realm="researchmesh"'


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"Host": "other.example"}, 421),
        ({"Host": "localhost.other.example"}, 421),
        ({"Host": "localhost:1"}, 200),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:2"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:1"}, 200),
        ({"path": "/"}, 200),
        ({"path": "/other"}, 404),
    ],
)
def test_host_origin_and_path_are_checked(wire, changes, status):
    assert post(wire, **changes).status_code == status


def test_the_size_of_a_request_is_bounded(wire):
    assert post(wire, LISTING.ljust(LARGEST_REQUEST)).status_code == 200
    assert post(wire, LISTING.ljust(LARGEST_REQUEST + 1)).status_code == 413


@pytest.mark.parametrize(
    ("flags", "token", "advice"),
    [
        ([], " ", "needs a token"),
        (["--token-env", "OTHER"], TOKEN, "export OTHER="),
        (["--host", "0.0.0.0"], TOKEN, "--allow-plaintext"),
        (["--host", ""], TOKEN, "--allow-plaintext"),
        (["--ssl-keyfile", "key.pem"], TOKEN, "needs --ssl-certfile"),
        (["--ssl-certfile", "absent.pem"], TOKEN, "cannot read absent.pem"),
        (["--port", "65536"], TOKEN, "--port"),
        (["--config", "absent.toml"], TOKEN, "absent.toml"),
    ],
)
def test_it_refuses_to_start_unsafely(monkeypatch, capsys, flags, token, advice):
    monkeypatch.setenv("RESEARCHMESH_MCP_TOKEN", token)
    monkeypatch.setattr("sys.argv", ["worker", "--transport", "streamable-http", *flags])
    monkeypatch.setattr("asyncio.new_event_loop", lambda: pytest.fail("it went on to serve"))
    with pytest.raises(SystemExit, match="2"):
        cli.main()
    assert advice in capsys.readouterr().err.splitlines()[-1]


def test_its_path_names_and_token_variable_can_be_chosen_and_its_state_is_private(home):
    state = home / ".local/state/researchmesh-worker"
    state.mkdir(parents=True, mode=0o755)
    flags = (
        "--transport streamable-http --port 0 --path /a/ --token-env T --allowed-host box.example"
    )
    env = isolated_environment(home) | {"T": TOKEN}
    with subprocess.Popen([*WORKER, *flags.split()], env=env, stderr=subprocess.PIPE) as process:
        try:
            wire = Wire(process.stderr.readline().split()[-1].decode())
            assert wire.url.endswith("/a") and post(wire, Host="box.example").status_code == 200
            shell = wire.ask(SHELL, {"command": 'echo "[$T]"', "timeout": 30})
            assert shell["result"]["output"].strip() == "[]"
            for path in (state, *state.glob("worker.*")):
                assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0, path
        finally:
            process.terminate()


@pytest.mark.parametrize(
    ("arguments", "fault"),
    [
        ({"task": " \n"}, "task"),
        ({"task": 5}, "task"),
        ({"task": "x" * (LONGEST_TASK + 1)}, "at most 1000000"),
        ({"task": "x", "session": "s" * 501}, "at most 500"),
        ({"task": "x", "sesion": "s"}, "sesion"),
        ({"task": "x", "worktree": True}, "worktree needs cwd"),
        ({"task": "x", "cwd": "a\0b"}, "cwd"),
    ],
)
def test_bad_arguments_are_named_and_cost_nothing(wire, worker_api, arguments, fault):
    result = wire.run(**arguments)
    assert result["isError"] and fault in text(result) and not worker_api.requests


@pytest.mark.parametrize("mesh", [{"requestId": "x" * (LONGEST_ID + 1)}, {"requestId": []}, "x"])
def test_a_bad_request_id_is_refused_rather_than_shortened(wire, mesh):
    assert wire.ask("tools/call", delegation("say no", mesh))["error"]["code"] == -32602


def test_a_subscription_is_bounded(wire):
    wanted = {"notifications": {"taskIds": ["x"] * (MOST_FOLLOWED + 1)}}
    assert "at most 1000" in wire.ask("subscriptions/listen", wanted)["error"]["message"]


def test_the_queue_is_bounded(wire, held):
    ids = [wire.submit(held.task) for _ in range(MOST_OPEN_JOBS)]
    refused = wire.ask("tools/call", delegation("say no"))["result"]
    known = wire.submit(held.task, {"requestId": ids[-1]})
    for id in reversed(ids):
        wire.cancel(id)
    assert refused["isError"] and "100 delegations" in text(refused) and known == ids[-1]
    assert text(wire.run("say room")) == "room"


def test_direct_commands_are_bounded(wire, held):
    command = {"command": held.step[2:].replace("0.05", "0.5"), "timeout": 60}
    with ThreadPoolExecutor(MOST_SHELLS) as pool:
        running = [pool.submit(wire.ask, SHELL, command) for _ in range(MOST_SHELLS)]
        wait_for(lambda: len(held.runs()) == MOST_SHELLS)
        refused = wire.ask(SHELL, command)
        held.release()
    assert "32 direct commands" in refused["error"]["message"]
    assert {call.result()["result"]["exitCode"] for call in running} == {0}


def test_memory_and_descriptors_stay_flat(wire, worker_pool):
    process = psutil.Process(worker_pool[0].process.pid)
    wire.http.headers["Connection"] = "close"

    def work(rounds):
        for _ in range(rounds):
            wanted = {"notifications": {"taskIds": [id := wire.submit("$ seq 3000")]}}
            wire.ask("subscriptions/listen", wanted)
            assert wire.result(id)["_meta"][MESH]["outcome"] == "done"

    work(15)
    memory, descriptors = process.memory_info().rss, process.num_fds()
    work(60)
    wait_for(lambda: process.num_fds() <= descriptors + 2)
    assert process.memory_info().rss - memory < 8 * 2**20


def test_the_manual_lists_every_flag():
    manual = (ROOT / "docs/workers.md").read_text()
    flags = re.findall(r"--[a-z-]+", cli.parser().format_usage())
    assert [flag for flag in flags if f"`{flag}`" not in manual] == []


@pytest.mark.parametrize("flags", [["--allow-plaintext"], ["--ssl-certfile", __file__]])
def test_tls_or_a_waiver_permits_other_addresses(monkeypatch, flags):
    monkeypatch.setenv("RESEARCHMESH_MCP_TOKEN", TOKEN)
    assert cli._unsafe(cli.parser().parse_args(["--host", "box.example", *flags])) is None


def test_a_task_that_runs_out_of_steps_is_an_error(wire, worker_api):
    result = wire.run("$ true\n" * 75 + "say one too many")
    assert result["isError"] and "75" in text(result) and len(worker_api.requests) == 75
