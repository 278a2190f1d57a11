"""Finds the processes that carry a mark, and ends them.

A mark is a huge number set as a process's soft limit on file locks, which Linux stores but does
not enforce. Every descendant inherits it. Unlike a process group or an environment variable, it
survives `setsid`, `env -i` and a daemon rewriting its title, and it is never reused like a pid.

This file also runs as a script once the program has been killed, so it imports nothing of ours.
"""

import contextlib
import os
import resource
import signal
import sys
import time
from collections.abc import Collection, Container, Iterator
from typing import NamedTuple

RLIMIT_LOCKS = 10  # The resource module has no name for it.
GRACE_SECONDS = 1.0  # Between TERM and KILL.
GIVE_UP_SECONDS = 5.0  # A process stuck in the kernel outlasts even KILL.


class Process(NamedTuple):
    pid: int
    parent: int
    session: int
    started: int
    mark: int | None


def _living() -> Iterator[Process]:
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                fields = file.read().rpartition(b")")[2].split()
        except OSError:
            continue
        mark = None
        with contextlib.suppress(OSError):
            mark = resource.prlimit(pid, RLIMIT_LOCKS)[0]
        # A process whose first thread has ended looks like a zombie while the others run.
        if fields and (fields[0] != b"Z" or int(fields[17]) > 1):
            yield Process(pid, int(fields[1]), int(fields[3]), int(fields[19]), mark)


def _with_relatives(found: set[Process], everyone: list[Process]) -> set[Process]:
    """Add those that lost the mark, through `su` say. Each command has a session of its own."""
    while True:
        parents = {process.pid for process in found}
        sessions = {process.session for process in found} - {os.getsid(0)}
        more = {p for p in everyone if p.parent in parents or p.session in sessions} - found
        if not more:
            return found
        found |= more


def sweep(marks: Container[int | None], leaders: Collection[int] = ()) -> None:
    """End the marked processes and `leaders`, which may be too young to be marked. Blocks."""
    begun = time.monotonic()
    asked: set[tuple[int, int]] = set()
    out_of_reach: set[int] = set()
    while (elapsed := time.monotonic() - begun) < GIVE_UP_SECONDS:
        everyone = list(_living())
        found = {
            p
            for p in everyone
            if (p.mark and p.mark in marks) or p.pid in leaders or (p.pid, p.started) in asked
        }
        targets = [p for p in _with_relatives(found, everyone) if p.pid not in out_of_reach]
        if not targets:
            return
        is_first_round = not asked
        # Parents first, or a shell would go on to its next command when its child ends.
        for process in sorted(targets, key=lambda p: (p.started, p.pid)):
            try:
                if elapsed > GRACE_SECONDS:
                    os.kill(process.pid, signal.SIGKILL)
                elif is_first_round:  # Later arrivals may be a TERM handler's clean-up.
                    os.kill(process.pid, signal.SIGTERM)
                    os.kill(process.pid, signal.SIGCONT)
            except ProcessLookupError:
                pass
            except PermissionError:
                out_of_reach.add(process.pid)
            asked.add((process.pid, process.started))
        leaders = ()
        time.sleep(min(0.05, 0.002 + elapsed / 4))


if __name__ == "__main__":
    sweep(range(int(sys.argv[1]), int(sys.argv[2])))
