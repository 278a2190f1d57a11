"""What this machine is, in a line for the router's model."""

import contextlib
import os
import platform
import shutil
import subprocess
from collections import Counter


def describe_machine() -> str:
    system = os.uname()
    name = system.sysname
    with contextlib.suppress(OSError):
        name = platform.freedesktop_os_release()["PRETTY_NAME"]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    display = (
        "Wayland"
        if os.environ.get("WAYLAND_DISPLAY")
        else "X11"
        if os.environ.get("DISPLAY")
        else "no"
    )
    return (
        f"host {system.nodename}, {name} {system.machine}, {len(os.sched_getaffinity(0))} CPUs, "
        f"{memory:.0f} GB memory, {_gpus() or 'no NVIDIA GPU'}, {display} display"
    )


def _gpus() -> str:
    if not shutil.which("nvidia-smi"):
        return ""
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
    try:
        listed = subprocess.run(query, capture_output=True, text=True, timeout=5, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""
    cards = Counter(line.replace(",", "") for line in listed.splitlines())
    return " and ".join(f"{count} x {card}" for card, count in cards.items())
