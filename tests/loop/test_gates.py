"""smoke_test.py, and e2e_test.py's logic against the scripted API."""

import subprocess
import sys

import e2e_test
from tests.scripted_api import HttpError, Reply, call, thinking
from tests.support.environment import ROOT

# Users run it after installing requirements.txt alone.
WITHOUT_DEV_TOOLS = """
import os, runpy, sys
sys.path.insert(0, os.getcwd())
sys.modules.update(dict.fromkeys(["pytest", "pyte", "hypothesis"]))
runpy.run_path("smoke_test.py", run_name="__main__")
"""


def hello(worker):
    return call(f"{worker}__delegate", {"task": "say hello"})


def test_the_smoke_test_passes_with_no_key_and_no_development_tools(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    command = [sys.executable, "-c", WITHOUT_DEV_TOOLS]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, ""), run.stdout
    assert [line[:2] for line in run.stdout.splitlines()] == ["ok"] * 6


def test_e2e_without_a_key_says_so_and_fails(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert "export ANTHROPIC_API_KEY" in e2e_test.main()


def test_e2e_passes_when_the_api_behaves_as_documented(api, rejections, capsys):
    both, thought = Reply(hello("alpha"), hello("beta")), Reply(thinking("Hm."), "Ten.")
    api.script(both, "Both did.", thought, Reply(hello("beta")), "It did.")
    assert e2e_test.main() == 0, capsys.readouterr().out
    assert rejections() == ["tools: Tool names must be unique."]


def test_e2e_fails_on_each_thing_that_it_asks(api, capsys):
    api.strict = False
    no_tool = HttpError(400, "invalid_request_error", "tools.0: not known")
    no_effort = HttpError(400, "invalid_request_error", "output_config: not known")
    stale = HttpError(400, "invalid_request_error", "bound to a different conversation")
    api.script("Fine.", no_tool, Reply(hello("alpha")), "One.", no_effort, "Ten.", stale, "Done.")
    assert e2e_test.main() == 1
    assert capsys.readouterr().out.count("FAIL") == 6
