"""Saved conversations: going on with them, exporting and deleting them, and a failing store."""

import contextlib
import os
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from core import events
from core.store.database import StoreError
from core.toolspec import UsageError
from tests.loop.rig import bash, blocks, there, words
from tests.scripted_api import Reply
from tests.support.environment import DUMMY_KEY, ROOT
from tests.support.waiting import need


@pytest.fixture
def state(home):
    return home / ".local/state/researchmesh-router"


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


async def saved(router, *lines):
    for line in lines:
        await router.output(line)
    return router.router.conversation.id


def test_continue_and_resume_go_on_in_a_new_process(api, program):
    router = program()
    api.respond = lambda request: words(request).replace("\n", "+")
    first = router.events("-p", "apples")[-1]["conversation"]
    assert router.run("--continue", "-p", "pears").stdout == "apples+apples+pears\n"
    assert "pears" in router.run("--resume", first[:5], "-p", "plums").stdout


async def test_clear_starts_afresh_and_resume_finds_the_old_one(api, start):
    router = start()
    api.respond = "Noted."
    old = await saved(router, "apples", "and quinces")
    assert f"/resume {old}" in await router.output("/clear")
    await router.output("pears")
    assert words(api.requests[-1]) == "pears"
    router.answers.append(old)
    assert "Noted." in await router.output("/resume")
    await router.output("plums")
    assert words(api.requests[-1]) == "apples\nNoted.\nand quinces\nNoted.\nplums"
    assert "No saved conversation" in await router.output("/resume nothing", 2)
    assert router.router.conversation.id == old


async def test_continue_takes_the_one_last_used_and_says_when_there_is_none(api, start):
    with pytest.raises(UsageError, match="no saved conversation"):
        start(resume="")
    router = start()
    api.respond = "Noted."
    first = await saved(router, "apples")
    await saved(router, "/clear", "pears", f"/resume {first}", "plums", "/clear")
    await router.close()
    assert start(resume="").router.conversation.id == first


async def test_two_routers_share_the_store_and_never_a_conversation(api, start):
    one, two = start(), start()
    api.respond = lambda request: "Done." if request.results else Reply(bash("true"))
    turns = one.begin("apples"), two.begin("pears")
    assert [await turn for turn in turns] == [0, 0]
    id = one.router.conversation.id
    for command in ("/resume", "/delete"):
        assert "open in another router" in await two.output(f"{command} {id}", 1)
    with pytest.raises(StoreError, match="open in another router"):
        start(resume=id)
    await one.output("/clear")
    await saved(two, f"/resume {id}", "plums")
    assert words(api.requests[-1]) == "apples\nDone.\nplums"


async def test_export_writes_markdown_and_replaces_no_file(api, start, tmp_path):
    router = start()
    assert "nothing to export" in await router.output("/export", 1)
    api.script(Reply("Looking.", bash("echo '```'")), "All **done**.")
    id = await saved(router, "Go on.", "/export")
    text = (tmp_path / f"conversation-{id}.md").read_text()
    assert "## User\n\nGo on.\n\n## Claude\n\nLooking.\n\n**Call** `bash`" in text
    assert "````\n```\n" in text
    assert text.endswith("All **done**.\n\n")
    (tmp_path / "notes.md").write_text("mine")
    assert "untouched" in await router.output("/export notes.md")
    assert (tmp_path / "notes.md").read_text() == "mine"
    assert (tmp_path / "notes-2.md").read_text() == text


async def test_delete_removes_every_trace_and_spares_the_others(api, start, state):
    router = start()
    api.script("Kept.", Reply(bash("yes zebracorn | head -20000")), "Done.")
    kept = await saved(router, "apples")
    doomed = await saved(router, "/clear", "about the zebracorn " * 2000)
    assert list((state / "outputs" / doomed).iterdir())
    assert "whole id" in await router.output(f"/delete {doomed[:6]}", 2)
    await router.output(f"/delete {doomed}")
    assert b"zebracorn" not in everything_in(state)
    assert "Kept." in await router.output(f"/resume {kept}")


