"""The rows of the race: the trial behind each, its floor and its targets."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from bench.race import trials
from bench.race.targets import above_floor, at_most, times, times_best_peer

SMOOTH_TYPING_MS = 50


class Row:
    def __init__(self, label, unit, *targets, floor=None):
        """`floor` is a number, or a trial that takes the stage."""
        self.label, self.unit, self.targets, self.floor = label, unit, targets, floor


class Heat(NamedTuple):
    """One trial and the rows that it fills."""

    trial: Callable | dict  # A dict names the contestants that take part, with the trial for each.
    rows: list
    once: bool = False  # Its figure does not vary.

    def trial_for(self, name):
        return self.trial.get(name) if isinstance(self.trial, dict) else self.trial


def _launch(workers):
    targets = times(0.6, "claude-code"), times(1.5, "floor")
    label = f"Launch until the prompt echoes a key, {workers} workers"
    row = Row(label, "s", *targets, floor=trials.importing_prompt_toolkit)
    return Heat(partial(trials.launch, workers=workers), [row])


def _first_word(shape, separator):
    floor = trials.FIRST_WORD_DELAY * 1000
    rows = [
        Row(f"Enter to first word, {shape}", "ms", above_floor(20, "ms"), floor=floor),
        Row("The same, from the word's arrival", "ms", at_most(30, "ms")),
    ]
    return Heat(partial(trials.first_word, separator=separator), rows)


def _fan_out(label, durations):
    floor, trial = trials.fan_out_floor(durations), partial(trials.fan_out, durations=durations)
    return [
        Heat(trial, [Row(label, "s", times(1.02, "floor"), floor=floor)]),
        Heat(
            {"router": trial, "claude-code": partial(trial, kind="read-only"), "fast-agent": trial},
            [Row("The same, with `readOnlyHint` for Claude Code", "s", floor=floor)],
        ),
    ]


def _on_32():
    trial, floor = trials.one_task_on_32, trials.CALL_SECONDS + 2
    best = {
        "router": partial(trial, max_parallel=32),
        "claude-code": partial(trial, kind="read-only"),
        "fast-agent": trial,
    }
    label = "The same, best settings (`max_parallel = 32`, `readOnlyHint`)"
    return [
        Heat(trial, [Row("One 2 s task on 32 workers, defaults", "s", floor=floor)]),
        Heat(best, [Row(label, "s", times_best_peer(0.3), times(1.1, "floor"), floor=floor)]),
    ]


def _steps(trial, what):
    rows = [
        Row(f"Reply's end to next request, {what}, steps 1-10", "ms", times(0.33, "claude-code")),
        Row("The same, steps 60-70", "ms", times(0.5, "claude-code")),
    ]
    return Heat(trial, rows)


def _request_size(workers, tools):
    targets = [at_most(25, "KB")] if tools else []
    rows = [
        Row(f"First request, {tools} worker tools", "KB"),
        Row("Of that, tool definitions loaded up front", "KB", *targets),
    ]
    return Heat(partial(trials.request_size, workers=workers), rows, once=True)


def _memory(workers):
    row = Row(f"Peak memory at idle, {workers} workers", "MB", times(1, "claude-code"))
    return Heat(partial(trials.memory, workers=workers), [row], once=True)


_TYPING = Row(
    "Slowest echo of a key just after launch, 8 workers", "ms", at_most(SMOOTH_TYPING_MS, "ms")
)
_HEADLESS = Row(
    "Headless, one reply",
    "s",
    times(0.5, "fast-agent"),
    times(1.15, "floor"),
    floor=trials.bare_script,
)
_IMPORTS = Row("`mcp` imported with no worker configured", "modules", at_most(0))
_RENDERING = Row("Showing 100 tokens/s, 200 KB into a reply", "% of a core", at_most(10, "%"))

MEASURES = {
    "launch": [_launch(0), _launch(8), _launch(200)],
    "typing": [Heat(trials.typing, [_TYPING])],
    "connect": [Heat(trials.connect, [Row("Launch until 8 workers are connected", "s")])],
    "first-word": [_first_word("one long line", " "), _first_word("short lines", "\n")],
    "fan-out": [
        *_fan_out("8 calls, each 0.25 s to generate and 2 s to run", trials.EVEN),
        *_fan_out("8 calls, the first runs 4 s and the rest 1 s", trials.UNEVEN),
    ],
    "32-workers": _on_32(),
    "steps": [
        _steps(trials.shell_steps, "`true` in the shell"),
        _steps(trials.worker_steps, "8 KB from a worker"),
    ],
    "headless": [
        Heat(trials.headless, [_HEADLESS]),
        Heat({"router": trials.mcp_modules}, [_IMPORTS], once=True),
    ],
    "request-size": [_request_size(0, 0), _request_size(10, 500)],
    "memory": [_memory(0), _memory(8)],
    "rendering": [Heat({"router": trials.rendering}, [_RENDERING], once=True)],
}
