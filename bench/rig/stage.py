"""A scratch folder, a scripted model and workers, in a network that has only loopback."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.rig.console import PATIENCE, Console, GaveUp
from bench.rig.model import Model
from core.startup import allow_many_connections
from tests.support.environment import DUMMY_KEY, ROOT
from tests.support.programs import TOKEN, RouterProgram, WorkerProgram
from tests.support.waiting import free_port, is_listening, wait_for


def leave_the_network():
    """Start this command again in a network namespace of its own, unless it is in one."""
    if os.getenv("BENCH_OFFLINE"):
        ip_path = {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
        subprocess.run(["ip", "link", "set", "lo", "up"], env=ip_path, check=True)
        return
    as_root = ["--map-root-user"] if os.geteuid() else []
    sys.stdout.flush()
    command = ["unshare", "--net", *as_root, sys.executable, *sys.orig_argv[1:]]
    os.execvpe("unshare", command, os.environ | {"BENCH_OFFLINE": "1"})


def bare_environment(home, model):
    home.mkdir(parents=True, exist_ok=True)
    return {
        "HOME": str(home),
        "PATH": os.defpath,
        "LANG": "C.UTF-8",
        "SHELL": "/bin/bash",
        "TERM": "xterm-256color",
        "ANTHROPIC_API_KEY": DUMMY_KEY,
        "ANTHROPIC_BASE_URL": model.url,
    }


def console_of(program, *arguments):
    return Console([*program.argv, *arguments], program.env, program.home)


def time_command(argv, env, cwd, expected=""):
    """Seconds from launch to exit."""
    start = time.monotonic()
    done = subprocess.run(
        argv, env=env, cwd=cwd, input="", capture_output=True, text=True, timeout=PATIENCE
    )
    seconds, output = time.monotonic() - start, done.stdout + done.stderr
    assert done.returncode == 0 and expected in output, f"{argv[-1]}: {output[-1000:]}"
    return seconds


class Stage(contextlib.ExitStack):
    def __enter__(self):
        leave_the_network()
        allow_many_connections()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self.model = self.enter_context(Model())
        self._listings = self.folder / "listings"
        self._listings.touch()
        return self

    def router(self, servers=(), home=None, **sections):
        home = home or Path(tempfile.mkdtemp(dir=self.folder))
        program = RouterProgram(home, self.model.url, servers, **sections)
        program.env = bare_environment(home, self.model) | {"WORKER_TOKEN": TOKEN}
        return program

    def real_workers(self, count):
        """`researchmesh-worker` processes, each with a scripted `model` of its own."""
        workers = []
        for _ in range(count):
            model = self.enter_context(Model())
            worker = WorkerProgram(tempfile.mkdtemp(dir=self.folder), model.url)
            worker.env = bare_environment(worker.home, model) | {"RESEARCHMESH_MCP_TOKEN": TOKEN}
            worker.model = model
            self.callback(worker.start(wait=False).stop)
            workers.append(worker)
        return [worker.ready() for worker in workers]

    def servers(self, count, kind="plain"):
        """Config entries, named w0, w1..., for workers of a kind in `worker_server.KINDS`."""
        return [
            {"name": f"w{n}", "url": f"http://127.0.0.1:{self._port}/{kind}/{n}/mcp"}
            for n in range(count)
        ]

    def time_to_connect(self, console, count, timeout=PATIENCE):
        """Seconds from launch until `count` of those workers had sent their tools."""
        while time.monotonic() < console.launched + timeout:
            first = {}
            for line in self._listings.read_text().split("\n")[:-1]:
                path, at = line.split()
                if float(at) > console.launched:
                    first.setdefault(path, float(at))
            if len(first) >= count:
                return max(first.values(), default=console.launched) - console.launched
            time.sleep(0.1)
        raise GaveUp(f"{count} workers to be connected", timeout)

    @functools.cached_property
    def _port(self):
        port = free_port()
        flags = ["--transport", "http", "--port", str(port), "--log", self._listings]
        with open(self.folder / "workers.log", "w") as log:  # Killed clients make it complain.
            command = [sys.executable, "-m", "bench.rig.worker_server", *flags]
            process = self.enter_context(subprocess.Popen(command, cwd=ROOT, stderr=log))
        self.callback(process.kill)
        wait_for(lambda: is_listening(port) or process.poll() is not None, PATIENCE)
        assert process.poll() is None, Path(log.name).read_text()
        return port
