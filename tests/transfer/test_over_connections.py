"""/cp and fleet_copy, with real workers."""

import os
import re
import shlex

import pytest

from core.fleet import copy as driver
from core.transfer.entries import BLOCK
from tests.scripted_api import Reply, call
from tests.support.copying import noise, snapshot
from tests.support.programs import WORKER
from tests.support.servers import cuttable_proxy, sshd, toy_command
from tests.support.waiting import need, until

LARGE = noise(12 * BLOCK + 1)
PAST_HALF = len(LARGE)  # On the wire, base64 adds a third.


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "folder/empty").mkdir(parents=True)
    (tmp_path / "folder/large").write_bytes(LARGE[: 2 * BLOCK + 1])
    (tmp_path / "folder" / os.fsdecode(b"odd \xff\n")).write_bytes(b"\0\xff")
    (tmp_path / "folder/link").symlink_to("large")
    return tmp_path / "folder"


@pytest.fixture
def relayed(start, workers, worker_pool, tmp_path):
    (tmp_path / "large").write_bytes(LARGE)
    with cuttable_proxy(worker_pool[0].port) as relay:
        yield relay, workers[0] | {"url": f"http://127.0.0.1:{relay.port}/mcp"}


async def waiting_for_the_link(router):
    await until(lambda: router.tasks and "waiting for alpha" in router.tasks[-1].status)
    return router.tasks[-1].status


async def test_a_folder_goes_out_across_and_back_unchanged(start, workers, worker_pool, folder):
    router = start(*workers[:2])
    assert "Copied 3 files (4.2 MB) to alpha:/" in await router.output("/cp folder alpha:~/out")
    await router.output("/cp alpha:out beta:across")
    await router.output("/cp beta:~/across back")
    copies = worker_pool[0].home / "out", worker_pool[1].home / "across", folder.with_name("back")
    assert all(snapshot(one) == snapshot(folder) for one in copies)


async def test_the_model_gets_a_report_and_none_of_the_bytes(start, api, workers, tmp_path):
    (tmp_path / "note").write_text("for the worker's eyes")
    replies = iter(
        [
            Reply(call("fleet_copy", {"source": "note", "destination": f"alpha:{tmp_path}/sent"})),
            Reply("ok"),
        ]
    )
    api.respond = lambda request: next(replies)
    await start(workers[0]).output("send it")
    assert (tmp_path / "sent").read_text() == "for the worker's eyes"
    assert "Copied 1 file" in str(api.requests[-1].messages)
    assert "eyes" not in str(api.requests[-1].messages)


async def test_the_paths_given_need_not_be_utf8(start, workers, tmp_path):
    name = os.fsdecode(b"caf\xe9")
    (tmp_path / name).write_text("1")
    await start(workers[0]).output(f"/cp {name} alpha:{tmp_path}/{name}2/")
    assert (tmp_path / f"{name}2" / name).read_text() == "1"


async def test_refusals_name_their_cause(start, workers, folder):
    router = start(*workers[:2], {"name": "toy", "command": toy_command()})
    folder.with_name("taken").write_text("mine")
    for line, cause in {
        "alpha:/no/such/file x": "No such file or directory: /no/such/file (on alpha)",
        "absent alpha:": "No such file or directory",
        "folder toy:": "toy cannot copy files; only researchmesh-worker can",
        "toy:x alpha:": "toy cannot copy files; only researchmesh-worker can",
        f"alpha:{folder} beta:{folder}/empty": "into itself",
        f"alpha:{folder}/large taken": "exists and differs",
        f"folder alpha:{folder.parent}/taken/x": "Not a directory",
    }.items():
        assert cause in await router.output(f"/cp {line}", code=1)
    await router.output(f"/cp --overwrite alpha:{folder}/large taken")
    assert snapshot(folder.with_name("taken")) == snapshot(folder / "large")


async def test_a_copy_does_not_wait_behind_a_delegation(start, workers, folder, tmp_path):
    router = start(workers[0])
    busy = f"$ touch {tmp_path}/busy; until [ -e {tmp_path}/sent/large ]; do sleep 0.1; done"
    delegation = router.begin(f"/send alpha {busy}")
    await until((tmp_path / "busy").exists)
    await router.output(f"/cp folder alpha:{tmp_path}/sent")
    assert await delegation == 0


@pytest.mark.parametrize("towards", ["server", "client"])
async def test_a_cut_link_is_waited_out(start, relayed, tmp_path, towards):
    relay, server = relayed
    router = start(server)
    relay.cut_after(**{f"bytes_to_{towards}": PAST_HALF})
    line = "large alpha:{}/copy" if towards == "server" else "alpha:{}/large copy"
    copying = router.begin(f"/cp {line.format(tmp_path)}")
    assert re.match(r"█+░+ \d+%  [\d.]+ MB of 25.2 MB", await waiting_for_the_link(router))
    assert not (tmp_path / "copy").exists()
    relay.restore()
    assert await copying == 0
    assert (tmp_path / "copy").read_bytes() == LARGE


@pytest.mark.parametrize("ending", ["failed", "cancelled"])
async def test_repeating_a_stopped_copy_resumes_it(start, relayed, tmp_path, monkeypatch, ending):
    relay, server = relayed
    router, line = start(server), f"/cp large alpha:{tmp_path}/copy"
    relay.cut_after(bytes_to_server=PAST_HALF)
    with monkeypatch.context() as patch:
        if ending == "failed":
            patch.setattr(driver, "OUTAGE_SECONDS", 0)
        copying = router.begin(line)
        if ending == "cancelled":
            await waiting_for_the_link(router)
            copying.cancel()
        assert await copying != 0
    assert "Repeat the copy to resume" in (await router.reaches(ending)).result

    relay.restore()
    await until(lambda: router.router.fleet.roster.named("alpha").link)
    assert "Resumed: " in await router.output(line)
    assert (tmp_path / "copy").read_bytes() == LARGE
    assert not list(tmp_path.glob(".researchmesh*"))


async def test_a_full_disk_loses_nothing(start, tmp_path):
    need("unshare")
    disk = tmp_path / "disk"
    disk.mkdir()
    script = f'mount -t tmpfs -o size=1m tmpfs {disk} && echo old > {disk}/f && exec "$@"'
    router = start(
        {"name": "tiny", "command": ["unshare", "-rm", "sh", "-c", script, "sh", *WORKER]}
    )
    for size in (BLOCK, 2 * BLOCK):
        (tmp_path / "f").write_bytes(LARGE[:size])
        assert "No space left" in await router.output(f"/cp --overwrite f tiny:{disk}", code=1)
        await router.output(f'/sh tiny [ "$(ls -A {disk}; cat {disk}/f)" = "$(echo f; echo old)" ]')


async def test_a_folder_goes_over_ssh(start, folder, home, tmp_path):
    with sshd(tmp_path / "sshd", env={"HOME": home}) as server:
        router = start(
            {"name": "far", "ssh": server.ssh_arguments, "remote_command": shlex.join(WORKER)}
        )
        await router.output(f"/cp folder far:{tmp_path}/out")
        await router.output(f"/cp far:{tmp_path}/out back")
        await router.close()
    assert snapshot(tmp_path / "back") == snapshot(folder)
