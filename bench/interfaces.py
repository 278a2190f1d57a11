"""Commands and tools through each way in, at a usual size and at ten times it.

`python -m bench.interfaces [commands] [tools]`. Growth above 10 is faster than the job's.
"""

import contextlib
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time

from bench.measure import heading
from bench.rig.console import MARK
from bench.rig.model import DONE, check_results, prose
from bench.rig.rows import growth_row
from bench.rig.stage import Stage, console_of, time_command
from core.terminal.commands import COMMANDS
from tests.scripted_api import Reply, call

SCALES = (1, 10)
WORKERS, CONVERSATIONS, TURNS, TASKS, REPLY = 3, 20, 20, 60, 2000  # The usual size.
NEED_HARDWARE_OR_PEOPLE = {"/cp", "/login", "/voice", "/listen"}
REPEATS = 3

# Each line, and something in its output that shows that it worked. Those that change the
# conversation come last.
LINES = {
    "/help": "Ctrl-D quits",
    "/tools": "fleet_review",
    "/workers": "Encrypted",
    "/model": "in use",
    "/cost": "Tokens out",
    "/export": "Wrote",
    "/tasks": "State",
    "/audit {finished}": "Detail",
    "/watch {finished}": MARK,
    "/wait {finished}": MARK,
    "/inbox": "No open questions",
    "/think Report": MARK,
    "/dagent Report": MARK,
    "/send all Report": MARK,
    "/ask all Report": MARK,
    "/sh all printf '\\316\\251'": MARK,
    "/review w0 w1,w2 Report": "pproved",
    "/bg w0 Linger": "background",
    "/cancel {latest}": "ancelled",
    "/compact": "ompacted",
    "/clear": "New conversation",
    "/resume {conversation}": "Resumed",
    "/delete {oldest}": "Deleted",
    "/exit": "",
}
IDS = {
    "finished": "SELECT id FROM tasks WHERE state = 'done' ORDER BY rowid LIMIT 1",
    "latest": "SELECT id FROM tasks ORDER BY rowid DESC LIMIT 1",
    "oldest": "SELECT id FROM conversations ORDER BY created LIMIT 1",
    "conversation": "SELECT conversation FROM tasks ORDER BY rowid LIMIT 1",
}


def ids(program):
    with contextlib.closing(sqlite3.connect(program.database)) as db:
        return {name: db.execute(sql).fetchone()[0] for name, sql in IDS.items()}


def worker_reply(request):
    lingers = request.user_text.endswith("Linger")
    return Reply(f"{DONE}\nVERDICT: APPROVE", first_delay=600 if lingers else 0)


def used_router(stage, servers, scale):
    """A router whose history and ledger come from lines piped into it."""
    program = stage.router(servers)
    lines = [
        *["Hello", "/clear"] * CONVERSATIONS * scale,
        *["Report"] * TURNS * scale,
        *["/send all Report"] * (TASKS // WORKERS),
    ]
    subprocess.run(
        program.argv, input="\n".join(lines), env=program.env, cwd=program.home,
        text=True, capture_output=True, check=True,
    )  # fmt: skip
    return program


def commands_in_repl(program):
    with console_of(program, "--resume", ids(program)["conversation"]) as console:
        console.ready()
        for line, expected in LINES.items():
            if expected:
                yield console.time_line(line.format(**ids(program)), expected)
                console.settle()
            else:
                entered = console.enter(line)
                assert console.process.wait() == 0
                yield time.monotonic() - entered


def commands_headless(program):
    for line, expected in LINES.items():
        known = ids(program)
        argv = [*program.argv, "--resume", known["conversation"], "-p", line.format(**known)]
        yield time_command(argv, program.env, program.home, expected)


def commands(stage, workers):
    untimed = set(COMMANDS) - NEED_HARDWARE_OR_PEOPLE - {line.split()[0] for line in LINES}
    assert not untimed, f"LINES lacks {untimed}"
    stage.model.otherwise = lambda request: prose(REPLY) + DONE
    ways = {"the REPL": commands_in_repl, "`-p`, with start-up": commands_headless}
    times = {way: [] for way in ways}
    for worker in workers:
        worker.model.otherwise = worker_reply
    for scale in SCALES:
        # Each process stands for several machines: thirty would measure only this one's cores.
        servers = [workers[n % WORKERS].server(f"w{n}") for n in range(WORKERS * scale)]
        used = used_router(stage, servers, scale)
        for way, run in ways.items():
            program = stage.router(servers)
            shutil.copytree(used.home, program.home, dirs_exist_ok=True)
            times[way].append(list(run(program)))
    size = f"{WORKERS} workers, {CONVERSATIONS} conversations, {TURNS} turns, {TASKS} tasks"
    for way, (usual, larger) in times.items():
        heading(f"Commands through {way} ({size})")
        for line, *seconds in zip(LINES, usual, larger, strict=True):
            growth_row(f"`{line.split()[0]}`", *seconds)


def jobs(folder, scale):
    """Each job's replies, and what the result of its call must hold."""
    lines = 20_000 * scale
    table = folder / f"table-{scale}.csv"
    table.write_text("id,name\n" + "".join(f"{n},name {n % 97}\n" for n in range(lines)))
    new_file = {"path": str(folder / "new.txt"), "file_text": prose(20_000 * scale)}
    query = f"SELECT count(*) FROM (SELECT DISTINCT * FROM '{table}')"
    editor = "str_replace_based_edit_tool"
    calls = {
        "`bash`, 20,000 lines of output": ("bash", {"command": f"seq {lines}"}, str(lines)),
        "Editor, create 20 KB": (editor, {"command": "create", **new_file}, "new.txt"),
        "Editor, view 20,000 lines": (editor, {"command": "view", "path": str(table)}, "id,name"),
        "`sql_query`, 20,000 rows": ("sql_query", {"query": query}, str(lines)),
    }
    return {
        name: ([Reply(call(tool, arguments)), DONE], expected)
        for name, (tool, arguments, expected) in calls.items()
    } | {"A reply of 20 KB": ([prose(20_000 * scale) + DONE], None)}


def tools(stage, workers):
    worker = workers[0]
    alone, with_worker = stage.router(), stage.router([worker.server("box")])
    small, large = (jobs(stage.folder, scale) for scale in SCALES)

    def typed(console, line):
        console.time_line("/clear", "New conversation")
        return console.time_line(line)

    def measure(model, run, job, repeats):
        (replies, expected), times = job, []
        for _ in range(repeats):
            (stage.folder / "new.txt").unlink(missing_ok=True)
            play = model.play(*replies)
            times.append(run())
            if expected:
                check_results(play.wait()[-1], expected)
        return statistics.median(times)

    def headless():
        return time_command([*alone.argv, "-p", "Go"], alone.env, alone.home, MARK)

    with console_of(alone) as here, console_of(with_worker) as there:
        ways = {
            "the REPL": (stage.model, lambda: typed(here, "Go"), REPEATS),
            "`-p`, with start-up": (stage.model, headless, 1),
            "a worker, by `/send`": (worker.model, lambda: typed(there, "/send box Go"), REPEATS),
        }
        here.ready()
        there.ready()
        for way, (model, run, repeats) in ways.items():
            heading(f"Tools through {way}")
            for name in small:
                growth_row(
                    name, *(measure(model, run, size[name], repeats) for size in (small, large))
                )


def main():
    parts = {"commands": commands, "tools": tools}
    if set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    with Stage() as stage:
        workers = stage.real_workers(WORKERS)
        for name in sys.argv[1:] or parts:
            parts[name](stage, workers)


if __name__ == "__main__":
    main()
