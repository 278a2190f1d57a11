"""python -m bench.faults [COUNT] [SEED]: delegations under seeded faults, counted by side effects.

Each round, a real router process sends a batch of delegations to two real workers through relays,
and one fault strikes after a random number of them have started.
"""

import contextlib
import json
import random
import sqlite3
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bench.measure import heading, row
from tests.scripted_api import Reply, ScriptedApi, call
from tests.support.driver import obedient
from tests.support.programs import RouterProgram, WorkerProgram
from tests.support.servers import cuttable_proxy
from tests.support.waiting import wait_for

BATCH = 10
FAULTS = (
    "router killed",
    "request cut",
    "acknowledgement cut",
    "link cut",
    "worker killed",
    "worker stopped",
)


class Trial:
    def __init__(self, folder, stack, seed):
        self.random = random.Random(seed)
        self.effects = folder / "effects"
        self.effects.touch()
        self.api, worker_api = (
            stack.enter_context(ScriptedApi()),
            stack.enter_context(ScriptedApi()),
        )
        self.api.respond, worker_api.respond = lambda request: Reply("noted"), obedient
        self.apis = [self.api, worker_api]
        self.workers = [
            stack.enter_context(WorkerProgram(folder / f"w{n}", worker_api.url)) for n in range(2)
        ]
        self.relays = [stack.enter_context(cuttable_proxy(worker.port)) for worker in self.workers]
        servers = [
            worker.server(f"w{n}", url=f"http://127.0.0.1:{relay.port}/mcp")
            for n, (worker, relay) in enumerate(zip(self.workers, self.relays, strict=True))
        ]
        self.router = RouterProgram(folder / "router", self.api.url, servers)
        self.router.run("-p", "begin")
        self.numbers = iter(range(10**9))

    def runs(self):
        return self.effects.read_text().split()

    def query(self, sql):
        with contextlib.closing(sqlite3.connect(self.router.database)) as db:
            return db.execute(sql).fetchall()

    def sent(self):
        return self.query("SELECT count(*) FROM tasks WHERE state != 'never_sent'")[0][0]

    def round(self, fault):
        calls = [
            call(
                f"w{i % 2}__delegate",
                {
                    "task": f"$ echo {n} >> {self.effects}; sleep 0.0{self.random.randrange(10)}; echo result-$(({n}))."
                },
            )
            for i, n in zip(range(BATCH), self.numbers, strict=False)
        ]
        self.api.script(Reply(*calls))
        strike_at = len(self.runs()) + self.random.randint(1, BATCH - 4)
        victim = self.random.randrange(2)
        with self.router.started("--continue", "-p", "go") as process:
            wait_for(lambda: len(self.runs()) >= strike_at or process.poll() is not None, 90)
            self.strike(fault, process, self.workers[victim], self.relays[victim])
            process.communicate(timeout=90)
        if self.query("SELECT 1 FROM tasks WHERE NOT ended"):
            self.router.run("-p", "/wait")

    def strike(self, fault, process, worker, relay):
        if fault == "router killed":
            process.kill()
        elif fault.startswith("worker"):
            (worker.kill if fault == "worker killed" else worker.stop)()
            worker.start()
        else:
            losses = self.link_losses()
            if fault == "link cut":
                relay.cut()
            else:
                direction = "bytes_to_server" if fault == "request cut" else "bytes_to_client"
                relay.cut_after(**{direction: self.random.randint(1, 1500)})
            wait_for(lambda: self.link_losses() > losses or process.poll() is not None, 90)
            relay.cut()
            relay.restore()

    def link_losses(self):
        return self.query("SELECT count(*) FROM audit WHERE kind = 'link'")[0][0]

    def verdict(self):
        self.router.run("--continue", "-p", "anything left?")
        runs, counts = Counter(self.runs()), Counter()
        told = "".join(
            text
            for (text,) in self.query(
                "SELECT content FROM messages WHERE kind IN ('results', 'note')"
            )
        )
        recorded = set()
        for arguments, state in self.query("SELECT arguments, state FROM tasks"):
            recorded.add(number := json.loads(arguments)["task"].split()[2])
            counts[state] += 1
            if state == "done":
                counts["lost"] += runs[number] == 0 or f"result-{number}." not in told
                counts["told twice"] += told.count(f"result-{number}.") > 1
            elif state == "never_sent":
                counts["lost"] += runs[number] > 0
            elif state != "interrupted":
                counts["lost"] += 1
        counts["lost"] += len(set(runs) - recorded)
        counts["run twice"] = sum(count > 1 for count in runs.values())
        counts["rejected requests"] = sum(len(api.rejections) for api in self.apis)
        counts["links lost before the acknowledgement"] = self.query(
            """SELECT count(*) FROM audit a WHERE kind = 'link' AND NOT EXISTS (SELECT 1 FROM audit
               WHERE team = a.team AND id < a.id AND kind = 'state' AND text = 'working')"""
        )[0][0]
        return counts


def run_trial(folder, count, seed):
    with contextlib.ExitStack() as stack:
        trial, faults = Trial(folder, stack, seed), Counter()
        while trial.sent() < count:
            fault = FAULTS[faults.total() % len(FAULTS)]
            faults[fault] += 1
            trial.round(fault)
        return trial.verdict(), faults


def main(count=500, seed=1):
    with tempfile.TemporaryDirectory() as folder:
        counts, faults = run_trial(Path(folder), int(count), int(seed))
    heading("Delegations under faults")
    for name, value in [*faults.items(), *sorted(counts.items())]:
        row(name, value, "")
    return int(
        any(counts[name] for name in ("lost", "run twice", "told twice", "rejected requests"))
    )


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
