"""Handing a task to a real worker, and getting it back: `python -m bench.delegation`."""

import statistics
import time

from bench.measure import heading, row
from bench.rig import processes
from bench.rig.console import MARK
from bench.rig.model import DONE, check_results
from bench.rig.rows import median_row
from bench.rig.stage import Stage, console_of
from tests.scripted_api import Reply, call
from tests.support.servers import cuttable_proxy

DELEGATE = Reply(call("box__delegate", {"task": "Report"}))
DELEGATIONS = 30
OUTAGES = (0.5, 3.1, 5.5, 8.2)  # Seconds, chosen to end at different points between two retries.


def overhead(stage, console, worker):
    """All of a delegation but the worker's model: there, and back to the router's model."""
    ours = stage.model.play(*[DELEGATE] * DELEGATIONS, DONE)
    theirs = worker.model.play(*["finished"] * DELEGATIONS)
    console.time_line("Go")
    requests, there, back = ours.wait(), [], []
    for before, inner, after in zip(requests[:-1], theirs.wait(), requests[1:], strict=True):
        check_results(after, "finished")
        there.append(inner.received_at - before.finished_at)
        back.append(after.received_at - inner.finished_at)
    totals = [sum(legs) for legs in zip(there, back, strict=True)]
    row("A worker's first delegation", totals[0] * 1000, "ms")
    median_row("A delegation's overhead", totals[1:], "target 25 ms")
    row("Of that, the way there", statistics.median(there[1:]) * 1000, "ms")


def finished_task_seen(console, worker):
    delays = []
    for index in range(7):
        # At uneven times, so as not to fall into step with any timer in the router.
        play = worker.model.play(Reply(DONE, first_delay=0.3 + index * 0.037))
        shown = console.shown(MARK, console.enter("/bg box Report"))
        delays.append(shown - play.wait()[0].finished_at)
    median_row("A background task's end, until it is on the screen", delays, "target 100 ms")


def reattachment(stage, console, worker, relay, outage):
    """The task ends while the link is cut."""
    ours = stage.model.play(DELEGATE, DONE)
    theirs = worker.model.play(Reply("finished", first_delay=outage / 2))
    entered = console.enter("Go")
    theirs.wait()
    relay.cut()
    time.sleep(outage)
    restored = time.monotonic()
    relay.restore()
    console.shown(MARK, entered)
    with_result = ours.wait()[1]
    check_results(with_result, "finished")
    seconds = with_result.received_at - restored
    row(
        f"From the end of a {outage} s outage to the result",
        seconds * 1000,
        "ms",
        "target 2,000 ms",
    )


def idle_memory(worker, when):
    processes.settle(worker.process.pid)
    megabytes = processes.peak_memory_mb(worker.process.pid)
    row(f"An idle worker's peak memory, {when}", megabytes, "MB", "target 150 MB")


def main():
    with Stage() as stage:
        [worker] = stage.real_workers(1)
        heading("Delegation on loopback")
        idle_memory(worker, "newly started")
        with console_of(stage.router([worker.server("box")])) as console:
            console.ready()
            overhead(stage, console, worker)
            finished_task_seen(console, worker)
        with cuttable_proxy(worker.port) as relay:
            server = worker.server("box", url=f"http://127.0.0.1:{relay.port}/mcp")
            with console_of(stage.router([server])) as console:
                console.ready()
                for outage in OUTAGES:
                    reattachment(stage, console, worker, relay, outage)
        idle_memory(worker, "after all that")


if __name__ == "__main__":
    main()
