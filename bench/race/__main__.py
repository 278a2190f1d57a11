"""Races this product against private copies of Claude Code and fast-agent.

The peers need npm, and Python 3.13 on PATH or in BENCH_PYTHON313, the first time only.
"""

import argparse
import os
import platform
import statistics
import sys
import time
import traceback
from functools import cache, partial

from bench.race import table, trials
from bench.race.contestants import CONTESTANTS
from bench.race.measures import MEASURES
from bench.rig.console import GaveUp
from bench.rig.stage import Stage

SLOW_TRIAL = 10  # Seconds. A trial that takes longer is not repeated.
NOTES = """
Medians of {repeats}; a trial that takes over {slow} s runs once, as do sizes and memory. `> {cap}`: the wait was given up.
The floor of a launch is importing prompt_toolkit, and of a headless reply a bare script on the SDK.
Workers take 0.3 s to list their tools in the launch, typing and connection rows.
{cores} cores, {system}, Python {python}; load {load:.1f} at the start; the run took {seconds:.0f} s."""


def names_from(known):
    def parse(text):
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)}: not in {','.join(known)}")
        return [name for name in known if name in text.split(",")]

    return {"type": parse, "default": list(known), "help": f"some of {','.join(known)}"}


def arguments():
    parser = argparse.ArgumentParser(prog="python -m bench.race", description=__doc__)
    parser.add_argument("--only", metavar="MEASURE,...", **names_from(MEASURES))
    parser.add_argument("--contestants", metavar="NAME,...", **names_from(CONTESTANTS))
    parser.add_argument("--repeats", metavar="N", type=int, default=3)
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats is at least 1")
    return options


def medians(trial, repeats, width=1):
    """The median of each of the trial's `width` figures."""
    runs = []
    for _ in range(repeats):
        start = time.monotonic()
        try:
            figures = trial()
        except (GaveUp, AssertionError, RuntimeError) as error:
            if isinstance(error, GaveUp) and error.seconds == trials.CAP:
                return [table.Capped(trials.CAP)] * width
            traceback.print_exc()
            return [table.Failed("failed")] * width
        runs.append(figures if width > 1 else [figures])
        if time.monotonic() - start > SLOW_TRIAL:
            break
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def race(stage, contestants, heats, repeats):
    """Prints the rows, and returns whether every trial worked."""

    @cache  # Rows that share a trial share its figures.
    def run(trial, subject, repeats, width=1):
        return medians(partial(trial, subject), repeats, width)

    worked = True
    for heat in heats:
        results = {
            who.name: run(trial, who, 1 if heat.once else repeats, len(heat.rows))
            for who in contestants
            if (trial := heat.trial_for(who.name))
        }
        for index, row in enumerate(heat.rows if results else ()):
            figures = {name: result[index] for name, result in results.items()}
            floor = run(row.floor, stage, repeats)[0] if callable(row.floor) else row.floor
            table.row(row, figures | {"floor": floor}, contestants)
            worked &= not any(isinstance(v, table.Failed) for v in [floor, *figures.values()])
    return worked


def main():
    options, load = arguments(), os.getloadavg()[0]
    kinds = [CONTESTANTS[name] for name in options.contestants]
    for kind in kinds:
        kind.install()
    with Stage() as stage:
        start, contestants = time.monotonic(), [kind(stage) for kind in kinds]
        for who in contestants:
            trials.first_request(who)  # A first run fills caches, so it is not timed.
        table.heading(contestants)
        heats = [heat for name in options.only for heat in MEASURES[name]]
        worked = race(stage, contestants, heats, options.repeats)
    print(
        NOTES.format(
            repeats=options.repeats,
            slow=SLOW_TRIAL,
            cap=trials.CAP,
            cores=len(os.sched_getaffinity(0)),
            system=f"{platform.system()} {platform.machine()}",
            python=platform.python_version(),
            load=load,
            seconds=time.monotonic() - start,
        )
    )
    sys.exit(not worked)


main()
