"""/login, against a real authorization server."""

import asyncio
import os
import re
import shlex
import sys

import httpx2
import pytest

from core.config import logins_dir
from tests.support.authorization import protected_server
from tests.support.environment import ROOT
from tests.support.waiting import until


@pytest.fixture
async def vault():
    os.environ.pop("BROWSER", None)
    async with protected_server() as authority:
        yield authority


async def log_in(driver):
    driver.events.clear()
    command = asyncio.create_task(driver.output("/login vault"))
    await until(lambda: command.done() or "open:" in "".join(driver.notices))
    assert not command.done(), command.result()
    page = re.search(r"open:\n(\S+)", "".join(driver.notices))[1]
    async with httpx2.AsyncClient(follow_redirects=True) as browser:
        await browser.get(page)
    assert "Logged in" in await command


async def test_a_login_is_private_masked_refreshed_and_reused(vault, start):
    entry = {"name": "vault", "url": vault.url}
    driver = start(entry)
    assert "/login vault" in await driver.output("/send vault hi", code=1)
    assert not vault.clients and not vault.consents
    await log_in(driver)
    assert "hi with [secret] [secret]" in await driver.output("/send vault hi")
    assert {p.stat().st_mode & 0o077 for p in [logins_dir(), *logins_dir().iterdir()]} == {0}
    vault.access.clear()
    assert "again with [secret] [secret]" in await driver.output("/send vault again")
    await driver.close()

    later = start(entry)
    assert "later with [secret] [secret]" in await later.output("/send vault later")
    script = await asyncio.create_subprocess_exec(
        sys.executable, ROOT / "mcp_client.py", "--config", later.config, stdout=-1
    )
    assert (await script.communicate())[0] == b"vault: 1 tools\n  delegate\n"
    assert vault.consents == 1


async def test_a_revoked_login_asks_for_a_new_one_and_starts_none_itself(vault, start):
    driver = start({"name": "vault", "url": vault.url})
    await log_in(driver)
    vault.access.clear()
    vault.refresh.clear()
    assert "run /login vault" in await driver.output("/send vault hi", code=1)
    assert vault.consents == 1
    await log_in(driver)
    assert "hi with" in await driver.output("/send vault hi")


async def test_login_opens_the_users_browser(vault, start):
    fetch = "import sys, urllib.request; urllib.request.urlopen(sys.argv[1])"
    os.environ["BROWSER"] = shlex.join([sys.executable, "-c", fetch, "%s"])
    driver = start({"name": "vault", "url": vault.url})
    assert "Logged in" in await asyncio.wait_for(driver.output("/login vault"), 60)


async def test_login_is_refused_where_it_cannot_apply(start):
    keyed = {"name": "keyed", "url": "http://127.0.0.1:1/mcp", "token_env": "WORKER_TOKEN"}
    dead = {"name": "dead", "url": "http://127.0.0.1:1/mcp"}
    driver = start({"name": "local", "command": ["true"]}, keyed, dead)
    assert "has no url" in await driver.output("/login local", code=2)
    assert "token_env" in await driver.output("/login keyed", code=2)
    assert "Could not log in to dead" in await driver.output("/login dead", code=1)
