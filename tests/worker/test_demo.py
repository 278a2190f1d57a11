"""The demo, as a new user runs it."""

import os
import subprocess
import sys

import psutil

from tests.support.environment import ROOT
from tests.worker.demo_picture import record

WITHOUT_TEST_PACKAGES = (
    "import runpy, sys; sys.modules.update(pytest=None, pyte=None, hypothesis=None);"
    "runpy.run_module('demo', run_name='__main__')"
)


def test_piped_it_recovers_the_result_and_leaves_nothing_behind(home, tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path), "XDG_STATE_HOME": str(home / "state")}
    del env["ANTHROPIC_API_KEY"]
    argv = [sys.executable, "-c", WITHOUT_TEST_PACKAGES]
    printed = subprocess.check_output(argv, env=env, cwd=ROOT, text=True, timeout=100)
    assert "scripted" in printed.splitlines()[0] and "78498 primes" in printed
    assert [*home.iterdir(), *tmp_path.iterdir()] == []
    folders = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
    assert not any(folder.startswith(str(tmp_path)) for folder in folders)


def test_on_a_terminal_it_shows_the_repl():
    during, after = (
        "\n".join("".join(cell.data for cell in row) for row in rows) for rows in record().values()
    )
    assert "link lost" in during and "78498 primes" in after
    assert str(ROOT) not in during + after and "researchmesh-demo" not in during + after
