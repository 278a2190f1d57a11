"""python -m bench.soak [STEPS] [SEED]: a long conversation over a hostile network. Needs root.

The router runs here, inside a network namespace of its own, and each worker in another. Links
go down, drop packets in silence and come back; workers are killed; turns are cancelled.
"""

import asyncio
import contextlib
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from bench.measure import heading, row
from core import events
from tests.scripted_api import Reply, ScriptedApi, call
from tests.support.driver import Driver, obedient
from tests.support.environment import isolated_environment
from tests.support.programs import TOKEN, WORKER, write_config
from tests.support.waiting import is_running, until, wait_for

WORKERS = 3
LONGEST_RUN = 1500


def ip(command, pid=None):
    subprocess.run(
        [*(["nsenter", "-n", "-t", str(pid)] if pid else []), "ip", *command.split()], check=True
    )


class Model:
    """A scripted API in a process of its own, so that its memory is not taken for the router's."""

    def __init__(self, launcher, *script):
        argv = [*launcher, sys.executable, "-m", "bench.soak", "--model", *map(str, script)]
        self._process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self.url, self.pid = self._process.stdout.readline().strip(), self._process.pid

    def stop(self):
        """How many requests it rejected, overflows aside."""
        return int(self._process.communicate()[0])


class Machine:
    """A namespace that outlives its worker, joined to ours by a veth pair."""

    def __init__(self, number, folder):
        self.name, self._link = f"m{number}", f"soak{number}"
        self._home, self._net = folder / self.name, f"10.99.{number}"
        # The worker's model runs in the namespace too, so that only the router's link is cut.
        self._model = Model(["unshare", "--net"])
        pid = self._model.pid
        ip(f"link add {self._link} type veth peer name eth0 netns {pid}")
        for command in (f"addr add {self._net}.1/24 dev {self._link}", f"link set {self._link} up"):
            ip(command)
        for command in (f"addr add {self._net}.2/24 dev eth0", "link set eth0 up"):
            ip(command, pid)
        self.server = {
            "name": self.name,
            "url": f"http://{self._net}.2:8765/mcp",
            "token_env": "WORKER_TOKEN",
        }
        self.start()

    def start(self):
        flags = ["--transport", "streamable-http", "--host", f"{self._net}.2", "--allow-plaintext"]
        env = isolated_environment(self._home, self._model.url) | {"RESEARCHMESH_MCP_TOKEN": TOKEN}
        argv = ["nsenter", "-n", "-t", str(self._model.pid), *WORKER, *flags]
        self.process = subprocess.Popen(argv, env=env, cwd=self._home, stderr=subprocess.DEVNULL)

    async def suffer(self, fault, seconds):
        if fault == "restart":
            self.process.kill()
            self.process.wait()
            return self.start()
        harm, cure, pid = {
            "partition": (f"link set {self._link} down", f"link set {self._link} up", None),
            "silent drop": (
                f"route add blackhole {self._net}.1",
                f"route del blackhole {self._net}.1",
                self._model.pid,
            ),
        }[fault]
        ip(harm, pid)
        try:
            return await asyncio.sleep(seconds)
        finally:
            ip(cure, pid)

    def stop(self):
        self.process.terminate()
        self.process.wait()
        return self._model.stop()


