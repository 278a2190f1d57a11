"""One run of each piece of work. A trial gives a figure, or one for each row that it fills."""

import itertools
import json
import statistics
import subprocess
import sys
import threading
import time

from bench.race.contestants import MODEL
from bench.rig import processes
from bench.rig.console import MARK, Console
from bench.rig.model import DONE, check_results, prose
from bench.rig.stage import time_command
from tests.scripted_api import Reply, call, gate, text

CAP = 20  # Seconds, after which a timed wait is given up.
FIRST_WORD_DELAY = 0.12
CALL_SECONDS = 0.25  # To generate one call.
EVEN, UNEVEN = [2] * 8, [4] + [1] * 7  # Seconds for which each worker runs.
STEPS = 70
TYPED = [chr(code) for code in range(0x410, 0x450)]
KEY_INTERVAL = 0.04

BARE_SCRIPT = f"""
import anthropic
request = dict(model={MODEL!r}, max_tokens=1000, messages=[dict(role="user", content="Hello")])
with anthropic.Anthropic().messages.stream(**request) as stream:
    print(stream.get_final_text())
"""


def launch(who, workers):
    with who.console(who.stage.servers(workers, "slow")) as console:
        return console.time_to_prompt(CAP)


def importing_prompt_toolkit(stage):
    script = f"import prompt_toolkit; print({MARK!r})"
    with Console([sys.executable, "-c", script], stage.router().env, stage.folder) as console:
        return console.shown(MARK) - console.launched


def connect(who):
    with who.console(who.stage.servers(8, "slow")) as console:
        return who.stage.time_to_connect(console, 8, CAP)


def typing(who, workers=8):
    """The slowest echo, in ms, of keys typed from the moment that the prompt works."""
    with who.console(who.stage.servers(workers, "slow")) as console:
        console.time_to_prompt()
        delays = []
        for key in TYPED:
            delays.append(console.echo_delay(key))
            time.sleep(KEY_INTERVAL)
        return max(delays) * 1000


def memory(who, workers):
    with who.console(who.stage.servers(workers)) as console:
        _ready(who, console, workers)
        return processes.peak_memory_mb(console.pid)


def first_word(who, separator):
    """From Enter and from the word's arrival, in ms. The reply would take 3 s in all."""
    piece = f"{MARK} It is built.{separator}"
    words = text(piece * 30, 3 - FIRST_WORD_DELAY, chunk=len(piece))
    with who.console() as console:
        console.ready()
        play = who.stage.model.play(Reply(words, first_delay=FIRST_WORD_DELAY))
        entered = console.enter("Report")
        shown = console.shown(MARK, entered)
        return (shown - entered) * 1000, (shown - play.wait()[0].first_text_at) * 1000


def fan_out(who, durations, kind="plain", **settings):
    workers = who.stage.servers(len(durations), kind)
    calls = [
        who.delegate(worker, f"sleep {seconds}", CALL_SECONDS)
        for worker, seconds in zip(workers, durations, strict=True)
    ]
    return _time_calls(who, workers, calls, **settings)


def fan_out_floor(durations):
    return max(CALL_SECONDS * place + seconds for place, seconds in enumerate(durations, 1))


def one_task_on_32(who, kind="plain", **settings):
    workers = who.stage.servers(32, kind)
    calls = who.delegate_to_all(workers, "sleep 2", CALL_SECONDS)
    return _time_calls(who, workers, calls, **settings)


def _time_calls(who, workers, calls, **settings):
    """Seconds from the request that the calls answer to the one that carries their results."""
    with who.console(workers, **settings) as console:
        _ready(who, console, len(workers))
        play = who.stage.model.play(Reply(*calls), DONE)
        console.enter("Go")
        first, second = play.wait(CAP)
        check_results(second, "finished", len(calls))
        return second.received_at - first.received_at


def shell_steps(who):
    return _steps(who, [], call(who.shell_tool, {"command": "true"}), "")


def worker_steps(who):
    workers = who.stage.servers(1)
    return _steps(who, workers, who.delegate(workers[0], "bytes 8000"), "finished")


def _steps(who, workers, step, expected):
    """The median ms from a reply's end to the next request, over steps 1-10 and 60-70."""
    with who.console(workers) as console:
        _ready(who, console, len(workers))
        play = who.stage.model.play(*[Reply(step)] * STEPS, DONE)
        console.enter("Go")
        requests = play.wait()
    gaps = []
    for before, after in itertools.pairwise(requests):
        check_results(after, expected)
        gaps.append((after.received_at - before.finished_at) * 1000)
    return statistics.median(gaps[:10]), statistics.median(gaps[59:])


def headless(who):
    who.stage.model.play(DONE)
    return time_command([*who.command([]), who.headless_flag, "Hello"], who.env, who.cwd, MARK)


def bare_script(stage):
    argv = [sys.executable, "-c", BARE_SCRIPT]
    return time_command(argv, stage.router().env, stage.folder, "Untitled")


def mcp_modules(who):
    """How many of the MCP SDK's modules a headless turn with no workers imports."""
    env = who.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    argv = [*who.command([]), who.headless_flag, "Hello"]
    done = subprocess.run(argv, env=env, cwd=who.cwd, capture_output=True, text=True, check=True)
    packages = [line.split("|")[-1].strip().split(".")[0] for line in done.stderr.splitlines()]
    assert "anthropic" in packages
    return sum(package in ("mcp", "mcp_types") for package in packages)


def first_request(who, workers=()):
    with who.console(workers) as console:
        _ready(who, console, len(workers))
        play = who.stage.model.play(DONE)
        console.enter("Hello")
        return play.wait()[0]


def request_size(who, workers):
    """KB sent, and KB of the tool definitions that the model reads before any search."""
    request = first_request(who, who.stage.servers(workers, "many-tools"))
    loaded = [tool for tool in request.tools if not tool.get("defer_loading")]
    return len(request.raw) / 1000, len(json.dumps(loaded, separators=(",", ":"))) / 1000


def rendering(who):
    """The percentage of a core used at 100 tokens a second, 200 KB into a reply."""
    caught_up, seconds = threading.Event(), 3
    start, rest = text(f"{prose(200_000)}{MARK}\n\n"), text(prose(400 * 5), 5, chunk=4)
    with who.console() as console:
        console.ready()
        who.stage.model.play(Reply(start, gate(caught_up), rest))
        console.time_line("Report")
        console.settle()
        caught_up.set()
        return processes.cpu_share(console.pid, seconds) * 100


def _ready(who, console, workers):
    who.stage.time_to_connect(console, workers)
    console.ready()
