"""What a program and its children use."""

import contextlib
import re
import time
from pathlib import Path

import psutil

QUIET_SECONDS = 0.25
QUIET_SHARE = 0.1


def family(pid):
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def _total(pid, figure):
    total = 0
    for process in family(pid):
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            total += figure(process)
    return total


def peak_memory_mb(pid):
    def peak(process):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return sum(int(kb) for kb in re.findall(r"VmHWM:\s*(\d+)", status)) * 1024 / 1e6

    return _total(pid, peak)


def cpu_seconds(pid):
    return _total(pid, lambda process: sum(process.cpu_times()[:2]))


def cpu_share(pid, seconds):
    """The part of one core that it uses over the next `seconds`."""
    before = cpu_seconds(pid)
    time.sleep(seconds)
    return (cpu_seconds(pid) - before) / seconds


def settle(pid, at_most=20):
    """Wait until it has stopped working, as it has by the time a person has typed a line."""
    deadline = time.monotonic() + at_most
    while cpu_share(pid, QUIET_SECONDS) > QUIET_SHARE and time.monotonic() < deadline:
        pass
