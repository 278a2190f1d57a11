"""Runs the demo in a temporary folder, which is also every program's home."""

import contextlib
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pexpect
import tomlkit

from demo.story import CUT, FAILED, LAST_WORDS, PROMPT, WORK, Story
from tests.scripted_api import ScriptedApi
from tests.support.environment import ROOT, isolated_environment
from tests.support.relay import Relay

LABEL = "Demo: the model is scripted; the router and three workers are real processes."
TOKEN_VARIABLE = "RESEARCHMESH_MCP_TOKEN"


def start_worker(stack, home, env):
    argv = [sys.executable, "-m", "worker", "--transport", "streamable-http", "--port", "0"]
    (config := home / "config.toml").touch()  # Or it would read the checkout's.
    argv += ["--config", str(config)]
    pipes = {"stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    worker = stack.enter_context(subprocess.Popen(argv, env=env, cwd=home, text=True, **pipes))
    stack.callback(worker.terminate)
    return worker


def port_of(worker):
    for line in worker.stderr:
        if "serving http" in line:
            return urlsplit(line.split()[-1]).port
        print(line, end="", file=sys.stderr)
    sys.exit("A worker did not start.")


def show_repl(argv, env, home):
    """The real REPL on this terminal, with a thread at its keyboard."""
    columns, rows = shutil.get_terminal_size()
    repl = pexpect.spawn(argv[0], argv[1:], env=env, cwd=home, dimensions=(rows, columns))
    repl.delaybeforesend = 0.015
    shown = bytearray()

    def watch(output):
        shown.extend(output)
        return output

    def wait_until_shown(*words):
        while not any(word.encode() in shown for word in words):
            time.sleep(0.05)
        time.sleep(1)

    def typist():
        wait_until_shown("workers")
        with contextlib.suppress(OSError, ValueError):  # The user may leave first.
            for key in PROMPT + "\r":
                repl.send(key)
            wait_until_shown(LAST_WORDS.split()[-1], FAILED)
            repl.sendeof()

    threading.Thread(target=typist, daemon=True).start()
    with repl:
        repl.interact(escape_character=None, output_filter=watch)


def main():
    print(LABEL, flush=True)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    story = Story()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="researchmesh-demo-")))
        api = stack.enter_context(ScriptedApi())
        api.respond = story.respond
        shared = {TOKEN_VARIABLE: secrets.token_hex(), "PYTHONPATH": str(ROOT), "no_proxy": "*"}
        shared["NO_COLOR"] = os.environ.get("NO_COLOR", "")

        def machine(name):
            return folder / name, isolated_environment(folder / name, api.url) | shared

        workers = {name: start_worker(stack, *machine(name)) for name in WORK}
        ports = {name: port_of(worker) for name, worker in workers.items()}
        story.link = stack.enter_context(contextlib.closing(Relay(ports[CUT])))
        servers = [
            {"name": name, "url": f"http://127.0.0.1:{port}/mcp", "token_env": TOKEN_VARIABLE}
            for name, port in (ports | {CUT: story.link.port}).items()
        ]
        (config := folder / "config.toml").write_text(tomlkit.dumps({"mcp": {"servers": servers}}))
        argv = [sys.executable, str(ROOT / "main.py"), "--config", str(config)]
        home, env = machine("router")
        if sys.stdin.isatty() and sys.stdout.isatty():
            show_repl(argv, env, home)
        else:
            print(f"> {PROMPT}", flush=True)
            subprocess.run([*argv, "-p", PROMPT], env=env, cwd=home, stdin=subprocess.DEVNULL)
    return 0 if story.succeeded else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
