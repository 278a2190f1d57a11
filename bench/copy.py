"""Copies between a router and real workers on loopback, beside scp: python -m bench.copy [MB]"""

import asyncio
import filecmp
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from bench.measure import extra_memory, heading, row
from tests.support.environment import isolated_environment
from tests.support.fixtures import Driver
from tests.support.programs import TOKEN, WORKER, WorkerProgram, write_config
from tests.support.servers import cuttable_proxy, sshd

NO_API = "http://127.0.0.1:9"  # A copy asks no model.
SMALL_FILES = 10_000


def scp_seconds(server, source, target):
    *options, host = ["-P" if word == "-p" else word for word in server.ssh_arguments]
    start = time.perf_counter()
    subprocess.run(["scp", "-qrp", *options, source, f"{host}:{target}"], check=True)
    return time.perf_counter() - start


def check_and_remove(source, target):
    if source.is_dir():
        subprocess.run(["diff", "-r", source, target], check=True)
        shutil.rmtree(target)
    else:
        assert filecmp.cmp(source, target, shallow=False)
        target.unlink()


def make_sources(folder, megabytes):
    with (folder / "large").open("wb") as file:
        for _ in range(megabytes):
            file.write(os.urandom(10**6))
    for number in range(SMALL_FILES):
        path = folder / "small" / str(number // 100) / str(number)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(1000))
    os.sync()
    return folder / "large", folder / "small"


async def measure(folder, megabytes, router, worker, relay, ssh):
    large, small = make_sources(folder, megabytes)
    target, processes = folder / "target", [psutil.Process(), psutil.Process(worker.process.pid)]

    async def timed(origin, source, to):
        """Seconds, then CPU seconds and extra memory for the router and the HTTP worker."""
        before, start = [sum(p.cpu_times()[:2]) for p in processes], time.perf_counter()
        with extra_memory() as ours, extra_memory(worker.process.pid) as theirs:
            await router.output(f"/cp {origin}{source} {to}{target}")
        seconds = time.perf_counter() - start
        cpu = [sum(p.cpu_times()[:2]) - was for p, was in zip(processes, before, strict=True)]
        check_and_remove(source, target)
        return seconds, cpu, (ours["mb"], theirs["mb"])

    await router.output("/sh all true")
    heading(f"Copying {megabytes:,} MB")
    scp = f"scp: {megabytes / scp_seconds(ssh, large, target):,.0f} MB/s"
    check_and_remove(large, target)
    for name, origin, to in [
        ("To a worker, HTTP", "", "http:"),
        ("From a worker, HTTP", "http:", ""),
        ("Between two workers, HTTP", "http:", "other:"),
        ("To a worker, stdio", "", "stdio:"),
        ("From a worker, stdio", "stdio:", ""),
    ]:
        seconds, cpu, memory = await timed(origin, large, to)
        row(name, megabytes / seconds, "MB/s", scp)
        watched = "http:" in (origin, to)
        row("… router's CPU", cpu[0], "s", f"worker: {cpu[1]:.2f} s" * watched)
        row("… router's extra memory", memory[0], "MB", f"worker: {memory[1]:.0f} MB" * watched)

    relay.cut_after(bytes_to_server=megabytes * 10**6 * 2 // 3)  # Half, in base64.
    cut = asyncio.create_task(timed("", large, "relayed:"))
    while not (router.tasks and "waiting for" in router.tasks[-1].status):
        assert not cut.done()
        await asyncio.sleep(0.05)
    relay.restore()
    row("Cut halfway, resumed and compared", (await cut)[0], "s", "through a relay")

    heading(f"Copying {SMALL_FILES:,} files of 1 kB")
    scp = f"scp: {scp_seconds(ssh, small, target):.2f} s"
    check_and_remove(small, target)
    row("To a worker", (await timed("", small, "http:"))[0], "s", scp)
    row("From a worker", (await timed("http:", small, ""))[0], "s", scp)


async def main(folder, megabytes):
    os.environ.update(isolated_environment(folder / "router", NO_API), WORKER_TOKEN=TOKEN)
    with (
        WorkerProgram(folder / "http", NO_API) as worker,
        WorkerProgram(folder / "other", NO_API) as other,
        cuttable_proxy(worker.port) as relay,
        sshd(folder / "sshd") as ssh,
    ):
        servers = [
            worker.server("http"),
            other.server("other"),
            worker.server("relayed", url=f"http://127.0.0.1:{relay.port}/mcp"),
            {"name": "stdio", "command": WORKER},
        ]
        router = Driver(write_config(folder / "config.toml", servers))
        try:
            await measure(folder, megabytes, router, worker, relay, ssh)
        finally:
            await router.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        asyncio.run(main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 1000))
