"""The browser's processes: starting, dying, freezing, cancelling and ending."""

import asyncio
import json
import os
import re
import signal
import threading
from pathlib import Path

import psutil
import pytest

from core.local.browser import (
    browser_back,
    browser_click,
    browser_extract,
    browser_fill,
    browser_navigate,
    launch,
    owner,
    session,
)
from core.toolspec import ToolError
from tests.support.environment import DUMMY_KEY
from tests.support.pages import need_chromium, web_site
from tests.support.waiting import is_running, until


@pytest.fixture
def site():
    need_chromium()
    with web_site() as site:
        os.environ.update(site.proxy_environment)
        yield site


@pytest.fixture
def started():
    """The processes that began during the test."""
    before = set(psutil.Process().children(recursive=True))
    return lambda: set(psutil.Process().children(recursive=True)) - before


def having(processes, flag):
    return [p for p in processes if is_running(p.pid) and flag in " ".join(p.cmdline())]


async def test_chromium_calls_nobody_holds_no_key_and_leaves_nothing(
    use, host, site, started, tmp_path, monkeypatch, capfd
):
    log = tmp_path / "net.json"
    monkeypatch.setattr(launch, "ARGUMENTS", [*launch.ARGUMENTS, f"--log-net-log={log}"])
    await use(browser_navigate, url=f"{site.url}/form")
    await use(browser_fill, selector="textarea", value="speling")
    await use(browser_click, selector="button")
    with pytest.raises(ToolError, match="no earlier page"):
        for _ in range(2):
            await use(browser_back)
    processes = started()
    (driver,) = having(processes, "run-driver")
    assert DUMMY_KEY not in driver.environ().values()
    arguments = " ".join(having(processes, "--user-data-dir")[0].cmdline())
    profile = Path(re.search(r"--user-data-dir=(\S+)", arguments)[1])
    await host.aclose()
    await until(lambda: not any(is_running(process.pid) for process in processes))
    assert not profile.parent.exists()
    urls = {event.get("params", {}).get("url") for event in json.loads(log.read_text())["events"]}
    assert {re.match(r"\w+://([^:/]*)", url)[1] for url in urls if url} == {"127.0.0.1"}
    assert site.outside == [] and capfd.readouterr() == ("", "")


async def test_the_call_after_a_death_starts_a_new_browser(use, site, started):
    await use(browser_navigate, url=f"{site.url}/about")
    for victims in ("--type=renderer", "--remote-debugging-pipe", "run-driver"):
        for process in having(started(), victims):
            process.kill()
            await until(lambda process=process: not is_running(process.pid))
        if victims == "--type=renderer":
            with pytest.raises(ToolError, match="crashed"):
                await use(browser_extract, selector="body")
        text = (await use(browser_navigate, url=f"{site.url}/about")).text
        assert "We sell tea." in text
        assert ("new one was started" in text) == (victims != "--type=renderer")


async def test_a_cancel_or_a_stuck_page_costs_no_login(use, site, started, monkeypatch):
    monkeypatch.setattr(session, "ACT_SECONDS", 1)
    cookie = site.add("<script>document.write(document.cookie); document.cookie = 'a=1'</script>")
    await use(browser_navigate, url=cookie)
    released = threading.Event()
    hung = site.add(lambda: released.wait(60) and "Too late", "/hung")
    loading = asyncio.create_task(use(browser_navigate, url=hung))
    await until(lambda: "/hung" in site.asked)
    having(started(), "run-driver")[0].send_signal(signal.SIGINT)  # As the terminal would.
    loading.cancel()
    with pytest.raises(asyncio.CancelledError):
        await loading
    assert f"URL: {cookie}" in (await use(browser_extract, selector="body")).text
    released.set()

    covered = "<button>A</button><div id=veil style='position:fixed;inset:0'></div>"
    await use(browser_navigate, url=site.add(covered))
    with pytest.raises(ToolError, match=r"veil.*intercepts"):
        await use(browser_click, selector="button")

    with monkeypatch.context() as patch, pytest.raises(ToolError, match="tab was closed"):
        patch.setattr(owner, "CALL_SECONDS", 1)
        await use(browser_navigate, url=site.add("<script>for (;;);</script>"))
    assert "a=1" in (await use(browser_navigate, url=cookie)).text


async def test_a_page_that_freezes_between_calls_can_be_left(use, site, monkeypatch):
    monkeypatch.setattr(session, "LOAD_SECONDS", 2)
    script = """setTimeout(() => { navigator.sendBeacon("/frozen"); for (;;); }, 2600)"""
    await use(browser_navigate, url=site.add(f"<script>{script}</script>"))
    await until(lambda: "/frozen" in site.asked)
    text = (await use(browser_navigate, url=f"{site.url}/about")).text
    assert "had frozen" in text and "We sell tea." in text


async def test_a_link_to_a_silent_server_is_given_up_and_the_page_kept(use, site, monkeypatch):
    monkeypatch.setattr(launch, "can_sandbox", lambda: True)  # As root, that takes the fallback.
    released = threading.Event()
    hung = site.add(lambda: released.wait(60) and "Too late")
    await use(browser_navigate, url=site.add(f"<title>Here</title><a href={hung}>Go</a>"))
    monkeypatch.setattr(session, "LOAD_SECONDS", 1)
    monkeypatch.setattr(session, "FROZEN_SECONDS", 1)
    text = (await use(browser_click, selector="a")).text
    released.set()
    assert "Loading was stopped" in text and "Page: Here" in text


async def test_a_cancel_during_the_start_leaves_no_process(use, host, site, started):
    starting = asyncio.create_task(use(browser_navigate, url=site.url))
    await until(started)
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    await host.aclose()
    await until(lambda: not any(is_running(process.pid) for process in started()))


async def test_without_chromium_the_error_gives_the_install_command(use, host, site, tmp_path):
    assert "playwright 1." in browser_navigate.check(host)
    os.environ.update(PATH=str(tmp_path), PLAYWRIGHT_BROWSERS_PATH=str(tmp_path))
    with pytest.raises(ToolError, match="apt install chromium"):
        await use(browser_navigate, url=site.url)
