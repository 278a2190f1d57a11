"""Large fleets, on real MCP connections: `python -m bench.fleet`."""

import statistics

from bench.measure import heading, row
from bench.race import trials
from bench.race.contestants import Router
from bench.rig import processes
from bench.rig.model import DONE, check_results
from bench.rig.stage import Stage
from tests.scripted_api import Reply
from tests.support.servers import silent_server
from tests.support.waiting import free_port

FLEET, LOST = 200, 50
IDLE_SECONDS = 10
LATER_TURNS = 9


def thirty_two(router):
    heading("One 2 s task on 32 workers, `max_parallel = 32`")
    seconds = trials.one_task_on_32(router, max_parallel=32)
    row("One `fleet_send`", seconds, "s", "floor 2.25 s; target 2.48 s")
    seconds = trials.fan_out(router, [2] * 32, max_parallel=32)
    row("32 separate calls", seconds, "s", "floor 10 s")


def launch(router):
    heading(f"Launch with {FLEET} HTTP workers")
    pairs = [(trials.launch(router, 0), trials.launch(router, FLEET)) for _ in range(5)]
    alone, among_many = (statistics.median(times) * 1000 for times in zip(*pairs, strict=True))
    row("Prompt", among_many, "ms", f"{alone:.0f} ms with no workers")
    row("Slowest echo of a key while they connect", trials.typing(router, FLEET), "ms")


def turn_ms(router, console, worker):
    """From Enter to the answer, of a turn with one call that takes no time."""
    play = router.stage.model.play(Reply(router.delegate(worker, "sleep 0")), DONE)
    seconds = console.time_line("Go")
    check_results(play.wait()[1], "finished")
    return seconds * 1000


def at_rest_and_in_use(router, title, live, lost=(), usual_turn=None):
    """Returns the median time of the turns after the first."""
    heading(title)
    named = [{"name": f"lost{index}", "url": url} for index, url in enumerate(lost)]
    with router.console([*live, *named]) as console:
        seconds = router.stage.time_to_connect(console, len(live))
        row(f"Launch until {len(live)} are connected", seconds, "s", "target 5 s")
        console.ready()
        row("First turn", turn_ms(router, console, live[0]), "ms")
        later = [turn_ms(router, console, live[0]) for _ in range(LATER_TURNS)]
        usual = f"; {usual_turn:.0f} ms with all up" if usual_turn else ""
        row("Later turns", statistics.median(later), "ms", f"slowest {max(later):.0f} ms{usual}")
        console.settle()
        share = processes.cpu_share(console.pid, IDLE_SECONDS)
        row("Idle CPU", share * 100, "% of a core", "target 2%")
        row("Peak memory", processes.peak_memory_mb(console.pid), "MB", "target 300 MB")
    return statistics.median(later)


def two_hundred(router):
    workers = router.stage.servers(FLEET)
    usual = at_rest_and_in_use(router, f"{FLEET} workers, all up", workers)
    with silent_server() as silent:
        for state, url in {"dead": f"http://127.0.0.1:{free_port()}", "silent": silent.url}.items():
            lost = [f"{url}/{index}" for index in range(LOST)]
            title = f"{FLEET} workers, {LOST} of them {state}"
            at_rest_and_in_use(router, title, workers[:-LOST], lost, usual)


def five_hundred_tools(router):
    heading("500 worker tools")
    (sent_alone, loaded_alone), (sent, loaded) = (trials.request_size(router, n) for n in (0, 10))
    row(
        "Definitions loaded up front",
        loaded,
        "KB",
        f"target 25 KB; {loaded_alone:.0f} KB with none",
    )
    row("First request", sent, "KB", f"{sent_alone:.0f} KB with none")


def main():
    with Stage() as stage:
        router = Router(stage)
        trials.first_request(router)  # A first run fills caches, so it is not timed.
        for part in (thirty_two, launch, two_hundred, five_hundred_tools):
            part(router)


if __name__ == "__main__":
    main()
