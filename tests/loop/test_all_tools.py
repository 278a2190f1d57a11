"""The 22 local tools: what is offered, and that each works through the real loop."""

import json
import os
import subprocess
import sys
import tomllib

import pytest

from core import events
from core.local_tools import local_tools
from tests.loop.rig import bash, images, png
from tests.scripted_api import (
    Reply,
    call,
    computer_call,
    fetch_result,
    search_result,
    server_call,
)
from tests.support.audio import sound_server
from tests.support.desktop import x_server
from tests.support.environment import ROOT
from tests.support.model_server import VISION_ANSWER, ModelServer
from tests.support.pages import need_chromium, web_site
from tests.support.waiting import need

BUILT_IN = {
    "bash": "bash_20250124",
    "str_replace_based_edit_tool": "text_editor_20250728",
    "memory": "memory_20250818",
    "computer": "computer_toolset_20260801",
    "web_search": "web_search_20260318",
    "web_fetch": "web_fetch_20260318",
}
# `*` marks a required parameter and `=` a default. A tool may have more optional ones.
PARAMETERS = {
    "browser_navigate": "url*",
    "browser_links": "contains limit=50",
    "browser_click": "selector*",
    "browser_fill": "selector* value*",
    "browser_extract": "selector* limit=20",
    "browser_back": "",
    "document_convert": "source_path* to* output_dir reference_doc",
    "python": "code* timeout=60 restart",
    "interactive_run": "command* steps timeout=30",
    "config_edit": "path* operation key_path value",
    "sql_query": "query* limit=100",
    "trash": "paths*",
    "text_embeddings": "text* model",
    "vision_query": "image* prompt* model max_tokens",
    "speak": "text* voice",
    "listen": "duration_seconds device",
}
TOOL_PACKAGES = {
    *("playwright", "pyautogui", "Xlib", "mss", "PIL", "jupyter_client", "ipykernel", "zmq"),
    *("duckdb", "ruamel", "jsonpath_ng", "send2trash", "pexpect", "httpx", "numpy", "piper"),
    *("faster_whisper", "sounddevice", "onnxruntime", "charset_normalizer", "mcp"),
}
LIST_IMPORTS = """
import asyncio, pathlib, sys
from core.config import ConfigFile
from core.terminal.session import Session

async def main():
    config = ConfigFile(pathlib.Path.home() / "config.toml")
    session = Session(config, lambda event: None, None, attended=False, resume=None)
    assert await session.execute("Hello.") == 0
    print(*(name.split(".")[0] for name in sys.modules))

asyncio.run(main())
"""


async def test_exactly_the_22_are_offered_with_the_parameters_that_users_rely_on(api, start):
    api.script("Hello.")
    await start().output("Hello.")
    (request,) = api.requests
    assert sorted(request.tool_names) == sorted([*BUILT_IN, *PARAMETERS])
    assert len(request.tools) == 22
    offered = dict(zip(request.tool_names, request.tools, strict=True))
    assert {name: offered[name]["type"] for name in BUILT_IN} == BUILT_IN
    for name, parameters in PARAMETERS.items():
        schema, words = offered[name]["input_schema"], parameters.split()
        assert set(schema.get("required", ())) == {w[:-1] for w in words if w.endswith("*")}, name
        for word in words:
            parameter, _, default = word.rstrip("*").partition("=")
            described = schema["properties"][parameter]
            assert not default or described["default"] == int(default), (name, word)
    steps = json.dumps(offered["interactive_run"]["input_schema"])
    assert all(f'"{field}":' in steps for field in ("expect", "send", "send_env", "secret"))


def test_a_turn_imports_no_tool_package(api):
    api.script("Hello.")
    command = [sys.executable, "-c", LIST_IMPORTS]
    imported = set(subprocess.check_output(command, cwd=ROOT, text=True).split())
    assert "anthropic" in imported
    assert imported & TOOL_PACKAGES == set()


@pytest.fixture
def surroundings(tmp_path):
    need("pandoc")
    need_chromium()
    (tmp_path / "red.png").write_bytes(png(8, 8))
    with x_server((640, 400)) as display, web_site() as site, sound_server() as audio:
        os.environ.update(site.proxy_environment, DISPLAY=display)
        with ModelServer() as models:
            yield site, tomllib.loads(audio.config() + models.config())


async def test_each_tool_works_through_the_loop(api, surroundings, start, tmp_path):
    site, sections = surroundings
    create = {"command": "create", "file_text": "# Tea\n"}
    asks = {
        "command": "read -p 'Name? ' n; echo hi-$n",
        "steps": [{"expect": "Name", "send": "Al"}],
    }
    port = {"path": "app.toml", "operation": "set", "key_path": "port", "value": 81}
    steps = [
        (bash("printf 'n\\n2\\n40\\n' > n.csv; echo 'port = 80' > app.toml; echo $((6*7))"), "42"),
        (call("str_replace_based_edit_tool", create | {"path": "tea.md"}), "tea.md"),
        (call("memory", create | {"path": "/memories/tea.md"}), "/memories/tea.md"),
        (call("browser_navigate", {"url": f"{site.url}/form"}), "New order"),
        (call("browser_links"), "About us"),
        (call("browser_fill", {"selector": "[name=name]", "value": "Oolong"}), ""),
        (call("browser_click", {"selector": "button"}), "Thanks"),
        (call("browser_back"), "Order"),
        (call("browser_extract", {"selector": "h1"}), "New order"),
        (call("document_convert", {"source_path": "tea.md", "to": "docx"}), "tea.docx"),
        (call("python", {"code": "2 ** 10"}), "1024"),
        (call("interactive_run", asks), "hi-Al"),
        (call("config_edit", port), "port = 81"),
        (call("sql_query", {"query": "SELECT sum(n) FROM 'n.csv'"}), "42"),
        (call("trash", {"paths": ["n.csv"]}), "n.csv"),
        (call("text_embeddings", {"text": "banana"}), "5"),
        (call("vision_query", {"image": "red.png", "prompt": "What?"}), VISION_ANSWER),
        (call("speak", {"text": "Hi."}), "Spoke for"),
        (call("listen", {"duration_seconds": 0.2}), "No speech was heard"),
        (computer_call("screenshot"), ""),
    ]
    web = Reply(
        server_call("web_search", {"query": "tea"}, "s"),
        search_result("s", [("Tea", "https://tea.example")]),
        server_call("web_fetch", {"url": "https://tea.example"}, "f"),
        fetch_result("f", "https://tea.example", "Hot."),
        "Done.",
    )
    router = start(**sections)
    api.script(*(Reply(block) for block, _ in steps), web)
    assert await router.output("Try everything.") == "Done."
    for request, (_, expected) in zip(api.requests[1:], steps, strict=True):
        assert not request.results[0].get("is_error"), request.result_texts
        assert expected in request.result_texts[0]
    assert {e.tool for e in router.of(events.CallStarted)} == {t.name for t in local_tools()}
    assert len(images(api.requests[-1])) == 1
    assert b"Oolong" in site.posted[0]
    assert (tmp_path / "tea.docx").read_bytes().startswith(b"PK")
    assert (tmp_path / "app.toml").read_text() == "port = 81\n"
    assert not (tmp_path / "n.csv").exists()
    assert list(router.of(events.Sources)[0].titles_by_url) == ["https://tea.example"]