class Soak:
    def __init__(self, folder, seed):
        self.random, self.effects, self.counts = random.Random(seed), folder / "effects", Counter()
        self.effects.touch()
        self.machines = [Machine(number, folder) for number in range(WORKERS)]

    async def trouble(self):
        while True:
            await asyncio.sleep(self.random.uniform(2, 8))
            self.counts[fault := self.random.choice(["partition", "silent drop", "restart"])] += 1
            await self.random.choice(self.machines).suffer(
                fault, self.random.choice([0.5, 2, 2, 17])
            )

    async def converse(self, driver, steps):
        me, samples = psutil.Process(), []
        trouble, deadline = asyncio.create_task(self.trouble()), time.monotonic() + LONGEST_RUN
        while self.counts["steps"] < steps and time.monotonic() < deadline:
            turn = driver.begin("go on")
            await asyncio.sleep(0)
            if self.random.random() < 0.3:
                await asyncio.wait([turn], timeout=self.random.uniform(0, 0.3))
                self.counts["Ctrl-C"] += turn.cancel()
            if await turn == 1:
                self.counts[f"failed: {driver.of(events.TurnEnded)[-1].reason}"] += 1
            self.counts["compactions"] += sum(
                text.startswith("Compacted") for text in driver.notices
            )
            self.counts["steps"] += len(driver.of(events.ReplyEnded))
            driver.events.clear()
            samples.append((me.memory_info().rss / 1e6, me.num_fds()))
        trouble.cancel()
        await asyncio.wait([trouble])
        await until(lambda: not driver.router.ledger.open_tasks(), 120)
        return samples

    def check(self, tasks):
        runs = Counter(self.effects.read_text().split())
        states = {task.arguments["task"].split()[2]: task.state for task in tasks}
        self.counts.update(f"tasks {state}" for state in states.values())
        # Cancelled and interrupted tasks may or may not have reached their side effect.
        expected = {"done": (1,), "never_sent": (0,), "cancelled": (0, 1), "interrupted": (0, 1)}
        lost = sum(runs[number] not in expected.get(state, ()) for number, state in states.items())
        return {
            "lost": lost + len(runs.keys() - states.keys()),
            "run twice": sum(n > 1 for n in runs.values()),
        }


async def soak(folder, steps, seed):
    trial = Soak(folder, seed)
    model = Model([], seed, trial.effects)
    environment = isolated_environment(folder / "router", model.url) | {"WORKER_TOKEN": TOKEN}
    os.environ.clear()
    os.environ.update(environment)
    servers = [machine.server for machine in trial.machines]
    driver = Driver(write_config(folder / "config.toml", servers, router={"max_steps": 500}))
    try:
        await until(lambda: all(w.link for w in driver.router.fleet.roster.workers.values()))
        samples = await trial.converse(driver, steps)
        faults = trial.check(driver.tasks)
    finally:
        children = psutil.Process().children(recursive=True)
        await driver.close()
        rejected = sum(part.stop() for part in [model, *trial.machines])
    with contextlib.suppress(AssertionError):
        wait_for(lambda: not any(is_running(child.pid) for child in children), 5)
    faults["processes left"] = sum(is_running(child.pid) for child in children)
    faults["rejected requests, overflows aside"] = rejected
    faults["failed turns"] = sum(n for name, n in trial.counts.items() if name.startswith("failed"))
    heading("Soak")
    for name, value in [*sorted(trial.counts.items()), *faults.items()]:
        row(name, value, "")
    for name, (memory, descriptors) in {
        "a fifth of the way": samples[len(samples) // 5],
        "the end": samples[-1],
    }.items():
        row(f"memory at {name}", memory, "MB", f"{descriptors} descriptors")
    return int(any(faults.values()))


def routers_model(seed, effects):
    chance, numbers = random.Random(seed), itertools.count()

    def respond(request):
        if not request.tool_names:
            return Reply("A summary.")
        if request.results and chance.random() < 0.1:
            return Reply("done")
        calls = [
            call(f"m{machine}__delegate", {"task": f"$ echo {next(numbers)} >> {effects}"})
            for machine in chance.sample(range(WORKERS), chance.choice([0, 0, 1, 2]))
        ]
        fault = chance.choice([None] * 60 + ["cut", "overloaded"])
        return Reply(call("bash", {"command": "true"}), *calls, fault=fault)

    return respond


def serve_model(script):
    ip("link set lo up")
    with ScriptedApi(context_window=40_000 if script else None) as api:
        api.respond, api.keep_requests = routers_model(*script) if script else obedient, False
        print(api.url, flush=True)
        sys.stdin.read()
        print(sum("too long" not in rejection for rejection in api.rejections))


def main(arguments):
    if arguments[:1] == ["--model"]:
        return serve_model(arguments[1:])
    if arguments[:1] != ["--inside"]:
        os.execvp(
            "unshare",
            ["unshare", "--net", sys.executable, "-m", "bench.soak", "--inside", *arguments],
        )
    ip("link set lo up")
    steps, seed = (int(value) for value in [*arguments[1:], *(5000, 1)[len(arguments) - 1 :]])
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(soak(Path(folder), steps, seed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
