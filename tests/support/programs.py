"""The router and the worker as real processes, for tests, benchmarks and the demo."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import pexpect
import pyte
import tomlkit

from tests.support.environment import ROOT, isolated_environment
from tests.support.waiting import free_port, is_listening, wait_for

TOKEN = "worker-token-for-tests"
ROUTER = [sys.executable, str(ROOT / "main.py")]
WORKER = [
    sys.executable,
    "-c",
    f"import sys; sys.path.insert(0, {str(ROOT)!r}); import worker.__main__",
]


def write_config(path, servers=(), **sections):
    """Replaced in one step, so that a running router never reads half of it."""
    draft = Path(path).with_suffix(".draft")
    mcp = {"servers": list(servers), **sections.pop("mcp", {})}
    draft.write_text(tomlkit.dumps({**sections, "mcp": mcp}))
    return draft.replace(path)


class RouterProgram:
    """`main.py` with a home folder and a config of its own."""

    def __init__(self, home, api_url, servers=(), **sections):
        self.home = Path(home)
        self.env = isolated_environment(home, api_url) | {"WORKER_TOKEN": TOKEN, "TERM": "xterm"}
        self.config = write_config(self.home / "config.toml", servers, **sections)
        self.argv = [*ROUTER, "--config", str(self.config)]
        self.database = self.home / ".local/state/researchmesh-router/router.db"

    def run(self, *arguments, input=""):
        return subprocess.run(
            [*self.argv, *arguments],
            input=input,
            env=self.env,
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=100,
        )

    def events(self, *arguments):
        return [json.loads(line) for line in self.run("--json", *arguments).stdout.splitlines()]

    @contextlib.contextmanager
    def started(self, *arguments):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(
            [*self.argv, *arguments], env=self.env, cwd=self.home, text=True, **pipes
        ) as process:
            try:
                yield process
            finally:
                process.kill()

    def terminal(self, *arguments, columns=80, rows=40):
        return Terminal([*self.argv, *arguments], self.env, self.home, columns, rows)


class WorkerProgram:
    """`researchmesh-worker` over HTTP, which can be killed and started again on the same port."""

    def __init__(self, home, api_url, *flags):
        self.home = Path(home)
        self.port = free_port()
        self.env = isolated_environment(home, api_url) | {"RESEARCHMESH_MCP_TOKEN": TOKEN}
        self.argv = [
            *WORKER,
            "--transport",
            "streamable-http",
            "--port",
            str(self.port),
            *map(str, flags),
        ]
        self.url = f"http://127.0.0.1:{self.port}/mcp"
        self.process = None

    def server(self, name, **settings):
        """Its entry in a router's config."""
        return {"name": name, "url": self.url, "token_env": "WORKER_TOKEN", **settings}

    def start(self, wait=True):
        self.process = subprocess.Popen(
            self.argv, env=self.env, cwd=self.home, stderr=subprocess.DEVNULL
        )
        return self.ready() if wait else self

    def ready(self):
        wait_for(lambda: is_listening(self.port) or self.process.poll() is not None, 60)
        assert self.process.poll() is None, "the worker did not start"
        return self

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        self.process.wait(30)

    def __enter__(self):
        return self.start()

    def __exit__(self, *exception):
        self.stop()


class Terminal:
    """A program on a real pseudo-terminal, and the screen that a user would see."""

    def __init__(self, argv, env, cwd, columns=80, rows=40):
        self.screen = pyte.HistoryScreen(columns, rows, history=5000)
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        self.child = pexpect.spawn(argv[0], argv[1:], env=env, cwd=cwd, dimensions=(rows, columns))
        self.child.delaybeforesend = None

    @property
    def text(self):
        """The scrollback and the screen."""
        columns = range(self.screen.columns)
        above = ["".join(line[x].data for x in columns) for line in self.screen.history.top]
        return "\n".join(line.rstrip() for line in [*above, *self.screen.display]).rstrip()

    def read(self, timeout=0.05):
        with contextlib.suppress(pexpect.TIMEOUT, pexpect.EOF):
            data = self.child.read_nonblocking(65536, timeout)
            self.raw += data
            self._stream.feed(data)

    def until(self, condition, timeout=40):
        deadline = time.monotonic() + timeout
        while not condition():
            assert time.monotonic() < deadline, (
                f"still waiting, with this on the screen:\n{self.text}"
            )
            self.read()

    def shows(self, text):
        self.until(lambda: text in self.text)

    def press(self, keys):
        self.child.send(keys)

    def enter(self, line):
        self.press(line + "\r")

    def exit_code(self):
        self.until(lambda: not self.child.isalive())
        self.read()
        return self.child.exitstatus

    def __enter__(self):
        self.shows(">")
        return self

    def __exit__(self, *exception):
        self.child.terminate(force=True)
        self.child.close()