async def test_state_is_private_and_holds_no_secret(api, start, state, tmp_path):
    os.environ["SERVICE_KEY"] = token = "token-of-a-service"
    (tmp_path / "leak").write_text(f"{DUMMY_KEY} {token}\n" * 3000)
    old_mask = os.umask(0)
    try:
        router = start(embeddings={"url": "http://127.0.0.1:1", "api_key_env": "SERVICE_KEY"})
        api.script(Reply(bash("cat leak"), bash("env"), bash(f"echo {token}")), f"It is {token}.")
        await router.output(f"My key is {DUMMY_KEY}.")
    finally:
        os.umask(old_mask)
    shown = repr(router.of(events.CallStarted | events.CallFinished)).encode()
    for secret in (DUMMY_KEY, token):
        assert secret.encode() not in everything_in(state) + api.requests[-1].raw + shown
    assert b"My key is [secret]." in everything_in(state)
    paths = [state, *state.rglob("*")]
    assert any(path.parent.parent.name == "outputs" for path in paths)
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


async def test_a_password_that_spells_a_tool_name_does_not_spoil_the_history(api, rig):
    rig.host.secrets.add_value("far__work")
    api.script(Reply(there("a", text="far__work")), "Done.")
    await rig.begin()
    assert blocks(api.requests[-1], "tool_use")[0]["name"] == "far__work"
    assert "far__work" not in api.requests[-1].result_texts[0]


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda data: b"not a database" * 300, "damaged. Move it aside"),
        (lambda data: data[:4096] + b"\xff" * (len(data) - 4096), "damaged. Move it aside"),
        (lambda data: data[:60] + (99).to_bytes(4) + data[64:], "newer release .format 99"),
    ],
)
async def test_a_damaged_or_newer_database_is_named_and_left_alone(
    api, start, state, harm, message
):
    router = start()
    api.script("Noted.")
    await router.output("apples")
    await router.close()
    path = state / "router.db"
    path.write_bytes(harmed := harm(path.read_bytes()))
    with pytest.raises(StoreError, match=f"router.db.*{message}"):
        start(resume="")
    assert path.read_bytes() == harmed


@pytest.mark.parametrize("harm", ["conversations SET marks = '{'", "messages SET content = '['"])
async def test_one_damaged_conversation_leaves_the_rest_usable(api, start, state, harm):
    router = start()
    api.respond = "Noted."
    id = await saved(router, "apples")
    await router.output("/clear")
    with contextlib.closing(sqlite3.connect(state / "router.db")) as db, db:
        db.execute(f"UPDATE {harm}")
    router.answers.append(id)
    assert f"Conversation {id} in" in await router.output("/resume", 1)
    assert await router.output("pears") == "Noted."
    await router.output(f"/delete {id}")


def test_a_full_disk_gives_a_clear_message_and_destroys_nothing(api, home, tmp_path):
    need("unshare")
    namespace = ["unshare", "--user", "--map-root-user", "--mount"]
    if subprocess.run([*namespace, "true"]).returncode:
        pytest.skip("user namespaces are switched off")
    fill = bash("echo ran >> ~/count; cat /dev/zero > $XDG_STATE_HOME/filler; echo filled")
    api.script("Noted.", Reply(fill, bash("touch ~/second")), "Back.")
    (home / "config.toml").touch()
    script = """mount -t tmpfs -o size=2m none "$XDG_STATE_HOME" && exec "$@" """
    router = [sys.executable, ROOT / "main.py", "--config", home / "config.toml"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    command = [*namespace, "sh", "-c", script, "sh", *router]
    with subprocess.Popen(command, env=environment, cwd=home, text=True, **pipes) as process:

        def enter(line, expected):
            print(line, file=process.stdin, flush=True)
            assert any(expected in said for said in process.stdout), expected

        try:
            enter("apples", "Noted.")
            enter("fill it", "The disk is full")
            enter("still full", "The disk is full")
            enter(f"/export {tmp_path}/out.md", "No space left")
            inside = Path(f"/proc/{process.pid}/root{tmp_path}")
            assert not (inside / "out.md").exists()
            (inside / "filler").unlink()
            enter("go on", "Back.")
        finally:
            process.kill()
    assert words(api.requests[-1]) == "apples\nNoted.\nfill it\ngo on"
    filled, second = api.requests[-1].result_texts
    assert "filled" in filled
    assert second.startswith("Not started")
    assert (home / "count").read_text() == "ran\n"
    assert not (home / "second").exists()
